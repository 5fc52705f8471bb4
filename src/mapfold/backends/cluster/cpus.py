"""The CPUs that one job has asked Ray for: a placement group for each, so that they come one by one."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

from ray.util import get_placement_group, placement_group, placement_group_table, remove_placement_group

_REQUESTS_AT_ONCE = 64  # each is a round trip to Ray's head
# Nodes report free CPUs to the head every 0.1 s. A request that comes before the report waits a whole second.
_SETTLING = 0.12
_last_freed = (0, 0.0)  # how many, and when they will have settled


def unsettled() -> tuple[int, float]:
    """How many CPUs this program's last job has only just given back, and how long to wait for them."""
    freed, until = _last_freed
    return (freed, wait) if (wait := until - monotonic()) > 0 else (0, 0.0)


class Cpus:
    """Each has a name, noted before Ray hears of it: wherever Ctrl-C strikes, it can be given back."""

    def __init__(self, run: str) -> None:
        self._names = (f"mapfold-{run}-{number}" for number in count())
        self._groups: dict[str, Any] = {}
        self.pending: dict[Any, str] = {}  # by the reference that says it is granted

    def ask_for(self, total: int, not_on: Collection[str]) -> None:
        """`not_on` has the ids of nodes."""
        where = [{"ray.io/node-id": f"!in({','.join(not_on)})"}] if not_on else None
        for _ in range(min(total - len(self._groups), _REQUESTS_AT_ONCE)):
            self._groups[name := next(self._names)] = None
            self._groups[name] = group = placement_group([{"CPU": 1}], name=name, bundle_label_selector=where)
            self.pending[group.ready()] = name

    def granted(self, reference: Any) -> tuple[str, str]:
        """Its name, and the id of its node."""
        name = self.pending.pop(reference)
        return name, placement_group_table(self._groups[name])["bundles_to_node_id"][0]

    def give_back(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(ValueError):  # Ray never heard of it
                remove_placement_group(self._groups[name] or get_placement_group(name))
            del self._groups[name]

    def close(self) -> None:
        global _last_freed
        freed, self.pending = len(self._groups) - len(self.pending), {}
        try:
            self.give_back(list(self._groups))
        finally:  # those that Ctrl-C cut off
            self.give_back(list(self._groups))
        _last_freed = freed, monotonic() + _SETTLING
