"""The key form: bytes that are equal where keys are, and that sort as keys do.

A form is a type tag and a body. A number's body is its nearest float, made sortable, then what is left over.
Inside a tuple a str or bytes is escaped and ended by 0x00, which also ends the tuple. A key that is finer
than its type's body, such as a `Decimal` or a time with nanoseconds, has the form of the nearest key below
it, then 0xFF and the rest.

Forms decide each key's part and its `stable_hash`, so a released form never changes.
The driver uses this module, so it imports neither NumPy nor pandas.
"""

import math
import struct
import sys
from datetime import date, datetime, time, timedelta
from typing import Any

from mapfold.errors import DataError
from mapfold.excerpt import beginning

END = b"\x00"
NONE_TAG = b"\x02"
NUMBER_TAG = b"\x03"
STR_TAG = b"\x05"
BYTES_TAG = b"\x06"
DATE_TAG = b"\x07"
NAIVE_TAG = b"\x08"
AWARE_TAG = b"\x09"
TUPLE_TAG = b"\x0a"
_NAIVE_TIME_TAG = b"\x0b"
_AWARE_TIME_TAG = b"\x0c"
_DURATION_TAG = b"\x0d"
_UUID_TAG = b"\x0e"
_NOT_A_TIME_TAG = b"\x0f"
_FINER = b"\xff"  # above every tag, so it sorts after whatever follows the shorter form in a tuple

SIGN = 1 << 63
NO_REMAINDER = 0x8000
INVERTED = bytes(range(255, -1, -1))
_NAN = (1 << 64) - 1  # after infinity
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_DEEPEST_KEY = 100
_MOST_WHOLE_DIGITS = 1000  # of a Decimal: 1e999999999 is short to write, but its form would not be

# NumPy's units of a fixed length, in attoseconds.
_UNITS = {unit: 1000**power for power, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])}
_UNITS |= {"m": 60 * 10**18, "h": 3600 * 10**18, "D": 86_400 * 10**18, "W": 604_800 * 10**18}

_REMEDIES = {
    "list": "use tuple(key)",
    "set": "use tuple(sorted(key))",
    "frozenset": "use tuple(sorted(key))",
    "dict": "use tuple(sorted(key.items()))",
    "bytearray": "use bytes(key)",
    "ndarray": "use tuple(key.tolist())",
    "timedelta64": "give it a unit of weeks or less",
}


def stable_hash(key: Any) -> int:
    """A hash of a key, from 0 to 2**63 - 1, that is the same in every process, machine and release.

    Equal keys, such as `1` and `1.0`, have equal hashes.
    """
    from hashlib import blake2b

    # A NumPy day equals both a date and NumPy's midnight, so all three must hash alike.
    return int.from_bytes(blake2b(form_of(key, dates_as_midnights=True), digest_size=8).digest()) >> 1


