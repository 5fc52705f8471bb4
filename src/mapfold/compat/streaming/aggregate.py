"""`-reducer aggregate`: the mapper prints "Type:id<TAB>value", and each id's values are summed up."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import reduce
from operator import add
from typing import NamedTuple

from mapfold.errors import DataError
from mapfold.shuffle.groups import Groups, cut
from mapfold.tasks.blocks import strings_of

Values = list[bytes]
_AT_ONCE = 1 << 20


class _Aggregator(NamedTuple):
    shrink: Callable[[Values], Values]  # to fewer values that stand for the same
    report: Callable[[Values], bytes] = b"".join  # of values that have been shrunk


def java_double(number: float) -> bytes:
    if not math.isfinite(number):
        return b"NaN" if math.isnan(number) else b"Infinity" if number > 0 else b"-Infinity"
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    exact = Decimal(repr(number))
    digits = "".join(map(str, exact.as_tuple().digits)).rstrip("0")
    return f"{'-' * (number < 0)}{digits[0]}.{digits[1:] or 0}E{exact.adjusted()}".encode()


def _long(fold: Callable[[Iterable[int]], int]) -> _Aggregator:
    return _Aggregator(lambda values: [b"%d" % ((fold(map(int, values)) + 2**63) % 2**64 - 2**63)])


def _shrink_histogram(values: Values) -> Values:
    counts: Counter[bytes] = Counter()
    for value, times in Counter(values).items():
        item, tab, count = value.rpartition(b"\t")
        counts[item if tab else value] += times * int(count if tab else 1)
    return [b"%s\t%d" % entry for entry in counts.items()]


def _report_histogram(values: Values) -> bytes:
    counts = sorted(int(value.rpartition(b"\t")[2]) for value in values)
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(reduce(add, ((count - mean) * (count - mean) for count in counts)) / len(counts))
    spread = b"%d\t%d\t%d\t%d" % (len(counts), counts[0], counts[len(counts) // 2], counts[-1])
    return b"\t".join([spread, java_double(mean), java_double(deviation)])


_AGGREGATORS = {
    "LongValueSum": _long(sum),
    "LongValueMax": _long(max),
    "LongValueMin": _long(min),
    "DoubleValueSum": _Aggregator(lambda values: [java_double(reduce(add, map(float, values), 0.0))]),
    "StringValueMax": _Aggregator(lambda values: [max(values)]),
    "StringValueMin": _Aggregator(lambda values: [min(values)]),
    "UniqValueCount": _Aggregator(
        lambda values: list(dict.fromkeys(values)), lambda values: b"%d" % len(values)
    ),
    "ValueHistogram": _Aggregator(_shrink_histogram, _report_histogram),
}
_BY_TYPE = {name.lower().encode(): aggregator for name, aggregator in _AGGREGATORS.items()}


def _aggregator(key: bytes) -> _Aggregator:
    kind, colon, _ = key.partition(b":")
    if not colon or kind.lower() not in _BY_TYPE:
        raise DataError(
            f"for `-reducer aggregate` a key must be Type:id, not {key[:80].decode(errors='replace')!r}. "
            f"The types are {', '.join(_AGGREGATORS)}"
        )
    return _BY_TYPE[kind.lower()]


def _shrunk(key: bytes, values: Values) -> Values:
    try:
        return _aggregator(key).shrink(values)
    except ValueError as error:
        raise DataError(f"a value of {key[:80].decode(errors='replace')} is not a number: {error}") from None


def _slices(groups: Groups) -> Iterator[list[tuple[bytes, Values]]]:
    for start, stop in cut(groups.running_weight(), _AT_ONCE):
        part = groups.slice_values(start, stop)
        values, starts = strings_of(part.values).tolist(), part.offsets().tolist()
        each = map(values.__getitem__, map(slice, starts, starts[1:]))
        yield list(zip(strings_of(part.keys).tolist(), each, strict=True))


def combined(groups: Groups) -> Iterator[tuple[Values, Values]]:
    """Keys and values, a pair for each row."""
    for entries in _slices(groups):
        keys: Values = []
        values: Values = []
        for key, given in entries:
            # Partial sums of floats would round differently at each split size.
            values += given if key.lower().startswith(b"doublevaluesum:") else _shrunk(key, given)
            keys += [key] * (len(values) - len(keys))
        yield keys, values


def reports(chunks: Iterable[Groups], separator: bytes) -> Iterator[bytes]:
    def line(key: bytes, values: Values) -> bytes:
        return key.partition(b":")[2] + separator + _aggregator(key).report(_shrunk(key, values)) + b"\n"

    held: Values = []
    last, room = None, _AT_ONCE // 64
    for entries in (entries for chunk in chunks for entries in _slices(chunk)):
        lines: list[bytes] = []
        for key, values in entries:
            if key != last:
                lines += [] if last is None else [line(last, held)]
                last, held = key, []
            held += values
            if len(held) > room:
                held = _shrunk(key, held)
                room = max(room, 2 * len(held))
        yield b"".join(lines)
    if last is not None:
        yield line(last, held)
