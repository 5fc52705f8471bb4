"""Python objects held column-wise. Each kind gives back equal objects of the same type."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime, timedelta, timezone
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mapfold.shuffle.flattening import rebuild
from mapfold.shuffle.keyform import STR_TAG
from mapfold.shuffle.snapshots import unpickled
from mapfold.shuffle.strings import Ints, Strings, offsets_of

UTC_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Column(ABC):
    kind: Hashable  # columns of one kind concatenate into that kind

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def objects(self) -> list[Any]: ...

    def item(self, row: int) -> Any:
        return self.slice(row, row + 1).objects()[0]

    def is_one_integer(self) -> bool:
        """Whether every row is the same `int`, as the values are where a job counts."""
        return False

    @abstractmethod
    def slice(self, start: int, stop: int) -> "Column": ...

    @abstractmethod
    def take(self, rows: Ints) -> "Column": ...

    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def row_bytes(self) -> Ints | int:
        """The size of each row, or of every row."""

    @abstractmethod
    def pack(self) -> tuple[Any, ...]:
        """What `marshal` can write and `unpack` reads: the class's name, then its own fields."""

    @classmethod
    @abstractmethod
    def unpacked(cls, *fields: Any) -> Self: ...

    @classmethod
    @abstractmethod
    def joined(cls, parts: Sequence[Any]) -> "Column":
        """`concat` for parts of this one kind."""


class Numbers(Column):
    """Fixed-width values. `style` says what they were: "python" (int, float, bool, date, naive datetime),
    "numpy" for its scalars, or for aware datetimes their zone's offset in microseconds and any name."""

    def __init__(self, array: NDArray[Any], style: str | tuple[Any, ...] = "python") -> None:
        self.array = array
        self.style = style
        any_width = style == "python" and array.dtype.kind == "i"
        self.kind = "int" if any_width else (style, array.dtype.str)

    def __len__(self) -> int:
        return len(self.array)

    def objects(self) -> list[Any]:
        if self.style == "numpy":
            return list(self.array)
        if isinstance(self.style, tuple):
            epoch = UTC_EPOCH.astimezone(timezone(timedelta(microseconds=self.style[0]), *self.style[1:]))
            return list(map(epoch.__add__, self.array.view("m8[us]").tolist()))
        return self.array.tolist()  # type: ignore[no-any-return]

    def is_one_integer(self) -> bool:
        array = self.array
        return self.kind == "int" and len(array) > 0 and array[0] == array[-1] and array.min() == array.max()

    def slice(self, start: int, stop: int) -> Column:
        return Numbers(self.array[start:stop], self.style)

    def take(self, rows: Ints) -> Column:
        return Numbers(self.array.take(rows), self.style)

    def nbytes(self) -> int:
        return self.array.nbytes

    def row_bytes(self) -> int:
        return self.array.itemsize

    def pack(self) -> tuple[Any, ...]:
        return "Numbers", self.style, self.array.dtype.str, self.array.view(np.uint8).data

    @classmethod
    def unpacked(cls, *fields: Any) -> Self:
        style, dtype, data = fields
        return cls(np.frombuffer(data, dtype), style)

    @classmethod
    def joined(cls, parts: Sequence["Numbers"]) -> Column:
        return cls(np.concatenate([part.array for part in parts]), parts[0].style)


class Nones(Column):
    kind = "None"

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def objects(self) -> list[Any]:
        return [None] * self.count

    def slice(self, start: int, stop: int) -> Column:
        return Nones(stop - start)

    def take(self, rows: Ints) -> Column:
        return Nones(len(rows))

    def nbytes(self) -> int:
        return 0

    def row_bytes(self) -> int:
        return 0

    def pack(self) -> tuple[Any, ...]:
        return "Nones", self.count

    @classmethod
    def unpacked(cls, *fields: Any) -> Self:
        return cls(*fields)

    @classmethod
    def joined(cls, parts: Sequence["Nones"]) -> Column:
        return cls(sum(map(len, parts)))


class Blobs(Column):
    """Values of any length. `kind` is "str", "bytes", or "pickle" for all that no other column holds.

    A str or bytes is stored after its tag in the key form, so that such a column is its own form.
    """

    kind: str

    def __init__(self, strings: Strings, kind: str) -> None:
        self.strings = strings
        self.kind = kind

    def __len__(self) -> int:
        return len(self.strings)

    def objects(self) -> list[Any]:
        if self.kind == "pickle":
            return unpickled(self.strings.tolist())
        if self.kind in ("bytes", "raw"):  # the latter has no tag
            return self.strings.tolist(skip=self.kind == "bytes")
        texts = str(self.strings.used()[1:].data, "utf-8", "surrogatepass").split(STR_TAG.decode())
        if len(texts) == len(self):
            return texts
        return [item.decode("utf-8", "surrogatepass") for item in self.strings.tolist(skip=1)]

    def item(self, row: int) -> Any:
        return (
            self.strings[row][1:].decode("utf-8", "surrogatepass")
            if self.kind == "str"
            else super().item(row)
        )

    def slice(self, start: int, stop: int) -> Column:
        return Blobs(self.strings.slice(start, stop), self.kind)

    def take(self, rows: Ints) -> Column:
        return Blobs(self.strings.take(rows), self.kind)

    def nbytes(self) -> int:
        return len(self.strings.used()) + 8 * len(self)

    def row_bytes(self) -> Ints:
        return self.strings.lengths() + 8

    def pack(self) -> tuple[Any, ...]:
        return "Blobs", self.kind, *self.strings.pack()

    @classmethod
    def unpacked(cls, *fields: Any) -> Self:
        return cls(Strings.unpack(*fields[1:]), fields[0])

    @classmethod
    def joined(cls, parts: Sequence["Blobs"]) -> Column:
        return cls(Strings.concat([part.strings for part in parts]), parts[0].kind)


