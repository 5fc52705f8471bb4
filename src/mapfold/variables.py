"""The environment variables that this process inherited, and ones that hold only for a while."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress


def _inherited() -> dict[str, str]:
    """Linux records them, unless `setproctitle` has written over that. With no record, all count."""
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        entries = os.fsdecode(file.read()).removesuffix("\0").split("\0")
        pairs = [entry.partition("=") for entry in entries]
        if all(name.strip() and equals for name, equals, _ in pairs):
            return {name: value for name, _, value in reversed(pairs)}
    return dict(os.environ)


INHERITED = _inherited()


@contextmanager
def variables_set(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
