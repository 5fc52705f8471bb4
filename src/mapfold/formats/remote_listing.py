"""From a URL, which may be a folder or a glob, to a list of files."""

import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from mapfold.errors import UsageError
from mapfold.formats.hidden import (
    COMMIT_PLAN,
    PART,
    STAGING,
    SUCCESS,
    SWAPPED,
    half_committed,
    is_hidden,
    staging_folder,
)
from mapfold.formats.paths import WEB, WILDCARD, InputFile, matching, no_match
from mapfold.formats.store import OBJECT_STORES, Entry, Store, in_parallel


def find_files(pattern: str, passed_over: list[str]) -> list[InputFile]:
    """The hidden names that a folder holds are added to `passed_over`."""
    store = Store(pattern)
    if pattern.startswith(WEB):  # a web server has no folders to list, and "?" starts a query
        if entry := store.info(pattern):
            return [entry.file]
        raise no_match(pattern)
    files = _list(store, pattern, passed_over)
    if store.scheme == "hdfs" and (wait := _until_times_differ(files)):
        time.sleep(wait)
        files = _list(store, pattern, passed_over)
    _refuse_half_commits(store, files, passed_over)
    return files


def _until_times_differ(files: list[InputFile]) -> float:
    """libhdfs gives whole seconds, so a file of this second could change again and keep its time."""
    times = (datetime.fromisoformat(file.version).timestamp() for file in files if file.version)
    return min(max(max(times, default=0) + 1 - time.time(), 0), 1)


def _list(store: Store, pattern: str, passed_over: list[str]) -> list[InputFile]:
    path = pattern[len(store.root) + 1 :]
    exact = path.removesuffix("/").split("/") if path else []
    tidy = list(filter(None, exact))
    # In a bucket d//f is another key than d/f. Only where there is no such key is the extra slash a slip.
    for parts in [exact, tidy] if store.scheme in OBJECT_STORES and exact != tidy else [tidy]:
        if matches := list(_matches(store, store.root, parts, path.endswith("/"))):
            return [file for entry in matches for file in _files_of(store, entry, passed_over)]
    raise no_match(pattern)


def _matches(store: Store, folder: str, parts: list[str], as_folder: bool) -> Iterator[Entry]:
    while parts and not WILDCARD.search(parts[0]):
        folder, parts = f"{folder}/{parts[0]}", parts[1:]
    if not parts:
        yield from filter(None, [_named(store, folder, as_folder)])
        return
    (part, *rest), children = parts, store.children(folder)
    names = set(matching("*" if part == "**" else part, [entry.name for entry in children]))
    found = [entry for entry in children if entry.name in names]
    if part == "**":
        yield from _matches(store, folder, rest, as_folder) if rest else (e for e in found if not e.is_folder)
        rest = parts
    for entry in found:
        if not rest:
            yield entry
        elif entry.is_folder:
            yield from _matches(store, entry.file.path, rest, as_folder)


def _named(store: Store, url: str, as_folder: bool) -> Entry | None:
    """In a bucket, one name can be both an object and the folder of others."""
    if store.scheme not in OBJECT_STORES:
        return store.info(url)
    entry = None if url.endswith("/") else store.info(url)
    if entry and entry.is_folder:
        return entry
    if not entry and not url.endswith("/"):
        return None
    try:
        is_folder = bool(store.children(url))
    except OSError:
        if as_folder or not entry or not entry.file.size:
            raise
        is_folder = False  # one may be allowed to read an object, and not to list
    if is_folder and entry and entry.file.size and not as_folder:
        raise UsageError(f"{url} is both an object and a folder: end it with / for the folder, or rename one")
    return Entry(InputFile(url, 0, ""), is_folder=True) if is_folder else entry


def _files_of(store: Store, entry: Entry, passed_over: list[str]) -> Iterator[InputFile]:
    folder = entry.file.path

    def is_read(path: str) -> bool:
        for name in re.finditer("[^/]+", path[len(folder) :]):
            if is_hidden(name[0]):
                passed_over.append(path[: len(folder) + name.end()])
                return False
        return True

    for file in store.files(folder, enter=is_read) if entry.is_folder else [entry.file]:
        if is_read(file.path):
            if file.path.endswith("/"):
                raise UsageError(f"{file.path} holds data under a folder's name: rename or remove it")
            yield file


def _refuse_half_commits(store: Store, files: list[InputFile], passed_over: list[str]) -> None:
    """Some of an output's parts, or none, must not be taken for all of them."""
    stagings = {path for path in passed_over if STAGING.fullmatch(posixpath.basename(path))}
    signs: tuple[str, ...] = SWAPPED
    if store.scheme in OBJECT_STORES:
        signs, whole = (COMMIT_PLAN,), set(passed_over)
        folders = {
            folder for folder, name in (file.path.rsplit("/", 1) for file in files) if PART.match(name)
        }
        stagings.update(
            staging_folder(folder) for folder in folders - {store.root} if f"{folder}/{SUCCESS}" not in whole
        )

    def check(staging: str) -> None:
        with suppress(OSError):  # a reader's rights may end at the output; clients say so in many ways
            if all(store.info(f"{staging}/{sign}") for sign in signs):
                raise half_committed(staging)

    in_parallel(check, sorted(stagings))
