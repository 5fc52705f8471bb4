"""A job that mostly waits, on four workers of which one is ten times slower: on|off PAUSE OUT INPUT."""

import os
import sys
import time

import mapfold as mf


def main(backups, pause, out, folder):
    def slowness():
        try:
            os.mkdir(f"{out}-slow")  # the first worker to get here is the slow one
        except FileExistsError:
            return 1
        return 10

    slowdown = mf.per_worker(slowness)

    def fetch(line):
        time.sleep(float(pause) * slowdown())
        return line

    mf.text(folder, split=False).map(fetch).write(out, workers=4, speculate=backups == "on")


if __name__ == "__main__":
    main(*sys.argv[1:])
