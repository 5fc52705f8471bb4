"""Gathers what a task needs to make the job again: its script, arguments, files and variables."""

import os
import sys
from argparse import Namespace
from collections import Counter
from itertools import filterfalse
from typing import Any

from msgspec import structs

from mapfold.compat import fingerprints, luggage
from mapfold.compat.mrjob.job import MRJob
from mapfold.compat.mrjob.script import UNGUARDED, Script, users_modules
from mapfold.compat.mrjob.station import Launch, Variable
from mapfold.formats.paths import WILDCARD, is_url, pin


def _script(job: MRJob, main: Script) -> Script:
    kind = type(job)
    if job._run_by_script:
        return structs.replace(main, job_class=kind.__name__)
    if kind.__module__ == "__main__":
        return structs.replace(main, module=UNGUARDED, job_class=kind.__name__)
    with open(path := kind.mr_job_script(), "rb") as file:
        return Script(path, file.read(), kind.__module__, kind.__name__)


def launch_of(job: MRJob, main: Script, options: Namespace, on_cluster: bool) -> Launch:
    """`options` are the job's, laid over those of mrjob.conf."""
    script = _script(job, main)
    py_files = options.py_files or []
    files = [
        *(options.upload_files or ()),
        *job.files(),
        *(options.upload_dirs or ()),
        *job.dirs(),
        *py_files,
    ]
    file_options: dict[str, Any] = {}
    for dest in sorted(job._file_dests):
        if (given := getattr(options, dest)) != job.arg_parser.get_default(dest):
            names = [_ship_argument(path, files) for path in ([given] if isinstance(given, str) else given)]
            file_options[dest] = names[0] if isinstance(given, str) else names
    archives = [*(options.upload_archives or ()), *job.archives()]
    modules = users_modules(sorted(sys.modules))
    shipped = luggage.pack(files, archives, carry=on_cluster)
    sources = [getattr(module, "__file__", None) or "" for module in modules.values()]
    return Launch(
        script,
        [script.path, *job._arguments],
        _without(job._inputs_parsed, job._arguments),
        _spellings(options.args),
        file_options,
        shipped,
        tuple(map(luggage.name_of, py_files)),
        options.cmdenv or {},
        bool(job.sort_values()),
        os.getcwd(),
        tuple(modules),
        fingerprints.of_files([*sources, *luggage.local_paths(shipped).values()]),
        _script_state(job, options, tuple(modules)),
    )


def _script_state(job: MRJob, options: Namespace, modules: tuple[str, ...]) -> tuple[Variable, ...]:
    """A script that calls `run()` is run that far by each task. With `-r local`, mrjob copies nothing."""
    if job._run_by_script or options.runner not in (None, "inline"):
        return ()
    from mapfold.compat.mrjob.script_state import capture

    return capture(type(job), modules)


def _without(inputs: list[str], arguments: list[str]) -> tuple[str, ...]:
    """A word that is also a switch's value stays."""
    as_input, in_all = Counter(inputs), Counter(arguments)
    return tuple(word for word in arguments if as_input[word] != in_all[word])


def _spellings(inputs: list[str]) -> dict[str, str]:
    spellings = {}
    for path in filterfalse(is_url, inputs):
        while WILDCARD.search(path) and not os.path.lexists(path):
            path = os.path.dirname(path)
        spellings[pin(path or os.curdir)] = os.path.expanduser(path)
    return spellings


def _ship_argument(path: str, files: list[str]) -> str:
    """Add a file argument to `files`, under a name that no other has. Gives the name."""
    name, taken = luggage.name_of(path), set(map(luggage.name_of, files))
    while name in taken and "#" not in path:
        name = f"_{name}"
    files.append(f"{path.partition('#')[0]}#{name}")
    return name
