"""Gathers the pairs that a job yields into blocks, and gives them back to a reducer.

JSON is made for many pairs at once. Between Python and Python, only keys are encoded, since they are sorted
as text: a value that JSON would give back unchanged stays in a column of its type.
"""

import ast
import json
import marshal
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from typing import IO, Any

import numpy as np

from mapfold.compat.fields import Split, lines_of
from mapfold.formats.json_blocks import json_lines
from mapfold.shuffle.columnize import repeated, value_column
from mapfold.shuffle.columns import Column
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.strings import Strings
from mapfold.shuffle.values import Feeder
from mapfold.tasks.blocks import Block, raw, strings_of
from mapfold.tasks.outlet import Outlet, Shape, is_literal, source_of
from mapfold.tasks.pairs_out import FLUSH_IF_FULL

_PLAIN = frozenset({str, int, float, bool, type(None)})
_PLAIN_KINDS = {"str", "int", "None", ("python", "<f8"), ("python", "|b1")}  # of their columns
_MOST_JOINED = 100
_QUOTE = ord('"')
# As columns hold it. JSON reads such a pair back as one character.
_SURROGATE_PAIR = re.compile(rb"\xed[\xa0-\xaf].\xed[\xb0-\xbf]")


def _fixed(item: Any) -> Any:
    """What cannot change may wait. Anything else is encoded now, and bytes always mean that it has been."""
    if type(item) in _PLAIN or (type(item) is tuple and _PLAIN.issuperset(map(type, item))):
        return item
    return json.dumps(item).encode()


def _all_fixed(items: Collection[Any]) -> Iterable[Any]:
    return items if _PLAIN.issuperset(map(type, items)) else map(_fixed, items)


def json_texts(items: list[Any]) -> Strings:
    """Exactly what `json.dumps` gives for each."""
    if type(items[0]) is str and (texts := _quoted(items)):
        return texts
    if bytes not in set(map(type, items)) and (lines := json_lines(items, json.dumps)):
        return Split(lines).wholes()
    return Strings.of([item if type(item) is bytes else json.dumps(item).encode() for item in items])


def _quoted(items: list[Any]) -> Strings | None:
    """If all are strings in which nothing needs an escape."""
    try:
        text = '"' + '""'.join(items) + '"'
    except TypeError:
        return None
    if not text.isascii() or "\\" in text:
        return None
    data = np.frombuffer(text.encode(), np.uint8)
    quotes = np.flatnonzero(data == _QUOTE)
    if len(quotes) != 2 * len(items) or data.min() < ord(" ") or data.max() > ord("~"):
        return None
    return Strings(np.append(quotes[::2], len(data)), data)


def decoded_keys(keys: Column) -> list[Any]:
    texts = strings_of(keys)
    whole = str(texts.used().data, "ascii")
    if "\\" not in whole and (texts.data.take(texts.offsets[:-1]) == _QUOTE).all():
        return whole[1:-1].split('""')
    joined = Strings.join([b",", texts], len(keys)).used()[1:]
    return json.loads(f"[{str(joined.data, 'ascii')}]")  # type: ignore[no-any-return]


def decoded_value(value: Any) -> Any:
    return (
        json.loads(value.decode()) if type(value) is bytes else list(value) if type(value) is tuple else value
    )


def decoded_groups(whole: Groups, feeder: Feeder) -> Iterator[tuple[Groups, Iterator[Iterator[Any]]]]:
    """A slice of the groups at a time, with an iterator over each key's values."""
    if whole.values.is_one_integer():
        values = repeat(whole.values.item(0))
        return ((part, map(repeat, values, part.sizes().tolist())) for part in feeder.slices(whole))
    decoded = iter if whole.values.kind in _PLAIN_KINDS else partial(map, decoded_value)
    return ((part, map(decoded, groups)) for part, groups in feeder.batches(whole))


