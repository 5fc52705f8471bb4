"""The less common functions of `mrjob.cat`, `mrjob.compat`, `mrjob.parse`, `mrjob.py2` and `mrjob.util`."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, chdir, contextmanager
from datetime import timedelta
from functools import partial
from io import StringIO as StringIO
from typing import IO, Any
from urllib.parse import urljoin as urljoin
from urllib.parse import urlparse as urlparse

from mapfold.compat.mrjob.conveniences import is_compressed
from mapfold.compat.properties import current_name, old_name
from mapfold.formats.filesource import contents

shlex_split = shlex.split


def jobconf_from_dict(jobconf: Mapping[str, Any], name: str, default: Any = None) -> Any:
    current = {current_name(known): value for known, value in jobconf.items()}
    return jobconf.get(name, current.get(current_name(name), default))


def version_gte(version: str, other: str) -> bool:
    one, two = ([*map(int, re.findall("[0-9]+", text))] for text in (version, other))
    return one >= two


def uses_yarn(version: str) -> bool:
    return version_gte(version, "2") or (version_gte(version, "0.23") and not version_gte(version, "1"))


def translate_jobconf(variable: str, version: str) -> str:
    """A property's name in this version of Hadoop."""
    is_new = version_gte(version, "2") or (version_gte(version, "0.21") and not version_gte(version, "1"))
    return current_name(variable) if is_new else old_name(variable)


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


def random_identifier() -> str:
    return os.urandom(8).hex()


def strip_microseconds(delta: timedelta) -> timedelta:
    return delta - timedelta(microseconds=delta.microseconds)


def which(cmd: str, path: str | None = None) -> str | None:
    return shutil.which(cmd, path=path)


def save_cwd() -> AbstractContextManager[None]:
    return chdir(os.curdir)


@contextmanager
def save_current_environment() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def decompress(readable: IO[bytes], path: str, bufsize: int = 1024) -> Iterator[bytes]:
    """The file in chunks."""
    return iter(partial((contents(readable, path) if is_compressed(path) else readable).read, bufsize), b"")
