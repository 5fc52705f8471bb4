"""Copying the user's functions, classes and values to workers.

Each object is copied as the driver has it, or refused by name. `ship` takes a snapshot when a step is
declared: code from the user's own files by value, with the variables that it reaches, and libraries by name.
`bundle` joins a job's snapshots. A worker loads them into one `Registry`, which holds one copy of each
module, class and function, and asks the driver for anything that the code finds by a computed name.
"""

from mapfold.shipping.bundles import bundle, classes_in
from mapfold.shipping.origins import import_in_workers
from mapfold.shipping.per_worker import per_worker
from mapfold.shipping.registry import load
from mapfold.shipping.shipment import Shipped
from mapfold.shipping.snapshot import ship, ship_records
from mapfold.shipping.values import dump_value

__all__ = [
    "Shipped",
    "bundle",
    "classes_in",
    "dump_value",
    "import_in_workers",
    "load",
    "per_worker",
    "ship",
    "ship_records",
]
