"""The output appears whole or not at all: parts are staged beside it, and published together."""

import os
from collections.abc import Sequence

from mapfold.driver.commit.destination import Destination
from mapfold.driver.commit.local import LocalFolder
from mapfold.errors import UsageError
from mapfold.formats.paths import PathLike, is_url, pin, shown, url_parts

__all__ = ["Destination", "canonical", "clean", "open_output"]


def canonical(path: PathLike) -> str:
    """One spelling for a path or URL."""
    pinned = pin(path, "the output")
    if not is_url(pinned):
        return os.path.realpath(pinned)
    if shown(pinned) != pinned:
        raise UsageError(
            f"cannot write to {shown(pinned)}: the URL of an output cannot be signed or have a query"
        )
    scheme, server, names = url_parts(pinned)
    return "/".join([f"{scheme}://{server}", *names])


def _destination(path: PathLike) -> Destination:
    output = canonical(path)
    if is_url(output):
        from mapfold.driver.commit.remote import remote_folder

        return remote_folder(output)
    return LocalFolder(output)


def open_output(path: PathLike, *, overwrite: bool, inputs: Sequence[str], resume: bool) -> Destination:
    """Claim an output for one job, or refuse it before any work is done."""
    destination = _destination(path)
    destination.open(overwrite=overwrite, inputs=inputs, resume=resume)
    return destination


def clean(path: PathLike) -> int:
    """Remove the parts that a failed job kept beside this output. Returns how many bytes they held."""
    return _destination(path).clean()
