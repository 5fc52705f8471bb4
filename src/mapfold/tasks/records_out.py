"""Outlets for records that leave the job or wait for a later step: part files, and stored records."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mapfold.formats.base import Encoded, LineSink
from mapfold.plan import ToRecords
from mapfold.shuffle.runfile import RunWriter
from mapfold.shuffle.snapshots import ATOMS, cannot_change, freeze, is_flat_dict, private_copy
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
    def __init__(
        self, sink: LineSink, write: Callable[[Any], object], target_bytes: int, after_reduce: bool
    ) -> None:
        super().__init__(target_bytes, self._fix)
        self._sink, self._write_bytes = sink, write
        self._large_values: type | None = None
        if after_reduce:
            from mapfold.shuffle.values import LargeValues

            self._large_values = LargeValues

    def _fix(self, record: Any) -> Any:
        if is_flat_dict(record):
            return record.copy()  # a block of them is encoded far faster than each alone
        if cannot_change(record):
            return record
        if self._large_values and self._large_values.alive:  # type: ignore[attr-defined]
            record = private_copy(
                record
            )  # which turns a reducer's `values` into the tuple that it stands for
        return Encoded(self._sink.encode([record]))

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
        self._stop_in_time()

    def _stop_in_time(self) -> None:
        if self._wanted is not None:
            self.limit.cell_contents = min(self.limit.cell_contents, self._wanted - self.count)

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
        self._stop_in_time()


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
