"""Arrow columns as Python values, with no nanosecond lost. What Python cannot hold raises ValueError."""

from typing import Any


def values_of(column: Any) -> Any:
    """For nanoseconds Arrow gives pandas's types, even for whole microseconds."""
    import pyarrow as pa

    kind = column.type
    if "time64[ns]" in str(kind):
        _check_times_of_day(column.combine_chunks())
    if getattr(kind, "unit", None) != "ns" or pa.types.is_time(kind):
        return column.to_pylist()
    coarse = pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else pa.duration("us")
    try:
        return column.cast(coarse).to_pylist()
    except pa.ArrowInvalid:
        return with_nanoseconds(column.cast(coarse, safe=False), column)


def _check_times_of_day(array: Any) -> None:
    """Arrow would cut them to microseconds."""
    import pyarrow as pa

    if pa.types.is_time64(array.type):
        array.cast(pa.time64("us"))
    elif array.type.num_fields:
        for child in array.flatten() if pa.types.is_struct(array.type) else [array.values]:
            _check_times_of_day(child)


def with_nanoseconds(coarse: Any, fine: Any) -> Any:
    """The values of `coarse`, but those of `fine` where it has digits that microseconds lack.

    Outside the years 1677 to 2262, `fine` has wrapped round. So does `coarse`, once it is multiplied.
    """
    widened = coarse.cast(fine.type, safe=False)
    if widened.equals(fine):
        return coarse.to_pylist()
    values = coarse.to_pylist()
    finer = [index for index, (a, b) in enumerate(zip(widened, fine, strict=True)) if not a.equals(b)]
    coarse.take(finer).cast(fine.type)  # raises if one of them has wrapped
    for index, value in zip(finer, fine.take(finer).to_pylist(), strict=True):
        values[index] = value
    return values
