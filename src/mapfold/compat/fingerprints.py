"""Digests of what a program may read besides its input, so that `resume` notices a change.

What another process opens cannot be watched. So a file or a variable counts if the command names it, or a
script that counts does.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from glob import glob
from itertools import filterfalse
from keyword import iskeyword

from mapfold.backends.dependencies import digest, state_of_file
from mapfold.compat.programs import first_line

_SCRIPT_SUFFIXES = (".py", ".sh", ".awk", ".pl", ".pm", ".rb", ".js", ".R")
_IMPORTED_SUFFIXES = ("", ".py", ".pm", ".rb", ".js")
_LONGEST_SCRIPT = 1 << 20
_LONGEST_UNMARKED = 1 << 16  # with neither a script's suffix nor a #! line, a longer text is data
_MOST_SCRIPTS = 200
# Programs and their libraries read these without naming them.
_IMPLICIT_VARIABLES = re.compile(r"PATH|TZ|LANG(UAGE)?|(LC_|LD_|PYTHON|PERL|RUBY|NODE_|AWK).*")
_NOT_DATA = ("/dev/", "/proc/", "/sys/")
_BUSY_FOLDERS = ("/dev", "/tmp", "/var/tmp", os.environ.get("TMPDIR"), os.path.expanduser("~"))

_COMMENT_LINE = re.compile(r"^[ \t]*#(?!!).*", re.MULTILINE)
_ONLY_WRITTEN = re.compile(r""">[ \t]*[\w./-]+|\bopen\([^,()\n]+, *["'][aw]b?["']""")
_IDENTIFIER = re.compile(r"(?!_\b)\w+")  # not `_`, which a shell sets for each command
_BARE_NAME = re.compile(r"[\w./~*+-]+")
_QUOTED_NAME = re.compile(r"""(?<=["'])[^"'\n\0]{1,255}(?=["'])""")


def of_files(paths: Iterable[str]) -> str:
    return digest([(path, state_of_file(path)) for path in sorted(set(paths))])


def of_command(words: Sequence[str], shipped: Mapping[str, str], environment: Mapping[str, str]) -> str:
    """`shipped` has the path of each local file, by its name in the task's folder."""
    search_path = environment.get("PATH")
    folders = [os.getcwd(), *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    command = "\n".join(words)
    identifiers, names = set(_IDENTIFIER.findall(command)), _names_in(command).union(words)
    files = _files_named(names, folders, shipped)
    # On the command line, any text may be a script: `sh m`.
    unread = _scripts_among(files, {shipped.get(name, name) for name in names}, any_text=True)
    installed = _programs_named(names, search_path) - files
    unread += installed
    queued = set(unread)
    while unread:
        if len(queued) > _MOST_SCRIPTS:  # too much to follow, so nothing is reused
            return os.urandom(16).hex()
        text = _text_of(script := unread.pop())
        identifiers.update(_IDENTIFIER.findall(text))
        names = _names_in(text)
        found = _files_named(names, [os.path.dirname(os.path.realpath(script)), *folders], shipped)
        files |= found if script.endswith(".py") else found | _programs_named(names, search_path)
        if script not in installed:  # a launcher, such as pyenv's, leads to all of an installation
            unread += _scripts_among(found - queued, names)
            queued.update(unread)
    variables = [
        (name, value)
        for name, value in sorted(environment.items())
        if name in identifiers or _IMPLICIT_VARIABLES.fullmatch(name)
    ]
    files |= _files_named(
        {value for name, value in variables if name in identifiers and value}, folders, shipped
    )
    return digest((of_files([*files, *installed, *shipped.values()]), variables))


def _scripts_among(files: set[str], names: set[str], any_text: bool = False) -> list[str]:
    """Of a folder that is named, only the suffix tells which files are scripts."""
    base_names = set(map(os.path.basename, names))
    named = (path for path in files if os.path.basename(path) in base_names)
    scripts = {
        path
        for path in named
        if (any_text and os.path.getsize(path) <= _LONGEST_UNMARKED) or first_line(path).startswith(b"#!")
    }
    return list(scripts.union(path for path in files if path.endswith(_SCRIPT_SUFFIXES)))


def _text_of(path: str) -> str:
    """Without its comment lines. Empty for a compiled program."""
    with suppress(OSError), open(path, "rb") as file:
        if b"\0" not in (data := file.read(_LONGEST_SCRIPT)):
            return _COMMENT_LINE.sub("", os.fsdecode(data))
    return ""


def _names_in(text: str) -> set[str]:
    """All that could be the name of a file or a module that is read."""
    text = _ONLY_WRITTEN.sub(" ", text)
    names = {*filterfalse(iskeyword, _BARE_NAME.findall(text)), *_QUOTED_NAME.findall(text)}
    names = {os.path.expanduser(name) for name in names if re.search(r"\w", name)}
    return names.union(*((os.path.basename(name), name.strip(".").replace(".", "/")) for name in names))


def _programs_named(names: set[str], search_path: str | None) -> set[str]:
    folders = filter(os.path.isdir, (search_path or os.defpath).split(os.pathsep))
    return {os.path.join(folder, name) for folder in folders for name in names & _entries(folder)}


def _files_named(names: set[str], folders: Iterable[str], shipped: Mapping[str, str]) -> set[str]:
    forms = {name + suffix for name in names for suffix in _IMPORTED_SUFFIXES}
    paths = set(filter(os.path.isabs, names))
    paths.update(path for name, path in shipped.items() if name in forms or os.path.dirname(name) in names)
    for folder in set(folders):
        entries = _entries(folder) | {os.curdir, os.pardir}
        found = [form for form in forms if form.partition("/")[0] in entries]
        found += (match for name in names if "*" in name for match in glob(name, root_dir=folder))
        paths.update(os.path.join(folder, name) for name in found)
    return {file for path in map(os.path.abspath, paths) for file in _files_at(path)}


def _files_at(path: str) -> Iterator[str]:
    """A folder stands for the files in it, unless it is one that much else writes to."""
    if path.startswith(_NOT_DATA):
        return
    is_busy = path in _BUSY_FOLDERS or os.path.commonpath([path, os.getcwd()]) == path
    inside = () if is_busy else (os.path.join(path, name) for name in _entries(path))
    yield from filter(os.path.isfile, [path, *inside])


def _entries(folder: str) -> set[str]:
    with suppress(OSError):
        return set(os.listdir(folder))
    return set()
