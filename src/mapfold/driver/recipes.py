"""Writes down all that shapes each stage's output, so that `resume` can name what has changed."""

from collections.abc import Iterator

from msgspec import Struct, structs

from mapfold.driver.planner import Feed, Plan
from mapfold.eventlog import Planned, Recipe
from mapfold.plan import Reduce, Stage, ToShuffle
from mapfold.shipping import Shipped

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
    return Planned(tuple(map(_recipe, plan.stages, plan.feeds)), tuple(plan.cuts))


def _recipe(stage: Stage, feed: Feed) -> Recipe:
    if isinstance(output := stage.output, ToShuffle):
        exchange = output.exchange
        if isinstance(action := exchange.action, Reduce):  # a map's output owes nothing to the reducer
            exchange = structs.replace(
                exchange, action=structs.replace(action, function=None, sort_values=False)
            )
        stage = structs.replace(stage, output=structs.replace(output, exchange=exchange, samples=0))
    classes = "".join(shipped.fingerprint for shipped in feed.classes)
    inputs = [split.fingerprint for split in feed.splits] or [
        f"{[run.digest for run in runs]}{classes}" for runs in feed.runs
    ]
    needs = " ".join(f"{need.reads} {need.stage}" for need in feed.needs)
    return Recipe((*_parts("stage", stage), (STEPS, needs)), tuple(inputs))


def _parts(field: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Shipped):
        yield _LABELS.get(field) or f"the function {value.name}", value.fingerprint
    elif isinstance(value, Struct):
        yield STEPS, type(value).__name__
        for name in value.__struct_fields__:
            yield from _parts(name, getattr(value, name))
    elif isinstance(value, tuple):
        for element in value:
            yield from _parts(field, element)
    else:
        yield _LABELS.get(field) or f"`{field}`", repr(value)
