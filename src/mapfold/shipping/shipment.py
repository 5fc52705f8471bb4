"""Snapshots of user code, and requests for more of it, as plain data."""

from typing import Any

from msgspec import Struct, structs


class ModuleCode(Struct, frozen=True):
    """One of the user's modules that workers import, rather than get a copy of."""

    name: str
    path: str | None  # None for a namespace package
    search: tuple[str, ...] | None  # a package's folders
    code: bytes


class ModuleOutline(Struct, frozen=True):
    """Enough of one of the driver's modules to make an empty copy of it."""

    name: str
    package: str | None
    path: str | None
    search: tuple[str, ...] | None
    doc: str | None
    imported: bool  # it is no script
    variables: tuple[str, ...] = ()  # the names that the driver can be asked for
    listed_as: tuple[str, ...] = ()  # its names in `sys.modules`


class Payload(Struct, frozen=True):
    pickled: bytes
    asides: tuple[Any, ...] = ()  # what the pickle refers to but a fingerprint leaves out
    modules: tuple[ModuleCode, ...] = ()
    texts: tuple[tuple[str, str], ...] = ()  # the path and source of each file that its code is from


class Original(Struct, frozen=True):
    """What the driver keeps of a shipment."""

    value: Any
    payload: Payload
    objects: tuple[Any, ...]  # those that the payload names by token, which must outlive it
    has_data: bool  # it holds objects that another shipment might hold too
    of_records: tuple[type, ...]  # the classes of its input that it uses, and carries for that reason


class Shipped(Struct, frozen=True):
    """A copy of one object. Until `sealed`, only its description leaves the driver."""

    id: str  # unique to the contents
    name: str
    fingerprint: str  # the same in another run if the object would behave the same
    libraries: tuple[str, ...] = ()  # the installed packages that loading it imports
    mentions: frozenset[str] = frozenset()  # those of `bytecode.NOTABLE` that its code uses
    data_files: tuple[str, ...] = ()  # paths in its code or variables that a library may open without Python
    parts: tuple[str | None, ...] = ()  # of a bundle: the shipment that each of its values stands for
    payload: Payload | None = None
    original: Original | None = None

    def sealed(self) -> "Shipped":
        assert self.original
        return structs.replace(self, payload=self.original.payload)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shipped, structs.astuple(self)[:-1]


class Lookup(Struct, frozen=True):
    """A worker asks the driver for a module's variable, or with no module for the class of a token."""

    module: str | None
    name: str
