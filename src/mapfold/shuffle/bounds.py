"""Chooses where the parts of a total order start, from samples of the sorted map output.

The maps have all run by then, so the user's mapper sees each record once and the parts are even.
"""

from collections.abc import Sequence

from mapfold.plan import Bound
from mapfold.protocol import Sample


def choose_bounds(samples: Sequence[Sequence[Sample]], parts: int) -> list[Bound | None]:
    """`samples` has each map task's. Gives `parts + 1` edges, with `None` for no limit.

    A sample whose row is -1 stands before every record of its key, so that the key stays in one part.
    """
    weights: dict[Bound, int] = {}
    for task, of_task in enumerate(samples):
        for form, spill, row, weight in of_task:
            bound = (form, task, spill, row) if row >= 0 else (form, -1, 0, 0)
            weights[bound] = weights.get(bound, 0) + weight
    edges: list[Bound | None] = [None]
    left, filled = sum(weights.values()), 0
    for bound in sorted(weights):
        # The target is set anew for each part, so that one heavy key does not starve those after it.
        if filled and len(edges) < parts and filled + weights[bound] / 2 > left / (parts - len(edges) + 1):
            edges.append(bound)
            left, filled = left - filled, 0
        filled += weights[bound]
    after_every_key: Bound = (b"\xff", -1, 0, 0)
    return [*edges, *[after_every_key] * (parts - len(edges)), None]


def thinned(samples: list[Sample], most: int) -> list[Sample]:
    """At most about `most` samples that stand for the same records."""
    if len(samples) <= most:
        return samples
    step = sum(sample[3] for sample in samples) / most
    kept: list[Sample] = []
    for sample in sorted(samples):
        if kept and kept[-1][3] + sample[3] <= step:
            kept[-1] = (*kept[-1][:3], kept[-1][3] + sample[3])
        else:
            kept.append(sample)
    return kept