def form_of(key: Any, depth: int = 0, dates_as_midnights: bool = False) -> bytes:
    """`depth` counts the tuples around `key`."""
    kind = type(key)
    if kind is str or kind is bytes:
        form: bytes = STR_TAG + key.encode("utf-8", "surrogatepass") if kind is str else BYTES_TAG + key
        return form.replace(b"\x01", b"\x01\x02").replace(b"\x00", b"\x01\x01") + END if depth else form
    if kind is int or kind is bool or kind is float:
        return _number_form(key)
    if key is None:
        return NONE_TAG
    if kind is tuple or is_named_tuple_key(kind) or hasattr(kind, "stands_for_tuple"):
        if depth >= _DEEPEST_KEY:
            raise DataError(f"a key has tuples nested more than {_DEEPEST_KEY} deep")
        return b"".join([TUPLE_TAG, *[form_of(field, depth + 1, dates_as_midnights) for field in key], END])
    if kind is date and not dates_as_midnights:
        return _count_form(DATE_TAG, (key - _EPOCH.date()).days)
    if kind is date:
        return form_of(datetime.combine(key, time()))
    if kind is datetime:
        return _clock_form(key.replace(tzinfo=None), key.utcoffset(), NAIVE_TAG, AWARE_TAG)
    if kind is time:
        clock = datetime.combine(_EPOCH, key, None)
        return _clock_form(clock, key.utcoffset(), _NAIVE_TIME_TAG, _AWARE_TIME_TAG)
    if kind is timedelta:
        return _count_form(_DURATION_TAG, key // _MICROSECOND)
    if kind is _loaded("decimal", "Decimal"):
        return _decimal_form(key)
    if kind is _loaded("uuid", "UUID"):
        return _UUID_TAG + key.bytes  # type: ignore[no-any-return]
    if (fine := _fine_time_form(key)) is not None:
        return fine
    if (twin := _numpy_twin(key)) is not None:
        return form_of(twin, depth, dates_as_midnights)
    raise DataError(
        f"a key cannot {'hold' if depth else 'be'} a value of type {kind.__name__}: {_remedy(key)}. "
        "Keys are None, bool, int, float, Decimal, str, bytes, date, datetime, time, timedelta, UUID, "
        "and tuples of these"
    )


def is_named_tuple_key(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and not _own_comparison(kind, tuple)


def is_numpy_day(key: Any) -> bool:
    """Whether it is a `datetime64` in days, weeks, months or years."""
    return type(key) is _loaded("numpy", "datetime64") and type(key.item()) is date


def is_numpy_instant(key: Any) -> bool:
    """Whether it is a time that NumPy compares with days, though its form is that of a `datetime`."""
    kinds = _loaded("numpy", "datetime64"), _loaded("pandas", "Timestamp")
    return type(key) in kinds and form_of(key).startswith(NAIVE_TAG)


def _loaded(module: str, name: str) -> Any:
    """A name from a module, without importing it: until something else has, no key is of its types."""
    return getattr(sys.modules.get(module), name, None)


def _own_comparison(kind: type, base: type) -> str | None:
    """The first method by which a subclass could group or sort differently from its base."""
    names = ("__eq__", "__hash__", "__lt__", "__gt__", "__iter__")
    return next((name for name in names if getattr(kind, name, None) is not getattr(base, name, None)), None)


def _numpy_twin(key: Any) -> Any:
    """The plain value that equals a NumPy scalar, or None."""
    if not isinstance(key, _loaded("numpy", "generic") or ()):
        return None
    base = key.dtype.type
    plain = (key.dtype.kind in "biufSU" and base is not _loaded("numpy", "longdouble")) or is_numpy_day(key)
    return key.item() if plain and (type(key) is base or not _own_comparison(type(key), base)) else None


def _remedy(key: Any) -> str:
    kind = type(key)
    if hasattr(key, "__dataclass_fields__"):
        return "use dataclasses.astuple(key), or a named tuple"
    if hasattr(kind, "__members__"):
        return "use the enum's .value or .name"
    for base in (tuple, str, bytes, int, float):
        if isinstance(key, base) and kind.__module__ != "numpy":
            if method := _own_comparison(kind, base):
                return f"it has its own {method}, so use a plain {base.__name__} that compares as you want"
            return f"use {base.__name__}(key)"
    return _REMEDIES.get(kind.__name__, "use str(key), or a tuple of its parts")


def _count_form(tag: bytes, count: int) -> bytes:
    size = 16 if tag == _DURATION_TAG else 8  # the longest timedelta has more than 2**63 microseconds
    return tag + (count + (1 << 8 * size - 1)).to_bytes(size)


def _clock_form(clock: datetime, offset: timedelta | None, naive: bytes, aware: bytes) -> bytes:
    elapsed = clock - _EPOCH - (offset or timedelta())
    return _count_form(naive if offset is None else aware, elapsed // _MICROSECOND)


def _fine_time_form(key: Any) -> bytes | None:
    """For the times and durations of NumPy and pandas, which may have parts of a microsecond."""
    kind = type(key)
    if key is _loaded("pandas", "NaT"):
        return _NOT_A_TIME_TAG
    if kind is _loaded("pandas", "Timestamp"):
        tag, key = NAIVE_TAG if key.tzinfo is None else AWARE_TAG, key.to_datetime64()
    elif kind is _loaded("pandas", "Timedelta"):
        tag, key = _DURATION_TAG, key.to_timedelta64()
    elif kind is _loaded("numpy", "datetime64"):
        tag = NAIVE_TAG
    elif kind is _loaded("numpy", "timedelta64"):
        tag = _DURATION_TAG
    else:
        return None
    if key != key:
        return _NOT_A_TIME_TAG
    unit, multiple = _loaded("numpy", "datetime_data")(key.dtype)
    if unit not in _UNITS or (tag != _DURATION_TAG and unit in ("D", "W")):
        return None
    microseconds, rest = divmod(int(key.astype("i8")) * multiple * _UNITS[unit], _UNITS["us"])
    try:
        return _count_form(tag, microseconds) + (_FINER + rest.to_bytes(5) if rest else b"")
    except OverflowError:
        return None


def _number_form(number: int | float) -> bytes:
    try:
        nearest = float(number) + 0.0  # turns -0.0 into 0.0
    except OverflowError:
        nearest = sys.float_info.max if number > 0 else -sys.float_info.max
    bits = int.from_bytes(struct.pack(">d", nearest))
    sortable = _NAN if nearest != nearest else bits ^ (_NAN if bits & SIGN else SIGN)
    remainder = 0 if type(number) is float else int(number) - int(nearest)
    if abs(remainder) < NO_REMAINDER - 1:
        tail = (NO_REMAINDER + remainder).to_bytes(2)
    else:
        size = (abs(remainder).bit_length() + 7) // 8
        tail = b"\xff\xff" + size.to_bytes(4) + abs(remainder).to_bytes(size)
        if remainder < 0:
            tail = tail.translate(INVERTED)
    return NUMBER_TAG + sortable.to_bytes(8) + tail


def _decimal_form(number: Any) -> bytes:
    """No arithmetic is done on the Decimal, since that would round to the user's precision."""
    if not number.is_finite():
        return _number_form(math.nan if number.is_nan() else float(number))
    if number and number.adjusted() >= _MOST_WHOLE_DIGITS:
        raise DataError(
            f"a Decimal in a key can have at most {_MOST_WHOLE_DIGITS:,} digits before its point, "
            f"unlike {beginning(number)}"
        )
    if (whole := math.floor(number)) == number:
        return _number_form(whole)
    below = float(number)
    if (exactly := number.from_float(below)) == number:
        return _number_form(below)
    if exactly > number:
        below = math.nextafter(below, -math.inf)
    negative, digits, _ = number.as_tuple()
    size: bytes = (
        (number.adjusted() + SIGN).to_bytes(8) + bytes(digits).rstrip(b"\0").hex()[1::2].encode() + END
    )
    return _number_form(max(whole, below)) + _FINER + (size.translate(INVERTED) if negative else size)
