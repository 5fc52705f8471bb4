"""Writes down all that shapes each stage's output, so that `resume` can name what has changed."""

import os
import sys
import time
from collections.abc import Iterator

from msgspec import Struct, structs

from mapfold.backends import library_settings
from mapfold.backends.dependencies import digest, state_of_file
from mapfold.backends.launcher import worker_environment
from mapfold.driver.planner import Feed, Plan
from mapfold.eventlog import Planned, Recipe
from mapfold.plan import Reduce, Stage, ToShuffle
from mapfold.shipping import Shipped, bytecode, ship

STEPS = "the order or kind of its steps"
_LABELS = {
    "source": "the way its input is read",
    "sink": "the output format",
    "combiner": "the combiner",
    "partitioner": "the partitioner",
    "fold": "the fold",
    "key": "the sort key",
    "reducers": "the number of reducers",
    "size": "the batch size",
    "limit": "the number of records to take",
    **dict.fromkeys(("kind", "step", "counted", "keep_places"), STEPS),
}


def planned(plan: Plan) -> Planned:
    of_job = [("the setup function", plan.setup.fingerprint if plan.setup else "")]
    settings = library_settings.bearing_on_results(plan.library_settings)
    of_job.append(("a setting of the standard library or NumPy", ship(settings, "a setting").fingerprint))
    of_job.append(("the time zone", repr((time.tzname, time.timezone, os.environ.get("TZ")))))
    of_job.append(("a variable that the records' classes use", plan.bundle.fingerprint))
    if plan.setup:
        of_job += _surroundings(plan.setup, plan)
    recipes = (
        _recipe(stage, feed, plan, of_job) for stage, feed in zip(plan.stages, plan.feeds, strict=True)
    )
    return Planned(tuple(recipes), tuple(plan.cuts))


def _surroundings(shipped: Shipped, plan: Plan) -> Iterator[tuple[str, str]]:
    """What code can read with no sign at run time, for code that mentions it."""
    if shipped.mentions & bytecode.ARGUMENTS:
        yield "the command line", digest(sys.argv)
    if shipped.mentions & bytecode.FOLDER:
        yield "the working folder", digest(os.path.realpath(os.curdir))
    if "hash" in shipped.mentions:
        yield (
            "the hash seed",
            str(hash("seed")) if plan.in_process else worker_environment()["PYTHONHASHSEED"],
        )
    for path in shipped.data_files:
        yield f"the file {path}", state_of_file(path)


def _recipe(stage: Stage, feed: Feed, plan: Plan, of_job: list[tuple[str, str]]) -> Recipe:
    if isinstance(output := stage.output, ToShuffle):
        exchange = output.exchange
        if isinstance(action := exchange.action, Reduce):  # a map's output owes nothing to the reducer
            exchange = structs.replace(
                exchange, action=structs.replace(action, function=None, sort_values=False)
            )
        stage = structs.replace(stage, output=structs.replace(output, exchange=exchange, samples=0))
    classes = "".join(shipped.fingerprint for shipped in feed.classes)
    inputs = [split.fingerprint + classes for split in feed.splits] or [
        f"{[run.digest for run in runs]}{classes}" for runs in feed.runs
    ]
    needs = " ".join(f"{need.reads} {need.stage}" for need in feed.needs)
    return Recipe((*_parts("stage", stage, plan), (STEPS, needs), *of_job), tuple(inputs))


def _parts(field: str, value: object, plan: Plan) -> Iterator[tuple[str, str]]:
    if isinstance(value, Shipped):
        yield _LABELS.get(field) or f"the function {value.name}", value.fingerprint
        yield from _surroundings(value, plan)
    elif isinstance(value, Struct):
        yield STEPS, type(value).__name__
        for name in value.__struct_fields__:
            yield from _parts(name, getattr(value, name), plan)
    elif isinstance(value, tuple):
        for element in value:
            yield from _parts(field, element, plan)
    else:
        yield _LABELS.get(field) or f"`{field}`", repr(value)
