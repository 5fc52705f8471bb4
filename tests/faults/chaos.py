"""Runs real jobs while workers, files and the driver are destroyed at random, then resumes them.

Each must give the fault-free output and counters. A seed fixes the job and the faults, though not their
exact moments. From the repository's root:  PYTHONPATH=tests python -m faults.chaos 200 [FIRST_SEED]
"""

import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from faults import chaos_job
from faults.props import (
    MAPFOLD,
    command,
    entries,
    exact,
    is_running,
    job_folders,
    lines,
    parts,
    started,
    wait_for,
)

import mapfold as mf
from mapfold.report.tally import Tally

BAD_LINES = 3
UNEVEN_PARTS = ("map only", "sort", "three steps")  # only their parts together are promised


def write_input(folder):
    rng = random.Random(0)
    rows = [" ".join(f"w{rng.randrange(1, 300)}" for _ in range(6)) for _ in range(600)]
    for row in rng.sample(range(len(rows)), BAD_LINES):
        rows[row] = f"w0 w0 {rows[row]}"
    (path := folder / "in.txt").write_text("\n".join(rows))
    return path


def skip_limit(shape):
    return BAD_LINES if shape == "skipping" else 0


def outcome(shape, out):
    job, *log = entries(out)
    tally = Tally(job)
    for entry in log:
        tally.add(0, entry)
    counters = {step: exact(+counts) for step, counts in tally.counters.items()}
    return lines(out) if shape in UNEVEN_PARTS else parts(out), counters


@cache
def fault_free(shape):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = chaos_job.job(mf.text(write_input(folder)), shape)
        job.write(folder / "out", workers=0, skip_bad_records=skip_limit(shape))
        return outcome(shape, folder / "out")


class Chaos:
    def __init__(self, seed, folder):
        self.rng = rng = random.Random(seed)
        self.out, self.scratch = folder / "out", folder / "scratch"
        self.shape = list(chaos_job.SHAPES)[seed % len(chaos_job.SHAPES)]
        self.faults = rng.choices(
            [self.kill_worker, self.kill_driver, self.damage_run], [3, 2, 1], k=rng.randint(2, 5)
        )
        self.struck = Counter()
        self.command = [*MAPFOLD, "run", chaos_job.__file__, write_input(folder), "-o", self.out, "-q"]
        self.command += ["--param", f"shape={self.shape}", "--scratch", self.scratch, "--attempts", 9]
        self.command += ["--skip-bad-records", skip_limit(self.shape)]

    def run(self):
        more = ["--split-size", self.rng.choice([1500, 3000])]
        while not self.out.exists():
            more += [
                "--workers",
                self.rng.randint(1, 3),
                *self.rng.choice([[], ["--memory", "4MB"], ["--speculate"]]),
            ]
            with started(*self.command, *more) as driver:
                killed = self.torment(driver)
                said = driver.communicate(timeout=120)[1]
            assert killed or driver.returncode == 0, said
            if self.rng.random() < 0.3:
                self.damage(self.out.parent.glob(".out*/parts/*"), "kept parts damaged")
            more = ["--resume"]
        assert outcome(self.shape, self.out) == fault_free(self.shape)
        if killed:  # between its commit and its tidying
            command("clean", self.out, "--scratch", self.scratch, check=True)
        assert not [*job_folders(self.scratch), *self.out.parent.glob(".out*")]
        return self.struck

    def torment(self, driver):
        """Strike each time the log has grown by a few lines. Says whether the driver itself was hit."""
        while self.faults and driver.poll() is None:
            for _ in range(self.rng.randint(1, 4)):
                length = self.log_length()
                wait_for(lambda: self.log_length() != length or driver.poll() is not None, 120)  # noqa: B023
            time.sleep(self.rng.uniform(0, 0.01))
            with suppress(psutil.NoSuchProcess):
                if driver.poll() is None and self.faults.pop()(psutil.Process(driver.pid)):
                    return True
        return False

    def log_length(self):
        with suppress(OSError):
            return sum(log.stat().st_size for log in self.scratch.glob("*/*/events.jsonl"))

    def kill_worker(self, driver):
        if family := driver.children(recursive=True):
            self.rng.choice(family).kill()
            self.struck["workers killed"] += 1

    def kill_driver(self, driver):
        family = driver.children(recursive=True)
        driver.send_signal(self.rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM]))
        self.struck["drivers killed"] += 1
        wait_for(lambda: not any(map(is_running, [driver, *family])), 3)
        return True

    def damage_run(self, driver):
        with suppress(OSError):
            self.damage(self.scratch.glob("*/*/*.run"), "run files damaged")

    def damage(self, paths, name):
        if not (paths := sorted(paths)):
            return
        path = self.rng.choice(paths)
        if self.rng.random() < 0.5:
            path.unlink()
        else:
            with open(path, "r+b") as file:
                file.seek(self.rng.randrange(path.stat().st_size or 1))
                file.write(b"\xaa")
        self.struck[name] += 1


def main(runs, first=0):
    struck, failed = Counter(), 0
    for seed in range(first, first + runs):
        with tempfile.TemporaryDirectory() as folder:
            try:
                struck += Chaos(seed, Path(os.path.realpath(folder))).run()
            except AssertionError:
                failed += 1
                print(f"seed {seed} failed\n{traceback.format_exc()}", flush=True)
    print(
        f"{runs - failed} of {runs} runs were right, with",
        ", ".join(f"{n} {what}" for what, n in struck.items()),
    )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
