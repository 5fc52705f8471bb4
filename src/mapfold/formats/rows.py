"""Rows of values into dicts, and NumPy values into plain ones."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from mapfold.errors import UsageError

_WIDEST_DISPLAY = 15  # Python builds a wider dict display in several steps, and it gains nothing

DictMaker = Callable[[Iterable[Sequence[Any]]], list[dict[str, Any]]]


def plain_numpy(value: Any) -> Any:
    """A NumPy scalar or array in Python's own types."""
    # Times finer than Python's would come out as bare integers.
    if value.dtype.kind in "mM" and value.dtype.str.endswith(("ns]", "ps]", "fs]", "as]")):
        rounded = value.astype(f"{value.dtype.kind}8[us]")
        if ((rounded != value) & (value == value)).any():  # NaT equals nothing
            raise ValueError("it has parts of a microsecond")
        value = rounded
    return value.tolist()


def column_names(option: str, names: object) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, list | tuple) and 0 < len(names) == len({n for n in names if isinstance(n, str)}):
        return tuple(names)
    raise UsageError(f"{option} must be a list of column names, each different, not {names!r:.80}")


@lru_cache(16)
def dict_maker(names: tuple[str, ...]) -> DictMaker:
    """A function from rows to dicts. It raises ValueError for a row of another width."""
    if not 0 < len(names) <= _WIDEST_DISPLAY:
        return lambda rows: [dict(zip(names, row, strict=True)) for row in rows]
    # A dict display is about three times as fast as `dict(zip(...))`. The code holds no text of the user's.
    keys = {f"k{index}": name for index, name in enumerate(names)}
    pairs = "".join(f"{key}: v{key}, " for key in keys)
    values = "".join(f"v{key}, " for key in keys)
    maker: DictMaker = eval(f"lambda rows: [{{{pairs}}} for {values} in rows]", keys)
    return maker
