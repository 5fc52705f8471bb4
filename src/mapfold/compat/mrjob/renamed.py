"""Names that mrjob had before 0.7, and what took their place."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from mapfold.errors import UsageError

# mrjob no longer looks at these, so a job that defines one is silently not what its author meant.
_JOB_HOOKS = {
    "configure_options": "configure_args",
    "load_options": "load_args",
    "DEFAULT_INPUT_PROTOCOL": "INPUT_PROTOCOL",
    "DEFAULT_OUTPUT_PROTOCOL": "OUTPUT_PROTOCOL",
}
ON_JOBS = _JOB_HOOKS | {
    "add_file_option": "add_file_arg",
    "add_passthrough_option": "add_passthru_arg",
    "pass_through_option": "pass_arg_through",
    "option_parser": "arg_parser",
    "args": "options.args",
    "mr": "MRStep(mapper=..., reducer=...), from mrjob.step",
    "is_mapper_or_reducer": "is_task",
    "parse_output_line": "parse_output(runner.cat_output())",
    "parse_counters": "runner.counters()",
}
ON_RUNNERS = {"stream_output": "cat_output, with the job's parse_output"}
_IMPORTED = {
    "mrjob.launch": "mrjob.job",
    "MRJobStep": "MRStep",
    "get_jobconf_value": "jobconf_from_env",
    "to_string": "to_unicode",
    "read_file": "mrjob.cat.decompress",
    "read_input": "mrjob.cat.decompress",
    "buffer_iterator_to_line_iterator": "to_lines",
}
_SWITCHES = {
    "--python-archive": "--py-files",
    "--base-tmp-dir": "--local-tmp-dir",
    "--hdfs-scratch-dir": "--hadoop-tmp-dir",
    "--partitioner": "the job's PARTITIONER",
    "--strict-protocols": "nothing, as protocols are always strict",
}


def _advice(old: str, new: str) -> str:
    return f"`{old}` is from an older mrjob: in its place, mrjob 0.7 has {new}"


class _Removed:
    """An attribute that is not there, and says so. Unlike `__getattr__`, it slows no other attribute."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(self._message)


def explain_on(kind: type, renamed: dict[str, str]) -> None:
    for old, new in renamed.items():
        setattr(kind, old, _Removed(_advice(old, new)))


def refuse_old_hooks(job: Any, base: type) -> None:
    """A job that has both spellings is written for either version."""
    for old, new in _JOB_HOOKS.items():
        if hasattr(type(job), old) and getattr(type(job), new) is getattr(base, new):
            raise UsageError(f"{type(job).__name__} defines what would never be used. {_advice(old, new)}")


def explain_switches(message: str) -> str:
    """Add to one of argparse's messages."""
    named = [old for old in re.findall(r"--[\w-]+", message) if old in _SWITCHES]
    return "\n".join([message, *(_advice(old, _SWITCHES[old]) for old in named)])


def missing_from(module: str, name: str) -> str:
    if name in _IMPORTED:
        return _advice(name, _IMPORTED[name])
    return f"{module} has no {name}: mapfold has its own version of mrjob, with only what jobs themselves use"


@contextmanager
def explaining_imports() -> Iterator[None]:
    """`from ... import` drops the message of a module's AttributeError."""
    try:
        yield
    except ImportError as error:
        if (module := error.name or "").partition(".")[0] == "mrjob":
            wanted = re.match(r"cannot import name '(\w+)'", str(error))
            error.add_note(missing_from(module, wanted[1]) if wanted else missing_from("mrjob", module))
        raise
