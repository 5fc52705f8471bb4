"""Puts an output on disk, the same way for every engine. The peers' Python imports this too."""

import os
from pathlib import Path


def sync_output(out: str | Path) -> None:
    """Sync the part files, the folder that names them, and the folder that names that."""
    folder = Path(out)
    if not folder.exists():  # a program that only times something
        return
    for path in [*sorted(folder.glob("[!._]*")), folder, folder.parent]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
