"""Joins the snapshots of a job's steps, so that they share in a worker what they share in the driver."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from mapfold.errors import UsageError
from mapfold.shipping import bytecode
from mapfold.shipping.shipment import Original, Shipped
from mapfold.shipping.snapshot import ship


class Bundle(NamedTuple):
    shipments: tuple[Shipped, ...] = ()  # what workers load, in this order
    fingerprint: str = ""  # of what they have besides the steps' own snapshots


def classes_in(shipments: Iterable[Shipped]) -> tuple[type, ...]:
    """The user's classes that these carry, of which records may be instances."""
    objects = (obj for shipped in shipments if shipped.original for obj in shipped.original.objects)
    return tuple({id(obj): obj for obj in objects if isinstance(obj, type)}.values())


def bundle(shipments: Sequence[Shipped]) -> Bundle:
    """Copies the steps again as one. One that has changed since its declaration keeps its snapshot too."""
    separate = Bundle(tuple(shipped.sealed() for shipped in shipments))
    users = [shipped for shipped in shipments if _original(shipped).objects or _original(shipped).has_data]
    has_data = sum(_original(shipped).has_data for shipped in users) > 1
    if len(users) < 2 or not (has_data or classes_in(users)):
        return separate
    changed = [shipped for shipped in users if not _is_unchanged(shipped)]
    if not (has_data or classes_in(changed)):
        return separate
    try:
        together = ship([_original(shipped).value for shipped in users], "the job")
        # Records carry their methods to later steps, which must not find an earlier step's variables in them.
        fingerprint = ship(classes_in(changed), "the job").fingerprint if changed else ""
    except UsageError:  # the program has since put something there that cannot be copied
        return separate
    # `versions` must know just which variables these use.
    apart = {shipped.id for shipped in changed}
    if changed:
        apart |= {
            shipped.id
            for shipped in users
            if shipped.mentions & bytecode.THREADS or not callable(_original(shipped).value)
        }
    parts = tuple(None if shipped.id in apart else shipped.id for shipped in users)
    others = [shipped for shipped in separate.shipments if shipped.id not in parts]
    return Bundle(
        (structs.replace(together.sealed(), name="the job's code", parts=parts), *others), fingerprint
    )


def _original(shipped: Shipped) -> Original:
    assert shipped.original
    return shipped.original


def _is_unchanged(shipped: Shipped) -> bool:
    with suppress(UsageError):
        return ship(_original(shipped).value, shipped.name, _original(shipped).of_records).id == shipped.id
    return False
