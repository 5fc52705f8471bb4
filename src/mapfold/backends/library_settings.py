"""The settings of the standard library and NumPy, which workers take from the driver for each job."""

import locale
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any, NamedTuple

from mapfold.shipping import origins


class _Setting(NamedTuple):
    module: str
    read: Callable[[Any], Any]  # given the module
    write: Callable[[Any, Any], object]  # given the module and the value
    default: Any  # what a worker goes back to, if an earlier job has changed it
    only_for: str = ""  # it travels only with code that mentions this


def _attribute(module: str, name: str, default: Any, only_for: str = "") -> _Setting:
    return _Setting(
        module, lambda m: getattr(m, name), lambda m, value: setattr(m, name, value), default, only_for
    )


def _table(module: str, name: str, is_added: Callable[[Any], bool]) -> _Setting:
    """The entries that the program has added to a dict."""

    def read(home: Any) -> dict[Any, Any]:
        return {key: value for key, value in getattr(home, name).items() if is_added(value)}

    def write(home: Any, added: dict[Any, Any]) -> None:
        for key in read(home):
            del getattr(home, name)[key]
        getattr(home, name).update(added)

    return _Setting(module, read, write, {})


def _is_users(function: Any) -> bool:
    return not origins.is_library(str(getattr(function, "__module__", None) or "builtins"))


def _is_not_sqlites(function: Any) -> bool:
    return not str(getattr(function, "__module__", "")).startswith("sqlite3")


_DECIMAL_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_DECIMALS = (
    (28, "ROUND_HALF_EVEN", -999999, 999999, 1, 0),
    ["DivisionByZero", "InvalidOperation", "Overflow"],
)


def _decimals(context_of: Callable[[Any], Any]) -> _Setting:
    def read(decimal: Any) -> Any:
        context = context_of(decimal)
        traps = sorted(signal.__name__ for signal, trapped in context.traps.items() if trapped)
        return tuple(getattr(context, field) for field in _DECIMAL_FIELDS), traps

    def write(decimal: Any, value: Any) -> None:
        context = context_of(decimal)
        for field, part in zip(_DECIMAL_FIELDS, value[0], strict=True):
            setattr(context, field, part)
        context.traps = {signal: signal.__name__ in value[1] for signal in context.traps}

    return _Setting("decimal", read, write, _DECIMALS)


_DIALECT_FIELDS = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict"


def _dialects(csv: Any) -> dict[str, dict[str, Any]]:
    names = [name for name in csv.list_dialects() if name not in ("excel", "excel-tab", "unix")]
    return {
        name: {field: getattr(csv.get_dialect(name), field) for field in _DIALECT_FIELDS.split()}
        for name in names
    }


def _set_dialects(csv: Any, dialects: dict[str, dict[str, Any]]) -> None:
    for name in _dialects(csv):
        csv.unregister_dialect(name)
    for name, fields in dialects.items():
        csv.register_dialect(name, **fields)


_MIME_TABLES = ("types_map", "common_types", "encodings_map", "suffix_map")


def _mime_types(mimetypes: Any) -> list[dict[str, str]] | None:
    return [dict(getattr(mimetypes, table)) for table in _MIME_TABLES] if mimetypes.inited else None


def _set_mime_types(mimetypes: Any, tables: list[dict[str, str]] | None) -> None:
    mimetypes.init()
    if tables:
        for strict, types in (True, tables[0]), (False, tables[1]):
            for suffix, kind in types.items():
                mimetypes.add_type(kind, suffix, strict)
        mimetypes.encodings_map.update(tables[2])
        mimetypes.suffix_map.update(tables[3])


def _level_names(logging: Any) -> dict[str, int]:
    return {name: level for name, level in logging.getLevelNamesMapping().items() if level % 10}


def _set_level_names(logging: Any, levels: dict[str, int]) -> None:
    for name, level in levels.items():
        logging.addLevelName(level, name)


def _set_locale(_: Any, name: str) -> None:
    with suppress(locale.Error):  # another node may lack it
        locale.setlocale(locale.LC_ALL, name)


def _named_like(category: Any) -> tuple[str, str]:
    return category.__module__, category.__qualname__


class _Category(type):
    """Stands for a library's class of warnings, which a worker need not import just to filter them."""

    def __subclasscheck__(cls, other: type) -> bool:
        return _named_like(cls) in map(_named_like, other.__mro__)


def _filters(_: Any) -> list[tuple[Any, ...]]:
    return [
        (action, text, _named_like(kind), module, line)
        for action, text, kind, module, line in warnings.filters
    ]


