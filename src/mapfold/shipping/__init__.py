"""Copying the user's functions, classes and values to workers.

`ship` takes a snapshot in the driver. Code from the user's own files travels by value, with just the
globals that it reaches, and each shipment gets namespaces of its own. Libraries travel by name. A class
has one token for the life of the driver, so that it is one class in a worker whichever shipments carry it,
and so that its instances can name it in a few bytes.
"""

from collections.abc import Iterable

from mapfold.shipping.cargo import begin_job, load, per_worker
from mapfold.shipping.shipment import Shipped
from mapfold.shipping.values import dump_value

__all__ = ["Shipped", "begin_job", "classes_of", "dump_value", "load", "per_worker", "ship"]


def ship(obj: object, what: str) -> Shipped:
    """Copy `obj` and all that it refers to, as they are now. `what` names it in messages: "the mapper"."""
    from mapfold.shipping.snapshot import take  # workers seldom need it

    return take(obj, what)


def classes_of(shipments: Iterable[Shipped]) -> Shipped | None:
    """A shipment that only defines the classes which these carry."""
    from mapfold.shipping.snapshot import take_classes

    return take_classes(shipments)
