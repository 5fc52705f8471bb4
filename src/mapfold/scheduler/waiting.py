"""The tasks of one stage that could start now: largest first, and findable by who holds their input."""

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

from mapfold.protocol import Output

_NOTICEABLY_LARGER = 1.25


def split_order(sizes: Sequence[int]) -> list[int]:
    """Outsized splits first and the rest in order, since `take` stops at a finished prefix."""
    usual = sorted(sizes)[len(sizes) // 2] * _NOTICEABLY_LARGER
    return sorted(range(len(sizes)), key=lambda index: -sizes[index] if sizes[index] > usual else 0)


def partition_sizes(outputs: Iterable[Output], partitions: int) -> list[int]:
    """Estimate each partition from the few that each map names, spreading its other bytes evenly."""
    sizes = [0] * partitions
    spread = 0.0
    for output in outputs:
        named = {index: size for index, size in output.heaviest.items() if index < partitions}
        share = max(output.bytes - sum(named.values()), 0) / max(partitions - len(named), 1)
        spread += share
        for index, size in named.items():
            sizes[index] += round(size - share)
    return [size + round(spread) for size in sizes]


def partition_order(sizes: Sequence[int]) -> list[int]:
    """Largest first, unless they are all much alike."""
    if max(sizes) <= sum(sizes) / len(sizes) * _NOTICEABLY_LARGER:
        return list(range(len(sizes)))
    return sorted(range(len(sizes)), key=lambda index: -sizes[index])


class Waiting:
    """Task indexes. A task that has left, or whose input has moved, stays in a heap until it is the top."""

    def __init__(self, order: list[int]) -> None:
        self._order = order
        self._rank = sorted(range(len(order)), key=order.__getitem__)
        self._members: dict[int, tuple[str, ...]] = {}  # index -> the hosts that hold its input
        self._anywhere: list[int] = []
        self._by_host: dict[str, list[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._members)

    def add(self, index: int, hosts: tuple[str, ...]) -> None:
        self._members[index] = hosts
        heappush(self._anywhere, self._rank[index])
        for host in hosts:
            heappush(self._by_host.setdefault(host, []), self._rank[index])

    def discard(self, index: int) -> None:
        self._members.pop(index, None)

    def first(self) -> int | None:
        return self._top(self._anywhere)

    def first_on(self, hosts: Iterable[str]) -> int | None:
        tops = (self._top(self._by_host[host], host) for host in hosts if host in self._by_host)
        return min((top for top in tops if top is not None), key=self._rank.__getitem__, default=None)

    def _top(self, heap: list[int], host: str | None = None) -> int | None:
        while heap:
            index = self._order[heap[0]]
            if index in self._members and (host is None or host in self._members[index]):
                return index
            heappop(heap)
        return None
