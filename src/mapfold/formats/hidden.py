"""The names in and around an output, and which names the listing of an input folder passes over."""

import posixpath
import re
import zlib
from collections.abc import Sequence

from mapfold.errors import UsageError

SUCCESS = "_SUCCESS"
PART = re.compile(r"(?P<prefix>part-([mr]-)?)(?P<number>[0-9]{5,})(?P<suffix>[^/]*)")
STAGING = re.compile(r"\.[^/]*\.[0-9a-f]{8}\.mapfold")
COMMIT_PLAN = "commit.json"  # in a staging folder, for as long as a commit is under way
SWAPPED = ("old", "new")  # both are in a staging folder between the two renames that replace an output

# What Hadoop, Spark, Parquet, mapfold 0.2.0, desktops, editors and version control leave among data.
_BOOKKEEPING = (
    r"_SUCCESS|_logs|_(common_)?metadata|_spark_metadata|_(started|committed)_.*|.*\.crc|_\$folder\$|\.mapfold"
    r"|\.DS_Store|\._.*|__MACOSX|\.Trash.*|\.directory|\.nfs[0-9a-f]+|\..*\.sw[op]|\.~lock\..*#"
    r"|\.ipynb_checkpoints|__pycache__|\.git(ignore|keep|attributes)?|\.keep|\.hg|\.svn"
)
_UNFINISHED = rf"_temporary|\.(hive|spark)-staging.*|{STAGING.pattern}"
_MOST_NAMED = 5


def staging_folder(output: str) -> str:
    """The hidden folder beside an output, where its parts wait."""
    parent, name = posixpath.split(output)
    return posixpath.join(
        parent, f".{name[:40]}.{zlib.crc32(name.encode(errors='surrogateescape')):08x}.mapfold"
    )


def is_hidden(name: str) -> bool:
    """As in Spark, `_year=2023` is a partition of the data."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def half_committed(staging: str) -> UsageError:
    return UsageError(
        f"an output among the inputs is only half committed, as {staging} shows: wait for its job, "
        "or if that has died, run `mapfold clean` on the output"
    )


def _listed(paths: Sequence[str]) -> str:
    more = len(paths) - _MOST_NAMED
    return ", ".join(sorted(paths)[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def note_on(pattern: str, passed_over: Sequence[str], found_any: bool) -> str | None:
    """What to tell the user of the hidden names under one input. If they are all its data, it is an error."""
    data = [path for path in set(passed_over) if not re.fullmatch(_BOOKKEEPING, posixpath.basename(path))]
    why = "in a folder, a name that starts with _ or . is read only if a path or a glob names it"
    if data and not found_any:
        raise UsageError(f"all that the input {pattern} holds is passed over ({_listed(data)}): {why}")
    users = [path for path in data if not re.fullmatch(_UNFINISHED, posixpath.basename(path))]
    return f"Passed over {_listed(users)}: {why}." if users else None
