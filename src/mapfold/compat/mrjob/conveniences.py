"""What jobs import from `mrjob.compat`, `mrjob.util` and the like. One module stands for them all."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mapfold.compat.properties import variables_for

PY2 = False
string_types = (str,)
integer_types = (int,)
xrange = range


def __getattr__(name: str) -> Any:
    """The helpers that few jobs use are loaded only for those jobs."""
    if name == "__all__" or not name.startswith("_"):
        from mapfold.compat.mrjob import combining, oddments

        names = vars(combining) | vars(oddments) | globals()
        if name == "__all__":
            return [known for known in names if not known.startswith("_")]
        if name in names:
            return names[name]
    raise AttributeError(f"mapfold's version of mrjob has no {name}")


def jobconf_from_env(name: str, default: Any = None) -> Any:
    """A job property, under its old or its new name."""
    return next((os.environ[variable] for variable in variables_for(name) if variable in os.environ), default)


def to_unicode(text: bytes | str) -> str:
    """UTF-8, or failing that Latin-1."""
    try:
        return text if isinstance(text, str) else text.decode()
    except UnicodeDecodeError as error:
        return error.object.decode("latin-1")


def expand_path(path: str | None) -> Any:
    return path and os.path.expanduser(os.path.expandvars(path))


def is_compressed(path: str) -> bool:
    return path.endswith((".gz", ".bz2"))


def as_property(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def safeeval(expr: Any, globals: Mapping[str, Any] | None = None, locals: Any = None) -> Any:
    """`eval` with hardly any built-in names. That stops accidents, but not an attack."""
    return eval(expr, {"__builtins__": {}, "set": set, "range": range, **(globals or {})}, locals)


def log_to_stream(
    name: str | None = None,
    stream: Any = None,
    format: str | None = None,
    level: Any = None,
    debug: bool = False,
) -> None:
    import logging

    handler, logger = logging.StreamHandler(stream), logging.getLogger(name)
    handler.setFormatter(logging.Formatter(format))
    logger.addHandler(handler)
    logger.setLevel(level or ("DEBUG" if debug else "INFO"))


def log_to_null(name: str | None = None) -> None:
    import logging

    logging.getLogger(name).addHandler(logging.NullHandler())


def to_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from (line + b"\n" for line in lines)
    if unfinished:
        yield unfinished