def _set_filters(_: Any, filters: list[tuple[Any, ...]]) -> None:
    warnings.resetwarnings()
    for action, text, (home, name), module, line in filters:
        kind = _Category(name, (Warning,), {"__module__": home, "__qualname__": name})
        warnings.filters.append((action, text, kind, module, line))  # type: ignore[attr-defined]


_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_NUMPY_PRINTING = {
    "edgeitems": 3,
    "threshold": 1000,
    "floatmode": "maxprec",
    "precision": 8,
    "suppress": False,
    "linewidth": 75,
    "nanstr": "nan",
    "infstr": "inf",
    "sign": "-",
    "formatter": None,
    "legacy": False,
}
_FILTERS, _REDUCERS, _ADAPTERS = "the warning filters", "copyreg's reducers", "sqlite3's adapters"

_SETTINGS = {
    "the locale": _Setting("locale", lambda m: m.setlocale(m.LC_ALL), _set_locale, None),
    "the limit on digits": _Setting(
        "sys", lambda m: m.get_int_max_str_digits(), lambda m, n: m.set_int_max_str_digits(n), None
    ),
    _FILTERS: _Setting("warnings", _filters, _set_filters, None),
    "the decimal context": _decimals(lambda decimal: decimal.getcontext()),
    "the default decimal context": _decimals(lambda decimal: decimal.DefaultContext),
    "csv's field size limit": _Setting(
        "csv", lambda m: m.field_size_limit(), lambda m, n: m.field_size_limit(n), 131072
    ),
    "csv's dialects": _Setting("csv", _dialects, _set_dialects, {}),
    "the first weekday": _Setting(
        "calendar", lambda m: m.firstweekday(), lambda m, day: m.setfirstweekday(day), 0
    ),
    "the MIME types": _Setting("mimetypes", _mime_types, _set_mime_types, None, only_for="mimetypes"),
    "the timeout of sockets": _Setting(
        "socket", lambda m: m.getdefaulttimeout(), lambda m, t: m.setdefaulttimeout(t), None
    ),
    "the names of log levels": _Setting("logging", _level_names, _set_level_names, {}),
    _REDUCERS: _table("copyreg", "dispatch_table", _is_users),
    _ADAPTERS: _table("sqlite3", "adapters", _is_not_sqlites),
    "sqlite3's converters": _table("sqlite3", "converters", _is_not_sqlites),
    # These two can be set, but not read, under a public name.
    "urllib's opener": _attribute("urllib.request", "_opener", None, only_for="urllib"),
    "XML's namespace prefixes": _table(
        "xml.etree.ElementTree",
        "_namespace_map",
        lambda prefix: prefix not in ("xml", "html", "rdf", "wsdl", "xs", "xsi", "dc"),
    ),
    "NumPy's handling of errors": _Setting(
        "numpy", lambda m: m.geterr(), lambda m, how: m.seterr(**how), _NUMPY_ERRORS
    ),
    "NumPy's print options": _Setting(
        "numpy",
        lambda m: {name: m.get_printoptions()[name] for name in _NUMPY_PRINTING},
        lambda m, options: m.set_printoptions(**options),
        _NUMPY_PRINTING,
    ),
}


def capture(mentions: Collection[str]) -> dict[str, Any]:
    """In the driver: those that are not at their default. `mentions` is of the job's code."""
    found = {}
    for name, setting in _SETTINGS.items():
        module = sys.modules.get(setting.module)
        if (
            module
            and setting.only_for in ("", *mentions)
            and (value := setting.read(module)) != setting.default
        ):
            found[name] = value
    return found


def adopt(captured: dict[str, Any]) -> None:
    """In a worker."""
    for name, setting in _SETTINGS.items():
        if name in captured or setting.module in sys.modules:
            module, wanted = import_module(setting.module), captured.get(name, setting.default)
            if setting.read(module) != wanted:
                setting.write(module, wanted)


@contextmanager
def for_copied_classes(captured: dict[str, Any]) -> Iterator[None]:
    """With `workers=0`, the program's own settings hold, but some name classes of which a task has copies."""
    with ExitStack() as undo:
        if any(not origins.is_library(home) for _, _, (home, _), *_ in captured[_FILTERS]):
            undo.enter_context(warnings.catch_warnings())
            _set_filters(warnings, captured[_FILTERS])
        for name in captured.keys() & {_REDUCERS, _ADAPTERS}:
            setting = _SETTINGS[name]
            module = import_module(setting.module)
            undo.callback(setting.write, module, own := setting.read(module))
            setting.write(module, captured[name] | own)
        yield


def bearing_on_results(captured: dict[str, Any]) -> dict[str, Any]:
    """Libraries add warning filters as they are imported, which matters only where one raises."""
    raises = any(action == "error" for action, *_ in captured[_FILTERS])
    return {name: value for name, value in captured.items() if raises or name != _FILTERS}
