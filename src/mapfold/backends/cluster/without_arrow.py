"""Sets up Ray's serializer without its special cases for Arrow, whose objects mapfold never gives to Ray.

Ray would import pyarrow and NumPy for them: a tenth of a second in the driver, and again in each agent.
"""

import sys
from threading import get_ident

import ray


class _HideArrow:
    def __init__(self) -> None:
        self._thread = get_ident()

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pyarrow" and get_ident() == self._thread:
            raise ModuleNotFoundError(name=name)


def prepare_serializer() -> None:
    """A program that has imported pyarrow keeps the special cases."""
    sys.meta_path.insert(0, hider := _HideArrow())
    try:
        ray.put(None)
    finally:
        sys.meta_path.remove(hider)
