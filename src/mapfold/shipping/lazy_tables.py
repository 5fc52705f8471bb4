"""Notices a task that draws from a random generator and keeps the result for later records.

Each task draws its own numbers, so such a table would differ from one worker to the next.
"""

from types import CellType, FunctionType, ModuleType
from typing import Any

from mapfold.shipping import attributes
from mapfold.shipping.per_worker import PerWorker
from mapfold.shipping.registry import Assignments


def _is_empty(value: Any) -> bool:
    """Not a dict, which is far more often a memo than a table."""
    return value is None or value is attributes.ABSENT or (type(value) is list and not value)


def _holds_numbers(value: Any) -> bool:
    while type(value) in (list, tuple, dict) and value:
        value = next(iter(value.values() if type(value) is dict else value))
    return type(value) in (int, float) or type(value).__module__ == "numpy"


class LazyTables:
    def __init__(self, assigned: list[Assignments]) -> None:
        self._empty: list[tuple[Any, str]] = []
        for holder, held in (entry for assignments in assigned for entry in assignments.values()):
            names = list(held)
            if not isinstance(holder, type | ModuleType | FunctionType | CellType | PerWorker):
                names += [
                    name for name in dir(type(holder)) if hasattr(getattr(type(holder), name, 0), "attrname")
                ]
            self._empty += [(holder, name) for name in names if _is_empty(attributes.read(holder, name))]

    def refusal(self) -> str:
        for holder, name in self._empty:
            if not name.startswith("__") and _holds_numbers(attributes.read(holder, name)):
                filled = "a variable of its closure" if isinstance(holder, CellType) else repr(name)
                return (
                    f"a task drew random numbers and filled {filled}, which may "
                    "therefore differ between workers. Fill it before the job or with mf.per_worker. For "
                    "numbers that should differ, give each worker a generator: mf.per_worker(random.Random)"
                )
        return ""
