"""The hardware and the versions that a report's figures belong to."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.jobs.case import CORES
from benchmarks.programs import HADOOP_JARS

_LIST_VERSIONS = """
import sys, importlib.metadata as metadata
for name in sys.argv[1:]:
    for found in list(metadata.distributions(name=name))[:1]:
        print(name, found.version)
"""


def _versions(python: str, *packages: str) -> list[str]:
    return subprocess.check_output([python, "-c", _LIST_VERSIONS, *packages], text=True).splitlines()


def describe(peer_python: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = [
        f"Python {platform.python_version()}",
        *_versions(sys.executable, "mapfold", "numpy", "pyarrow"),
        *_versions(peer_python, "pyspark", "dask", "duckdb"),
        *(f"Hadoop {jar.stem.split('-')[-1]}" for jar in HADOOP_JARS.glob("hadoop-common-*.jar")),
    ]
    if shutil.which("java"):
        versions.append(" ".join(subprocess.check_output(["java", "--version"], text=True).split()[:2]))
    hardware = f"{CORES} cores of {model[1] if model else platform.machine()}, {memory:.0f} GB"
    return f"{hardware}, {platform.system()}. {', '.join(versions)}."
