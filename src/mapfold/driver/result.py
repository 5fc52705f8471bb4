"""What a finished job gives back."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from mapfold.protocol import Output


class Step(Struct, frozen=True):
    """One round of map, shuffle and reduce. A counter that was never set reads 0."""

    counters: Counter[str]


class Result(Struct, frozen=True):
    """`counters` is the sum over `steps`."""

    counters: Counter[str]
    steps: tuple[Step, ...]
    path: str | None = None


def result_of(outputs: Iterable[Output], step_count: int, path: str | None) -> Result:
    total: Counter[str] = Counter()
    steps = tuple(Step(Counter()) for _ in range(step_count))
    for output in outputs:
        for step, counters in output.counters.items():
            steps[step].counters.update(counters)
            total.update(counters)
    return Result(total, steps, path)