class Tuples(Column):
    """Tuples of one length, a column a field. With a pickled `recipe`, the values that it makes of them."""

    def __init__(self, fields: Sequence[Column], recipe: bytes = b"") -> None:
        self.fields = fields
        self.recipe = recipe
        self.kind = ("tuple", len(fields), recipe)

    def __len__(self) -> int:
        return len(self.fields[0])

    def objects(self) -> list[Any]:
        fields = [field.objects() for field in self.fields]
        return rebuild(pickle.loads(self.recipe), fields) if self.recipe else list(zip(*fields, strict=False))

    def item(self, row: int) -> Any:
        return super().item(row) if self.recipe else tuple([field.item(row) for field in self.fields])

    def slice(self, start: int, stop: int) -> Column:
        return Tuples([field.slice(start, stop) for field in self.fields], self.recipe)

    def take(self, rows: Ints) -> Column:
        return Tuples([field.take(rows) for field in self.fields], self.recipe)

    def nbytes(self) -> int:
        return sum(field.nbytes() for field in self.fields)

    def row_bytes(self) -> Ints | int:
        return sum(field.row_bytes() for field in self.fields)

    def pack(self) -> tuple[Any, ...]:
        return "Tuples", self.recipe, *[field.pack() for field in self.fields]

    @classmethod
    def unpacked(cls, *fields: Any) -> Self:
        return cls(list(map(unpack, fields[1:])), fields[0])

    @classmethod
    def joined(cls, parts: Sequence["Tuples"]) -> Column:
        return cls(
            [concat(field) for field in zip(*[part.fields for part in parts], strict=True)], parts[0].recipe
        )


class Mixed(Column):
    """Rows of several kinds: row `i` is the next unused row of `members[codes[i]]`, none of them mixed."""

    kind = "mixed"

    def __init__(self, codes: NDArray[np.uint16], members: Sequence[Column]) -> None:
        self.codes = codes
        self.members = members

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def _starts(self) -> Ints:
        return offsets_of(np.array([len(member) for member in self.members]))

    @cached_property
    def places(self) -> Ints:
        """Where each row is when the members are laid end to end."""
        places = np.empty(len(self), np.int64)
        places[np.argsort(self.codes, kind="stable")] = np.arange(len(self))
        return places

    def objects(self) -> list[Any]:
        members = [iter(member.objects()) for member in self.members]
        return list(map(next, map(members.__getitem__, self.codes.tolist())))

    def slice(self, start: int, stop: int) -> Column:
        return self.take(np.arange(start, stop))

    def take(self, rows: Ints) -> Column:
        codes, places = self.codes.take(rows), self.places.take(rows)
        present = np.flatnonzero(np.bincount(codes)).tolist() or [0]
        members = [self.members[code].take(places[codes == code] - self._starts[code]) for code in present]
        return (
            members[0]
            if len(members) == 1
            else Mixed(np.searchsorted(present, codes).astype(np.uint16), members)
        )

    def nbytes(self) -> int:
        return sum(member.nbytes() for member in self.members) + 10 * len(self)

    def row_bytes(self) -> Ints:
        sizes = [np.broadcast_to(member.row_bytes(), len(member)) for member in self.members]
        ordered: Ints = np.concatenate(sizes).take(self.places)
        return ordered + 10

    def pack(self) -> tuple[Any, ...]:
        return "Mixed", self.codes.data, *[member.pack() for member in self.members]

    @classmethod
    def unpacked(cls, *fields: Any) -> Self:
        return cls(np.frombuffer(fields[0], np.uint16), list(map(unpack, fields[1:])))

    @classmethod
    def joined(cls, parts: Sequence[Column]) -> Column:
        kinds: dict[Hashable, tuple[int, list[Column]]] = {}
        codes = []
        for part in parts:
            members = part.members if isinstance(part, Mixed) else [part]
            for member in members:
                kinds.setdefault(member.kind, (len(kinds), []))[1].append(member)
            renumbered = np.array([kinds[member.kind][0] for member in members], np.uint16)
            codes.append(
                renumbered.take(part.codes) if isinstance(part, Mixed) else renumbered.repeat(len(part))
            )
        return cls(np.concatenate(codes), [concat(members) for _, members in kinds.values()])


_CLASSES: dict[str, type[Column]] = {
    "Numbers": Numbers,
    "Nones": Nones,
    "Blobs": Blobs,
    "Tuples": Tuples,
    "Mixed": Mixed,
}


def unpack(packed: tuple[Any, ...]) -> Column:
    return _CLASSES[packed[0]].unpacked(*packed[1:])


def concat(parts: Sequence[Column]) -> Column:
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    alike = all(part.kind == parts[0].kind for part in parts)
    return (parts[0] if alike else Mixed).joined(parts)


def leaves_of(column: Column, plain_only: bool = False) -> list[Column]:
    """The fields of tuples, nested ones spread; or else the column itself."""
    if not isinstance(column, Tuples) or (plain_only and column.recipe):
        return [column]
    return [leaf for field in column.fields for leaf in leaves_of(field, plain_only)]


def arrow_fields(column: Column) -> list[Any] | None:
    """One Arrow array for each leaf, where all of them are str, bytes or int."""
    from mapfold.shuffle import arrow

    fields: list[Any] = leaves_of(column, plain_only=True)
    if any(field.kind not in ("int", "str", "bytes") for field in fields):
        return None
    arrays = [
        arrow.integers(field.array)
        if field.kind == "int"
        else arrow.untagged(field.strings, field.kind == "str")
        for field in fields
    ]
    return None if any(array is None for array in arrays) else arrays
