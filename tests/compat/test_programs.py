"""A program that cannot start is refused before any task runs, and one that can is not."""

import io
import shlex
import tarfile
import zipfile

import pytest
from compat.running import MAPFOLD, parts, put, run


@pytest.fixture
def folder(tmp_path):
    scripts = {
        "good": b"#!/usr/bin/env sh\ncat\n",
        "crlf": b"#!/bin/sh\r\ncat\r\n",
        "env-crlf": b"#!/usr/bin/env sh\r\ncat\r\n",
        "no-shell": b"#!/no/such/shell\n",
        "env-no-shell": b"#!/usr/bin/env no-such-shell\n",
    }
    put(tmp_path, scripts | {"in.txt": "a\n", "plain": "cat", "lib/tool": "cat", "c.awk": "{print}"})
    for name in scripts:
        (tmp_path / name).chmod(0o755)
    with tarfile.open(tmp_path / "env.tgz", "w:gz") as archive:
        script, link = tarfile.TarInfo("./bin/tool"), tarfile.TarInfo("./linked")
        script.size, link.type, link.linkname = 3, tarfile.SYMTYPE, "bin"
        archive.addfile(script, io.BytesIO(b"cat"))
        archive.addfile(link)
    with zipfile.ZipFile(tmp_path / "env.zip", "w") as archive:
        archive.writestr("bin/tool", "cat")
    return tmp_path


def streaming(folder, line, status):
    mapper = f"sh -c 'touch {folder}/mapped; cat'"
    words = ["-input", "in.txt", "-output", "out", *shlex.split(line), "-mapper", mapper, "--workers", "0"]
    return run([*MAPFOLD, "streaming", *words], folder, status=status).stderr


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("-reducer missing", "the reducer `missing` cannot start: missing is neither on PATH"),
        ("-combiner ./missing", "the combiner `./missing` cannot start"),
        ("-mapper missing", "the mapper `missing` cannot start"),
        ("-reducer plain", "it is not executable"),
        ("-reducer lib", "lib is neither on PATH"),
        ("-reducer crlf", "ends in CRLF"),
        ("-files env-crlf -reducer env-crlf", "ends in CRLF"),
        ("-reducer no-shell", "the interpreter on its #! line does not exist"),
        ("-files env-no-shell -reducer ./env-no-shell", "the interpreter on its #! line does not exist"),
        ("-files plain -reducer good", "must be among the shipped files"),
        ("-files lib/tool -reducer lib/tool", "known by its base name"),
        ("-reducer 'python3 -u missing.py'", "missing.py is not in the task's folder"),
        ("-files good -reducer 'awk -f c.awk'", "c.awk is not in the task's folder"),
        ("-archives env.tgz#e -reducer e/bin/missing", "e/bin/missing is neither on PATH"),
        ("-archives env.zip#e -reducer 'sh e/missing'", "e/missing is not in the task's folder"),
        ("-cmdenv PATH=/nowhere -mapper /bin/cat -reducer cat", "cat is neither on PATH"),
    ],
)
def test_it_is_refused_before_the_maps(folder, line, reason):
    assert reason in streaming(folder, line, status=2)
    assert not (folder / "mapped").exists()


@pytest.mark.parametrize(
    "line",
    [
        "-reducer good",
        "-reducer 'sh plain'",
        "-reducer 'sh -c cat'",
        "-reducer 'awk -f c.awk'",
        "-files plain#other -reducer ./other",
        "-file lib/tool -reducer lib/tool",
        "-files lib -reducer lib/tool",
        "-archives env.tgz#e -reducer e/bin/tool",
        "-archives env.tgz -reducer 'sh env.tgz/linked/tool'",
        "-archives env.zip#e -reducer e/bin/tool",
        "-reducer missing -numReduceTasks 0",
    ],
)
def test_it_runs(folder, line):
    streaming(folder, line, status=0)
    assert parts(folder / "out") == {"part-00000": b"a\t\n"}


def test_what_only_a_task_can_find_out_is_still_explained(folder):
    with zipfile.ZipFile(folder / "crlf.zip", "w") as archive:
        archive.write(folder / "crlf", "direct")
        archive.write(folder / "env-crlf", "by-env")
    for name in ("direct", "by-env"):
        assert "ends in CRLF" in streaming(folder, f"-archives crlf.zip#z -reducer z/{name}", status=1)
