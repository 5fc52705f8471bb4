"""MapReduce for Python: plain functions on every core, or on a Ray cluster.

counts = mf.text("books/*.txt").flat_map(mapper).reduce(reducer)
counts.write("counts")
"""

from mapfold.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mapfold.dataset import Dataset, Fold, union
    from mapfold.driver.result import Result
    from mapfold.errors import JobFailed, MapfoldError
    from mapfold.formats.base import Sink, Source
    from mapfold.shipping import per_worker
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
    "increment",
    "items",
    "jsonl",
    "parquet",
    "per_worker",
    "read",
    "text",
    "union",
]

_HOMES = {
    "dataset": "Dataset Fold union",
    "driver.result": "Result",
    "errors": "JobFailed MapfoldError",
    "formats.base": "Sink Source",
    "shipping": "per_worker",
    "sources": "binary csv files items jsonl parquet read text",
    "tasks.activity": "context increment",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Names load when first used, so that a worker never imports the driver, nor the driver NumPy."""
        for home, names in _HOMES.items():
            if name in names.split():
                if home == "sources":  # a job is coming: its first worker loads while this process does
                    __import__("mapfold.backends.launcher", fromlist=["prestart"]).prestart()
                globals()[name] = value = getattr(__import__(f"mapfold.{home}", fromlist=[name]), name)
                return value
        raise AttributeError(f"module 'mapfold' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
