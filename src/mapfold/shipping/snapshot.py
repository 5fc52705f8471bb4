"""The driver's side: takes snapshots, and answers what workers ask for later."""

import io
import linecache
import os
import sys
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from types import FunctionType
from typing import Any

from mapfold.errors import UsageError
from mapfold.shipping import attributes, bytecode, classes, origins, rebuild
from mapfold.shipping.bindings import Call
from mapfold.shipping.fingerprints import digest_in_any_order, holds_a_set
from mapfold.shipping.modules import NAMES, WHOLE
from mapfold.shipping.packer import INTROSPECTION, Packer
from mapfold.shipping.registry import known
from mapfold.shipping.shipment import Lookup, Original, Payload, Shipped
from mapfold.shipping.sources import Sources
from mapfold.shipping.values import ValuePacker
from mapfold.shipping.variables import Global, refusal_of

_LONGEST_TEXT = 1 << 18
_READ_NATIVELY: tuple[str, ...] = (".arrow", ".duckdb", ".feather", ".h5", ".hdf5", ".orc", ".parquet")
_READ_NATIVELY += (".gguf", ".mmdb", ".onnx", ".safetensors")
_TABLES = (".csv", ".json", ".jsonl", ".tsv")


def ship(obj: object, what: str, of_records: tuple[type, ...] = ()) -> Shipped:
    """Copy `obj` and all that it refers to, as they are now. `what` names it in messages: "the mapper".

    Of the classes `of_records`, it refers to those that have a method or attribute that its code names.
    """
    return _take(obj, what, Packer, of_records)


def ship_records(records: object, what: str) -> Shipped:
    """For data that one task reads, such as a split."""
    return _take(records, what, ValuePacker).sealed()


def _take(
    obj: object, what: str, make_packer: Callable[..., Packer], of_records: tuple[type, ...] = ()
) -> Shipped:
    packer, pickled = _pack(whole := obj, what, make_packer)
    if used := tuple(cls for cls in of_records if packer.names & _behaviour_of(cls)):
        packer, pickled = _pack(whole := Call(rebuild.first, obj, used), what, make_packer)
    if introspection := packer.names & INTROSPECTION:
        packer, pickled = _pack(whole, what, make_packer := partial(make_packer, introspection=introspection))
    sources = Sources(packer.imported_later | set(filter(origins.is_imported_in_workers, packer.referred)))
    modules = tuple(sources.modules.values())
    contents = blake2b(pickled, digest_size=16)
    if packer.has_derived or holds_a_set(pickled, [obj, *(binding.value for binding in packer.data)]):
        behaviour = blake2b(digest_in_any_order(whole, make_packer), digest_size=16)
    else:
        (behaviour := contents.copy()).update(repr(packer.essences).encode())
    libraries = {name for name in packer.referred - sources.modules.keys() if origins.is_third_party(name)}
    packages = {name.partition(".")[0] for name in libraries}
    stamps = map(origins.stamp, libraries | packages | set(filter(origins.is_third_party, sources.libraries)))
    behaviour.update(repr((sys.version_info[:2], sorted(sources.essences.items()), sorted(stamps))).encode())
    contents.update(repr((packer.asides, modules)).encode(errors="backslashreplace"))
    texts = _texts(packer.files.union(module.path for module in modules if module.path))
    payload = Payload(pickled, tuple(packer.asides), modules, texts)
    names = packer.names.union(sources.names, *(name.split(".") for name in packer.referred))
    name = getattr(obj, "__name__", None)
    return Shipped(
        contents.hexdigest(),
        name if isinstance(name, str) else type(obj).__name__,
        behaviour.hexdigest(),
        tuple(sorted(packages)),
        bytecode.NOTABLE & names,
        _data_files(packer.texts, packages),
        original=Original(obj, payload, tuple(packer.objects), _has_data(obj, packer), used),
    )


def _behaviour_of(cls: type) -> set[str]:
    """Its members, apart from fields, whose values each record has for itself."""
    fields = {*getattr(cls, "_fields", ()), *classes.annotations_of(cls)}
    members = {name for name, value in vars(cls).items() if not isinstance(value, attributes.SLOT_TYPES)}
    return {name for name in members - fields if not name.startswith("__")}


def _data_files(texts: set[str], packages: set[str]) -> tuple[str, ...]:
    suffixes = _READ_NATIVELY + _TABLES * bool(packages & {"duckdb", "polars", "pyarrow"})
    return tuple(sorted(text for text in texts if text.endswith(suffixes) and os.path.exists(text)))


def _has_data(obj: object, packer: Packer) -> bool:
    made_of_data = (
        callable(obj)
        and not isinstance(obj, FunctionType | type)
        and not origins.home_of(type(obj)).startswith("mapfold.")
    )
    return made_of_data or any(
        "defaults" in found.name or not found.name.startswith("__") for found in packer.data
    )


def _pack(obj: object, what: str, make_packer: Callable[..., Packer]) -> tuple[Packer, bytes]:
    packer = make_packer(buffer := io.BytesIO())
    try:
        packer.dump(obj)
    except Exception as error:
        raise UsageError(_refusal(obj, what, packer, error)) from None
    return packer, buffer.getvalue()


def _refusal(obj: object, what: str, packer: Packer, error: Exception) -> str:
    value = getattr(obj, "__self__", obj)
    culprit, owner, module = "it", f"its {type(value).__name__}", origins.home_of(type(value))
    if packer.trail:
        culprit = owner = packer.trail[-1].label
        value, module = packer.trail[-1].value, packer.trail[-1].module or ""
    if isinstance(error, RecursionError):
        return f"{what} cannot be copied to the workers: {culprit} is nested too deeply"
    if isinstance(held := getattr(value, "__dict__", None), dict):
        culprit = next(
            (f"the attribute {name!r} of {owner}" for name in held if packer.why_uncopyable(held[name])),
            culprit,
        )
    return refusal_of(what, culprit, str(error), module)


def _texts(paths: set[str]) -> tuple[tuple[str, str], ...]:
    """For tracebacks, since a notebook's cells are in no file, and a cluster's nodes lack the user's."""
    for path in paths:
        linecache.checkcache(path)
    texts = [(path, "".join(linecache.getlines(path))) for path in sorted(paths)]
    return tuple((path, text) for path, text in texts if 0 < len(text) <= _LONGEST_TEXT)


def answer(lookup: Lookup) -> Shipped | str:
    """What a task has looked for by a computed name, as it is now, or else why it cannot have it."""
    wanted: Any
    if lookup.module is None:
        wanted = known(lookup.name)
    elif (module := sys.modules.get(lookup.module)) is None:
        return f"the job uses the module {lookup.module}, which the program no longer has"
    elif lookup.name == NAMES:
        wanted = sorted(vars(module).keys() - origins.MODULE_MACHINERY)
    else:
        wanted = module if lookup.name == WHOLE else Global(module, lookup.name)
    try:
        return ship(wanted, "the job").sealed()
    except UsageError as refusal:
        return str(refusal)
