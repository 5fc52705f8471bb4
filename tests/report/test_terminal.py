"""Real jobs on a real pseudo-terminal, seen through a terminal emulator."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios

import pyte
import pytest

# One long task, which waits at record 3000 and at record 8000 until the test has seen what it wants.
JOB = """
import os, sys, time
import mapfold as mf

def mapper(line):
    number = int(line.split()[0])
    while number in (3000, 8000) and not os.path.exists(f"go{number}"):
        time.sleep(0.01)
        mf.increment("waits")
    if number == 3001:
        print("hello \\x1b[2J\\x1b]0;title\\x07")
    yield "hot" if number % 2 else line, 1

counts = mf.text("input", split=False).flat_map(mapper).reduce(lambda key, ones: [(key, len(ones))])
counts.write("counts", workers=1)
"""


class Terminal:
    def __init__(self, folder, code, columns=100):
        self.screen = pyte.Screen(columns, 100)
        self.received = b""
        self._stream = pyte.ByteStream(self.screen)
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 100, columns, 0, 0))
        os.write(slave, b"$ earlier output\n")
        self.process = subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=folder,
            env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"},
            stdout=subprocess.PIPE,
            stderr=slave,
        )
        os.close(slave)

    def lines(self):
        return [line.rstrip() for line in self.screen.display if line.strip()]

    def read(self):
        try:
            data = os.read(self._master, 1 << 16)
        except OSError:  # how Linux says that the other end is closed
            data = b""
        self.received += data
        self._stream.feed(data)
        return data

    def wait_for(self, pattern):
        while not (found := re.search(pattern, "\n".join(self.lines()))):
            assert self.read(), f"{pattern} never showed: {self.lines()}"
        return found

    def finish(self):
        while self.read():
            pass
        assert self.process.communicate()[0] == b""
        return self.lines()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "input").write_text("".join(f"{number} {'x' * 200}\n" for number in range(10_000)))
    with contextlib.ExitStack() as opened:
        yield lambda *args: opened.enter_context(contextlib.closing(Terminal(tmp_path, *args)))


def test_bars_move_inside_a_task_and_end_as_a_summary(terminal, tmp_path):
    screen = terminal(JOB)
    screen.wait_for(
        r"map +━+─+ +[23]\d%  0/1 tasks, \S+ records/s, .* left\nreduce ─+ +0%  0/\d+ tasks, waiting"
    )
    (tmp_path / "go3000").touch()
    screen.wait_for(r"map +━+─+ +[78]\d%  0/1 tasks")
    (tmp_path / "go8000").touch()
    earlier, printed, map_bar, reduce_bar, headline, records, *rest = screen.finish()
    assert earlier == "$ earlier output"
    assert printed == r"[map #0] hello \x1b[2J\x1b]0;title\x07"
    assert screen.screen.title == ""
    assert re.fullmatch(r"map +━+ 100%  1/1 tasks, \S+ records/s, took \S+ s", map_bar)
    assert re.match(r"reduce ━+ 100%", reduce_bar)
    assert " finished in " in headline
    assert "10,000 read, 5,001 written" in records
    assert "hot key 'hot' has 5,000 values, 50%" in "".join(rest)


def test_a_narrow_terminal_keeps_one_bar_for_each_phase_after_ctrl_c(terminal):
    screen = terminal(JOB, 30)
    while screen.received.count(b"reduce") < 3:
        assert screen.read()
    screen.process.send_signal(signal.SIGINT)
    lines = screen.finish()
    assert screen.process.returncode != 0
    assert not screen.screen.cursor.hidden
    assert [line.split()[0] for line in lines if "─" in line] == ["map", "reduce"]
    assert lines[0] == "$ earlier output"


def test_a_quick_job_from_python_shows_nothing(terminal):
    screen = terminal("import mapfold as mf; mf.items([1]).collect(workers=0)")
    assert screen.finish() == ["$ earlier output"]
    assert screen.process.returncode == 0
