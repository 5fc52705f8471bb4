"""Notices a task that draws from the user's random generator and keeps the result for later records.

Each task draws its own numbers, so such a table would differ from one worker to the next.
"""

from types import CellType, FunctionType, ModuleType
from typing import Any

from mapfold.shipping import attributes
from mapfold.shipping.per_worker import PerWorker
from mapfold.shipping.registry import Assignments


def _is_empty(value: Any) -> bool:
    return value is None or value is attributes.ABSENT or (isinstance(value, list | dict | set) and not value)


class LazyTables:
    def __init__(self, assigned: list[Assignments]) -> None:
        self._assigned = assigned
        self._empty: list[tuple[Any, str]] = []

    def note_empty(self) -> None:
        for holder, held in (entry for assignments in self._assigned for entry in assignments.values()):
            names = list(held)
            if not isinstance(holder, type | ModuleType | FunctionType | CellType | PerWorker):
                names += [
                    name for name in dir(type(holder)) if hasattr(getattr(type(holder), name, 0), "attrname")
                ]
            self._empty += [(holder, name) for name in names if _is_empty(attributes.read(holder, name))]
        self._assigned = []

    def refusal(self) -> str:
        for holder, name in self._empty:
            if not name.startswith("__") and not _is_empty(attributes.read(holder, name)):
                filled = "a variable of its closure" if isinstance(holder, CellType) else repr(name)
                return (
                    f"a task drew from one of your random generators and filled {filled}, which may "
                    "therefore differ between workers. Fill it before the job or with mf.per_worker. For "
                    "numbers that should differ, give each worker a generator: mf.per_worker(random.Random)"
                )
        return ""
