"""What jobs import from `mrjob.compat`, `mrjob.parse`, `mrjob.py2` and `mrjob.util`."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlparse as urlparse

from mapfold.compat.properties import current_name, variables_for

PY2 = False
string_types = (str,)
integer_types = (int,)


def jobconf_from_env(name: str, default: Any = None) -> Any:
    """A job property, under its old or its new name."""
    return next((os.environ[variable] for variable in variables_for(name) if variable in os.environ), default)


def jobconf_from_dict(jobconf: Mapping[str, Any], name: str, default: Any = None) -> Any:
    current = {current_name(known): value for known, value in jobconf.items()}
    return jobconf.get(name, current.get(current_name(name), default))


def to_unicode(text: bytes | str) -> str:
    """UTF-8, or failing that Latin-1."""
    try:
        return text if isinstance(text, str) else text.decode()
    except UnicodeDecodeError as error:
        return error.object.decode("latin-1")


def is_uri(uri: str) -> bool:
    return "://" in uri and bool(urlparse(uri).scheme)


def is_s3_uri(uri: str) -> bool:
    return urlparse(uri).scheme in ("s3", "s3a", "s3n") and bool(urlparse(uri).netloc)


def parse_s3_uri(uri: str) -> tuple[str, str]:
    """The bucket and the key."""
    if not is_s3_uri(uri):
        raise ValueError(f"{uri} is no S3 URL")
    return urlparse(uri).netloc, urlparse(uri).path[1:]


def unique(items: Iterable[Any]) -> Iterator[Any]:
    return iter(dict.fromkeys(items))


def cmd_line(args: Iterable[Any]) -> str:
    return shlex.join(map(str, args))


def file_ext(filename: str) -> str:
    """All of a name's extensions: ".tar.gz"."""
    _, dot, rest = filename.lstrip(".").partition(".")
    return dot + rest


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
