"""`memory` holds, on every route through a shuffle, when records suddenly grow a thousandfold."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

MB = 1 << 20
BUDGET = 144 * MB  # the least that can be kept; each job moves more than this
QUICK = ["sort_values", "ordered keys", "wide accumulators", "values that expand"]
OTHERS = [
    *("many keys", "one key", "one value under many keys", "combiner", "wide results", "wide reducer output"),
    *("keys", "partitioned keys", "tuple keys", "stream", "materialize", "text output", "own sink"),
    *("groups that expand", "sorted values that expand", "stored records that expand", "short keys alike"),
]
CASES = [
    pytest.param(route, seed, marks=[] if route in QUICK and seed == 0 else pytest.mark.services)
    for route in QUICK + OTHERS
    for seed in range(1 if "expand" in route or "short" in route else 3)
]


def private_memory(job):
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [job, *job.children(recursive=True)]:
            info = process.memory_info()
            total += info.rss - info.shared
    return total


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells private from mapped memory")
@pytest.mark.parametrize(("route", "seed"), CASES)
def test_the_job_stays_within_its_budget(tmp_path, route, seed):
    script = Path(__file__).with_name("memory_job.py")
    command = [sys.executable, script, route, f"{route} {seed}", f"{BUDGET // MB}MB", tmp_path]
    peak = 0
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        while job.poll() is None:
            peak = max(peak, private_memory(job))
            if peak > 3 * BUDGET:
                job.kill()
            time.sleep(0.01)
        assert 20 < peak // MB <= BUDGET // MB
        assert job.stdout.read() == "True\n"