class Backlog(ExitStack):
    """Blocks wait here until the job's function returns, on disk if one call yields very many."""

    def __init__(self, room: int, folder: str) -> None:
        super().__init__()
        self._room, self._folder = room, folder
        self._blocks: list[Block] = []
        self._weight = 0
        self._file: IO[bytes] | None = None
        self._stored = 0

    def add(self, block: Block) -> int:
        weight = len(block) if isinstance(block, bytes) else block.weight()
        self._weight += weight
        if self._weight <= self._room:
            self._blocks.append(block)
        else:
            self._file = self._file or self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            marshal.dump(block if isinstance(block, bytes) else [block.pack()], self._file)
            self._stored += 1
        return weight

    def emptied(self) -> Iterator[Block]:
        yield from self._blocks
        if self._file:
            self._file.seek(0)
            for _ in range(self._stored):
                block = marshal.load(self._file)
                yield block if isinstance(block, bytes) else Groups.unpack(block[0])
            self.close()
        self._blocks, self._weight, self._file, self._stored = [], 0, None, 0


def _halves(shape: Shape) -> tuple[list[str], Shape, Shape]:
    if isinstance(shape, tuple) and len(shape) == 2:
        return [], *shape
    return [f"_mf_key, _mf_value = {source_of(shape)}"], "_mf_key", "_mf_value"


class LineOutlet(Outlet):
    """For any protocol: each pair is written as it is yielded."""

    def __init__(self, backlog: Backlog, target_bytes: int, write: Callable[[Any, Any], bytes]) -> None:
        super().__init__(target_bytes)
        self._backlog = backlog
        self.names["write"] = write

    def code(self, shape: Shape) -> list[str]:
        lines, key, value = _halves(shape)
        return [*lines, f"_mf_lane0.append(_mf_write({source_of(key)}, {source_of(value)}))", FLUSH_IF_FULL]

    def take(self) -> int:
        return self._backlog.add(b"\n".join([*self.lanes[0], b""]))


class JsonOutlet(Outlet):
    def __init__(self, backlog: Backlog, target_bytes: int, as_pairs: bool) -> None:
        super().__init__(target_bytes)
        self._backlog, self._as_pairs = backlog, as_pairs
        self.names |= {"plain": _PLAIN, "fixed": _fixed, "all_fixed": _all_fixed}
        self.names |= {"join": "".join, "not_text": TypeError}
        self._literal: str | None = None  # that stands for every value

    def code(self, shape: Shape) -> list[str]:
        lines, key, value = _halves(shape)
        self._literal = value if isinstance(value, str) and is_literal(value) else None
        halves = [key] if self._literal else [key, value]
        self.lanes += [[] for _ in halves[len(self.lanes) :]]
        for lane, half in enumerate(halves):
            item = source_of(half)
            fixed = f"_mf_fixed({item})"
            entry = (
                f"{item} if _mf_type({item}) in _mf_plain else {fixed}" if isinstance(half, str) else fixed
            )
            lines.append(f"_mf_lane{lane}.append({entry})")
        return [*lines, FLUSH_IF_FULL]

    def bulk_code(self, shape: Shape, varying: str, items: str) -> list[str] | None:
        _, key, value = _halves(shape)
        if key != varying or not (isinstance(value, str) and is_literal(value)):
            return None
        return [
            # Joining a few items is the quickest way to see that all are strings.
            f"try: _mf_text = _mf_len({items}) <= {_MOST_JOINED} and _mf_join({items})",
            "except _mf_not_text: _mf_text = False",
            f"_mf_lane0.extend({items} if _mf_text else _mf_all_fixed({items}))",
            FLUSH_IF_FULL,
        ]

    def take(self) -> int:
        keys = json_texts(self.lanes[0])
        text = json.dumps(ast.literal_eval(self._literal)) if self._literal else None
        if not self._as_pairs:
            values = text.encode() if text else json_texts(self.lanes[1])
            return self._backlog.add(lines_of([keys, b"\t", values], len(keys)))
        column = repeated(json.loads(text), len(keys)) if text else _column_of(self.lanes[1])
        return self._backlog.add(Groups(raw(keys), column))


def _column_of(values: list[Any]) -> Column:
    column = value_column(values)
    if _SURROGATE_PAIR.search(marshal.dumps(column.pack())):
        return value_column(json_texts(values).tolist())
    return column
