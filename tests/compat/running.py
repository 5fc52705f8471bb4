"""Runs the two commands, and reads what they wrote."""

import bz2
import gzip
import os
import random
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"
MAPFOLD = (sys.executable, "-m", "mapfold")
_DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".deflate": zlib.decompress}


def run(words, folder, status=0, **options):
    environment = os.environ | {"LC_ALL": "C", "MRJOB_CONF": os.devnull} | options.pop("env", {})
    options.setdefault("input", b"")
    done = subprocess.run(list(map(str, words)), cwd=folder, env=environment, capture_output=True, **options)
    done.stderr = done.stderr.decode(errors="replace")
    assert done.returncode == status, done.stderr[-3000:]
    return done


def parts(folder):
    return {
        path.name: _DECOMPRESS.get(path.suffix, bytes)(path.read_bytes())
        for path in sorted(folder.glob("part-*"))
    }


def put(folder, files):
    """Text loses its indentation. Bytes are written as they are."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).lstrip().encode()
        )


def prose(seed, lines):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcdeé語Z", k=rng.randint(1, 5))) for _ in range(300)] + [
        '"hi"',
        "a\\b",
        "😀",
    ]
    return "".join(" ".join(rng.choices(words, k=rng.randint(0, 9))) + "\n" for _ in range(lines)).encode()
