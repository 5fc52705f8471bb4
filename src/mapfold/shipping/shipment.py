"""A snapshot of user code, as plain data."""

from msgspec import Struct


class ModuleCode(Struct, frozen=True):
    """One of the user's modules that workers import, rather than get a copy of."""

    name: str
    path: str | None  # None for a namespace package
    search: tuple[str, ...] | None  # a package's folders
    code: bytes
    constants: bytes  # its plain variables as they are in the driver, pickled


class Shipped(Struct, frozen=True):
    id: str  # unique to the contents
    name: str
    payload: bytes
    fingerprint: str  # the same in another run if the object would behave the same
    asides: tuple[bytes | str | None, ...] = ()  # what the payload refers to but the fingerprint leaves out
    tokens: tuple[str, ...] = ()  # of the classes and sentinels that it defines
    modules: tuple[ModuleCode, ...] = ()
    texts: tuple[tuple[str, str], ...] = ()  # the path and source of each file that its code is from
    libraries: tuple[str, ...] = ()  # the installed packages that loading it imports
