"""MapReduce for Python: plain functions on every core, or on a Ray cluster.

counts = mf.text("books/*.txt").flat_map(mapper).reduce(reducer)
counts.write("counts")
"""

from mapfold import variables  # noqa: F401 (it notes the environment before the program changes it)
from mapfold.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mapfold.dataset import Dataset, Fold, union
    from mapfold.driver.result import Result
    from mapfold.errors import JobFailed, MapfoldError
    from mapfold.formats.base import Sink, Source
    from mapfold.shipping import import_in_workers, per_worker
    from mapfold.shuffle.keyform import stable_hash
    from mapfold.sources import binary, csv, files, items, jsonl, parquet, read, text
    from mapfold.tasks.activity import context, increment

__all__ = [
    "Dataset",
    "Fold",
    "JobFailed",
    "MapfoldError",
    "Result",
    "Sink",
    "Source",
    "__version__",
    "binary",
    "context",
    "csv",
    "files",
    "import_in_workers",
    "increment",
    "items",
    "jsonl",
    "parquet",
    "per_worker",
    "read",
    "stable_hash",
    "text",
    "union",
]

_HOMES = {
    "dataset": "Dataset Fold union",
    "driver.result": "Result",
    "errors": "JobFailed MapfoldError",
    "formats.base": "Sink Source",
    "shipping": "import_in_workers per_worker",
    "shuffle.keyform": "stable_hash",
    "sources": "binary csv files items jsonl parquet read text",
    "tasks.activity": "context increment",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Names load when first used, so that a worker never imports the driver, nor the driver NumPy."""
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = value = getattr(__import__(f"mapfold.{home}", fromlist=[name]), name)
                return value
        raise AttributeError(f"module 'mapfold' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
