"""Loads a job file, and builds its dataset."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from mapfold.dataset import Dataset
from mapfold.errors import JobFailed, MapfoldError, UsageError
from mapfold.tasks.inputs import as_pair

_MODULE = "__mapfold_job__"  # not "__main__": what the file guards that way must not run


def users_code(call: Callable[[], Any], what: str) -> Any:
    try:
        return call()
    except MapfoldError:
        raise
    except (Exception, SystemExit) as error:
        from mapfold.tasks.failures import summary_of, user_traceback

        report = "\n".join(filter(None, [f"{what} failed", user_traceback(error), summary_of(error)]))
        raise (UsageError if isinstance(error, SyntaxError) else JobFailed)(report) from None


def load_job_file(path: str) -> ModuleType:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise UsageError(f"cannot read the job file {path}: {error.strerror}") from None
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = location = os.path.abspath(path)
    sys.path.insert(0, os.path.dirname(location))
    sys.argv = [path]
    users_code(
        lambda: exec(compile(source, location, "exec", dont_inherit=True), vars(module)), f"loading {path}"
    )
    return module


def dataset_of(
    module: ModuleType,
    inputs: list[Any],
    read: Callable[[Any], Dataset],
    params: dict[str, str],
    reducers: int | None,
) -> Dataset:
    """`read` makes a dataset of one input argument, or of a list of them."""
    name = os.path.basename(module.__file__ or "")
    if reducers is not None and (hasattr(module, "job") or not hasattr(module, "reducer")):
        raise UsageError(
            f"--reducers applies to a job file with a `reducer` and no `job`, which {name} is not"
        )
    if callable(job := getattr(module, "job", None)):
        return _call_job(job, name, [read(path) for path in inputs], params)
    mapper, reducer, combiner, partitioner = (
        getattr(module, part, None) for part in ("mapper", "reducer", "combiner", "partitioner")
    )
    if mapper is None and reducer is None:
        raise UsageError(f"{name} must define `mapper`, `reducer` or both, or else `job`")
    if params:
        raise UsageError(f"--param is passed to `job(*inputs, **params)`, which {name} does not define")
    if reducer is None and (combiner or partitioner):
        raise UsageError(
            f"{name} defines a {'combiner' if combiner else 'partitioner'}, which needs a `reducer`"
        )
    dataset = read(inputs).map(as_pair) if mapper is None else read(inputs).flat_map(mapper)
    return (
        dataset
        if reducer is None
        else dataset.reduce(reducer, combiner=combiner, reducers=reducers, partitioner=partitioner)
    )


def _call_job(job: Callable[..., Any], name: str, inputs: list[Dataset], params: dict[str, str]) -> Dataset:
    import inspect

    try:
        inspect.signature(job).bind(*inputs, **params)
    except TypeError as error:
        flags = " ".join(f"--param {key}" for key in params) or "no --param"
        given = f"{len(inputs)} input{'s' * (len(inputs) != 1)} and {flags}"
        raise UsageError(
            f"{name} defines job{inspect.signature(job)}, and was given {given}: {error}"
        ) from None
    dataset = users_code(lambda: job(*inputs, **params), f"`job` in {name}")
    if not isinstance(dataset, Dataset):
        raise UsageError(f"`job` in {name} must return a dataset, not {type(dataset).__name__}")
    return dataset
