"""Makes shipments: packs an object, falls back on importing what cannot be copied, and fingerprints it."""

import gc
import io
import linecache
import pickle
import sys
from _blake2 import blake2b
from collections.abc import Iterable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from mapfold.errors import UsageError
from mapfold.shipping import origins, rebuild, tokens
from mapfold.shipping.packer import Call, MustImport, Packer
from mapfold.shipping.shipment import Shipped
from mapfold.shipping.sources import Sources

_LONGEST_TEXT = 1 << 18
_SET_OPCODES = (pickle.EMPTY_SET + pickle.MEMOIZE + pickle.MARK, pickle.FROZENSET + pickle.MEMOIZE)


class _ShipmentPacker(Packer):
    def __init__(self, file: Any, sources: Sources, probing: bool = False) -> None:
        super().__init__(file, sources.modules.__contains__)
        self.asides: list[bytes | str | None] = []
        self.essences: list[bytes] = []
        self.tokens: dict[str, None] = {}
        self._sources = sources
        self._probing = probing

    def aside(self, value: bytes | str | None, essence: bytes = b"") -> Any:
        self.asides.append(value)
        self.essences.append(essence)
        return Call(rebuild.aside, len(self.asides) - 1)

    def token(self, obj: object) -> str:
        self.tokens[token := tokens.token_for(obj)] = None
        return token

    def can_copy(self, namespace: dict[str, Any], name: str) -> bool:
        return not self._probing and _can_copy(namespace[name], self._sources)


class _SortingPacker(_ShipmentPacker):
    """Writes sets in an order that no hash seed changes. What it writes is only hashed."""

    def __init__(self, file: Any, sources: Sources) -> None:
        super().__init__(file, sources)
        self._sorted: dict[int, tuple[Any, str, list[Any]]] = {}

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is not set and type(obj) is not frozenset:
            return None
        if id(obj) not in self._sorted:
            comparable = set(map(type, obj)) in ({str}, {int}, {bytes})
            self._sorted[id(obj)] = (obj, type(obj).__name__, sorted(obj, key=None if comparable else _rank))
        return self._sorted[id(obj)][1:]


def _rank(element: Any) -> str:
    if isinstance(element, frozenset):
        return repr(sorted(map(_rank, element)))
    text = repr(element)
    return repr(getattr(element, "__dict__", text)) if " at 0x" in text else text


def _holds_a_set(level: list[Any]) -> bool:
    """Much quicker than pickling again. To miss one only makes a fingerprint differ when it need not."""
    seen: set[int] = set()
    while level:
        kinds = set(map(type, level))
        if set in kinds or frozenset in kinds:
            return True
        code = {kind for kind in kinds if issubclass(kind, type | FunctionType | ModuleType)}
        fresh = {id(obj): obj for obj in filter(gc.is_tracked, level) if type(obj) not in code}
        level = gc.get_referents(*(obj for key, obj in fresh.items() if key not in seen))
        seen.update(fresh)
    return False


def take(obj: object, what: str, sources: Sources | None = None) -> Shipped:
    sources = sources or Sources()
    packer, payload = _pack(obj, what, sources)
    contents = blake2b(payload, digest_size=16)
    behaviour, hashed = contents.copy(), packer
    if any(opcodes in payload for opcodes in _SET_OPCODES) and _holds_a_set([obj, *packer.values]):
        behaviour = blake2b(digest_size=16)
        hashed = _SortingPacker(SimpleNamespace(write=behaviour.update), sources)
        hashed.dump(obj)
    if sources.modules:
        _SortingPacker(SimpleNamespace(write=behaviour.update), sources).dump(
            sorted(sources.behaviour.items())
        )
    libraries = {
        name for name in packer.referred if name not in sources.modules and origins.is_third_party(name)
    }
    packages = {name.partition(".")[0] for name in libraries}
    stamped = libraries | packages | set(filter(origins.is_third_party, sources.libraries))
    behaviour.update(
        repr((sys.version_info[:2], hashed.essences, sorted(map(origins.stamp, stamped)))).encode()
    )
    asides, modules = tuple(packer.asides), tuple(sources.modules.values())
    texts = _texts(packer.files.union(module.path for module in modules if module.path))
    contents.update(pickle.dumps((asides, modules, texts)))
    name = getattr(obj, "__name__", None)
    return Shipped(
        contents.hexdigest(),
        name if isinstance(name, str) else type(obj).__name__,
        payload,
        behaviour.hexdigest(),
        asides,
        tuple(packer.tokens),
        modules,
        texts,
        tuple(sorted(packages)),
    )


def _texts(paths: set[str]) -> tuple[tuple[str, str], ...]:
    """For tracebacks, since a notebook's cells are in no file, and a cluster's nodes lack the user's."""
    for path in paths:
        linecache.checkcache(path)
    texts = [(path, "".join(linecache.getlines(path))) for path in sorted(paths)]
    return tuple((path, text) for path, text in texts if 0 < len(text) <= _LONGEST_TEXT)


def take_classes(shipments: Iterable[Shipped]) -> Shipped | None:
    carried: dict[str, Any] = {}
    sources = Sources()
    for shipped in shipments:
        carried |= {token: tokens.originals[token] for token in shipped.tokens}
        for module in shipped.modules:
            sources.add(module.name)
    return take(carried, "a class of the records", sources) if carried or sources.modules else None


def _pack(obj: object, what: str, sources: Sources) -> tuple[_ShipmentPacker, bytes]:
    """Try again whenever more of the user's modules turn out to need importing."""
    while True:
        packer = _ShipmentPacker(buffer := io.BytesIO(), sources)
        known = len(sources.modules)
        try:
            packer.dump(obj)
        except MustImport as wish:
            sources.add(wish.args[0])
            if len(sources.modules) == known:
                raise UsageError(f"{what} uses the module {wish}, whose source cannot be read") from None
        except Exception as error:
            for variable in reversed(packer.trail):
                if (
                    len(sources.modules) == known
                    and variable.module
                    and origins.is_importable(variable.module)
                ):
                    sources.add(variable.module)
            if len(sources.modules) == known:
                raise UsageError(_refusal(obj, what, packer, sources, error)) from None
        else:
            for name in sorted(packer.imported_later):
                sources.add(name)
            if len(sources.modules) == known:
                return packer, buffer.getvalue()


def _can_copy(value: object, sources: Sources) -> bool:
    try:
        _ShipmentPacker(SimpleNamespace(write=id), sources, probing=True).dump(value)
    except Exception:
        return False
    return True


def _refusal(obj: object, what: str, packer: Packer, sources: Sources, error: Exception) -> str:
    culprit, value = "it", getattr(obj, "__self__", obj)
    if packer.trail:
        culprit, value = packer.trail[-1].label, packer.trail[-1].value
    if isinstance(error, RecursionError):
        return f"{what} cannot be copied to the workers: {culprit} is nested too deeply"
    for name, part in getattr(value, "__dict__", {}).items():
        if not _can_copy(part, sources):
            culprit = (
                f"the attribute {name!r} of {culprit if packer.trail else 'its ' + type(value).__name__}"
            )
            break
    return (
        f"{what} cannot be copied to the workers because of {culprit}: {error}. "
        "Make that object inside the function, or once in each worker with mf.per_worker"
    )
