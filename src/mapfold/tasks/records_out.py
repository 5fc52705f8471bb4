"""Outlets for records that leave the job or wait for a later step: part files, and stored records."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mapfold.errors import DataError
from mapfold.formats.base import Encoded, LineSink
from mapfold.plan import ToRecords
from mapfold.shuffle.runfile import RunWriter
from mapfold.shuffle.snapshots import (
    ATOMS,
    cannot_change,
    copy_if_possible,
    freeze,
    is_flat_dict,
    private_copy,
    without_views,
)
from mapfold.shuffle.views import VIEWS
from mapfold.tasks.activity import context
from mapfold.tasks.outlet import Outlet, Shape, cannot_change_code, is_literal, leaves, source_of
from mapfold.tasks.stored import pack_records

_FEW_RECORDS = 256  # not worth loading Arrow for


class Enough(BaseException):
    """The task has given all the records that `take` can use."""


class _RecordOutlet(Outlet):
    def __init__(self, target_bytes: int, fix: Callable[[Any], Any]) -> None:
        super().__init__(target_bytes)
        self.names["fix"] = fix

    def code(self, shape: Shape) -> list[str]:
        record = source_of(shape)
        safe = " and ".join(cannot_change_code(leaf) for leaf in leaves(shape) if not is_literal(leaf))
        return [
            f"_mf_lane0.append({record} if {safe or True} else _mf_fix({record}))",
            "if _mf_len(_mf_lane0) >= _mf_limit: _mf_flush()",
        ]


class PartOutlet(_RecordOutlet):
    def __init__(self, sink: LineSink, write: Callable[[Any], object], target_bytes: int) -> None:
        super().__init__(target_bytes, self._fix)
        self._sink, self._write_bytes = sink, write

    def _fix(self, record: Any) -> Any:
        if is_flat_dict(record):
            return record.copy()  # a block of them is encoded far faster than each alone
        if type(record) is dict:
            if not VIEWS.isdisjoint(map(type, record.values())):
                record = {name: without_views(field) for name, field in record.items()}
        else:
            if type(record) is not tuple and cannot_change(record):  # the quick way for named tuples
                return record
            if cannot_change(record := without_views(record)):
                return record
        try:
            return Encoded(self._sink.encode([record]))
        except DataError:  # a reducer's `values` may lie deeper, and a copy has them as a tuple
            return Encoded(self._sink.encode([copy_if_possible(record)]))

    def take(self) -> int:
        return self._write(self._sink.encode(self.lanes[0]))

    def _write(self, data: bytes | memoryview) -> int:
        if data:
            self._write_bytes(data)
        return len(data)

    def take_column(self, column: Any) -> bool:
        from mapfold.shuffle.columns import arrow_fields

        fields = arrow_fields(column) if len(column) > _FEW_RECORDS else None
        data = self._sink.encode_fields(fields) if fields else None
        if data is None:
            return False
        self.drain()
        self._write(data)
        self.count += len(column)
        return True


class StoreOutlet(_RecordOutlet):
    def __init__(self, output: ToRecords, run: RunWriter, target_bytes: int) -> None:
        super().__init__(target_bytes, freeze)
        self._run, self._wanted = run, output.limit
        if output.keep_places:
            self.lanes.append([])
            self.names["context"] = context
        self.make_room()

    def make_room(self) -> bool:
        if self._wanted is not None:
            self._capacity = min(self._capacity, self._wanted - self.count)
        return super().make_room()

    def code(self, shape: Shape) -> list[str]:
        return ["_mf_lane1.append(_mf_context()[2:])"] * (len(self.lanes) - 1) + super().code(shape)

    def take(self) -> int:
        block = pack_records(self.lanes[0], self.lanes[1] if len(self.lanes) > 1 else None)
        self._run.add(block)
        return len(block)

    def drain(self) -> None:
        super().drain()
        if self._wanted is not None and self.count >= self._wanted:
            raise Enough


class SinkFeed:
    """For a sink that pulls its records, and may hold them: each is as it was at the `yield`."""

    def __init__(self, records: Iterable[Any]) -> None:
        self._records = records
        self.count = 0
        self.exhausted = False

    def __iter__(self) -> Iterator[Any]:
        for record in self._records:
            self.count += 1
            yield record if type(record) in ATOMS else private_copy(record)
        self.exhausted = True
