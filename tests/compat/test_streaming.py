"""`mapfold streaming` as a user meets it. tests/compat/test_against_hadoop.py checks its bytes at length."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest
from compat.running import MAPFOLD, parts, prose, put, run

from mapfold.compat.lines import HadoopLines, LineBlocks
from mapfold.compat.streaming.arguments import parse
from mapfold.compat.streaming.job import StreamingJob
from mapfold.errors import JobFailed, UsageError

WORDS = "-mapper \"tr -s ' ' '\\n'\""


@pytest.fixture
def streaming(tmp_path, monkeypatch):
    """Runs a command line in this process, and gives the parts and the counters."""
    monkeypatch.chdir(tmp_path)
    put(tmp_path, {"in.txt": b"b\na\n"})

    def go(line, **settings):
        job = StreamingJob(parse(shlex.split(f"{line} -input in.txt -output out")), {"workers": 0} | settings)
        counters = job.run(overwrite=True).counters
        return parts(tmp_path / "out"), counters

    return go


def test_word_count_with_shipped_files_on_each_backend(tmp_path, settings):
    files = {
        "in/a.txt": prose(1, 300),
        "lib/words.sh": "#!/bin/sh\ntr -s ' ' '\\n' | grep -v -x -f stop\necho reporter:counter:g,maps,1 >&2",
        "lib/stop.txt": b"\nZ\n",
    }
    put(tmp_path, files)
    flags = [f"--{name}={value}" for name, value in settings.items()]
    line = "-files lib/words.sh,lib/stop.txt#stop -input in -output out -mapper words.sh -reducer 'uniq -c'"
    done = run([*MAPFOLD, "streaming", *shlex.split(line), "-numReduceTasks", "2", *flags], tmp_path)
    found = parts(tmp_path / "out")
    assert list(found) == ["part-00000", "part-00001"]
    counts = {word: int(count) for count, word in map(bytes.split, b"".join(found.values()).splitlines())}
    assert counts == Counter(word for word in files["in/a.txt"].split() if word != b"Z")
    assert "maps=1" in done.stderr
    assert not os.access(tmp_path / "lib/words.sh", os.X_OK)


@pytest.mark.parametrize("steps", ["-reducer 'uniq -c'", "-combiner cat", "-combiner uniq -reducer uniq"])
def test_the_answer_and_the_counters_do_not_depend_on_memory_or_splits(streaming, tmp_path, steps):
    put(tmp_path, {"in.txt": (text := prose(2, 400) + b"hot\n" * 3000)})
    roomy, counters = streaming(f"{WORDS} {steps} -numReduceTasks 2")
    tight, again = streaming(f"{WORDS} {steps} -numReduceTasks 2", memory="200KB", split_size="6KB")
    assert tight == roomy
    for each in (counters, again):
        assert each["map_input_records"] == 3400
        assert each["map_output_records"] == len(text.split())
        assert each["reduce_input_groups"] == len(set(text.split()))
        assert each["reduce_output_records"] == b"".join(roomy.values()).count(b"\n")


def test_aggregate_over_many_chunks(streaming, tmp_path):
    rows = (
        f"LongValueSum:n\t{n}\nDoubleValueSum:x\t0.5\nUniqValueCount:u\t{n % 77}\n" for n in range(20_000)
    )
    put(tmp_path, {"in.txt": "".join(rows)})
    found, _ = streaming("-mapper cat -reducer aggregate", memory="2MB")
    assert found == {"part-00000": b"x\t10000.0\nn\t199990000\nu\t77\n"}


@pytest.mark.parametrize(
    ("line", "why"), [("a", "must be Type:id, not 'a'"), ("LongValueSum:a\tx", "not a number")]
)
def test_aggregate_names_what_it_cannot_use(streaming, line, why):
    with pytest.raises(JobFailed, match=why):
        streaming(f"-mapper \"echo '{line}'\" -reducer aggregate")


def test_bytes_and_line_endings_at_every_split_size(streaming, tmp_path):
    put(tmp_path, {"in.txt": b"\xef\xbb\xbf\xe9\r\n\r\na\rb\t\0\nc"})
    for size in range(1, 16):
        found, _ = streaming("-mapper cat -reducer NONE", split_size=size)
        assert b"".join(found.values()) == b"\xe9\t\n\t\na\t\nb\t\0\nc\t\n"


def test_an_empty_folder_runs_no_mapper(streaming, tmp_path):
    (tmp_path / "in.txt").unlink()
    (tmp_path / "in.txt").mkdir()
    assert streaming("-mapper 'echo ran'")[0] == {"part-00000": b""}


@pytest.mark.parametrize(
    ("script", "report"),
    [
        (
            b"echo a; echo b; seq 5000 >&2; exit 3",
            r"the mapper `m 'an argument'` exited with status 3\n(?s:.*)\n  5000",
        ),
        (b"kill -SEGV $$", "was killed by SIGSEGV"),
    ],
)
def test_a_failing_program_is_reported(streaming, tmp_path, script, report):
    put(tmp_path, {"m": script})
    with pytest.raises(JobFailed, match=report):
        streaming("-files m -mapper \"m 'an argument'\"")
    assert not (tmp_path / "out").exists()


def test_a_file_written_beside_the_output_is_not_silently_lost(streaming, tmp_path):
    put(tmp_path, {"m": 'cat > "$mapred_work_output_dir/extra.txt"'})
    with pytest.raises(JobFailed, match=r"wrote extra\.txt to mapreduce_task_output_dir"):
        streaming("-files m -mapper m")
    assert not (tmp_path / "out").exists()


def test_a_note_shows_no_value_of_a_variable(tmp_path):
    put(tmp_path, {"in.txt": "a"})
    line = "-input in.txt -output out -mapper cat -cmdenv 'TOKEN=open sesame'"
    said = run([*MAPFOLD, "streaming", *shlex.split(line)], tmp_path).stderr
    assert "-cmdenv TOKEN: as in Hadoop" in said
    assert "sesame" not in said


def test_no_pipe_can_block_the_others(streaming, tmp_path):
    put(tmp_path, {"in.txt": b"line\n" * 600_000, "m": "seq 1500000 >&2; seq 300000; wc -l"})
    found, _ = streaming("-files m -mapper m -reducer NONE", split_size="1GB")
    assert found["part-00000"].endswith(b"300000\t\n600000\t\n")


def test_a_program_may_succeed_without_reading_its_input(streaming, tmp_path):
    put(tmp_path, {"in.txt": b"line\n" * 600_000})
    assert streaming("-mapper cat -reducer 'head -n 1'")[0] == {"part-00000": b"line\t\n"}
    assert streaming("-mapper true")[0] == {"part-00000": b""}


def test_only_the_winning_attempt_counts(streaming, tmp_path):
    script = "cat; echo reporter:counter:g,n,5 >&2; case $mapred_task_id in *_m_000000_[01]) exit 1; esac"
    put(tmp_path, {"m": script})
    found, counters = streaming("-files m -mapper m")
    assert (found, counters["g,n"]) == ({"part-00000": b"a\t\nb\t\n"}, 5)
    with pytest.raises(JobFailed, match="status 1"):
        streaming("-D mapred.map.max.attempts=2 -files m -mapper m")


def test_a_silent_program_times_out_and_one_that_reports_does_not(streaming, tmp_path):
    put(tmp_path, {"m": "for i in 1 2 3 4 5 6 7 8; do sleep 0.2; echo reporter:status:$i >&2; done; cat"})
    limits = "-D mapred.task.timeout=1000 -D mapred.map.max.attempts=1"
    assert streaming(f"{limits} -files m -mapper m", workers=1)[0] == {"part-00000": b"a\t\nb\t\n"}
    with pytest.raises(JobFailed, match="map #0"):
        streaming(f"{limits} -mapper 'sleep 60'", workers=1)


def test_resume_notices_an_edited_script(streaming, tmp_path):
    put(tmp_path, {"m": "echo old; echo ran >> log"})
    with pytest.raises(JobFailed):
        streaming("-mapper 'sh m' -reducer false")
    with pytest.raises(JobFailed):
        streaming("-mapper 'sh m' -reducer 'sh -c false'", resume=True)
    assert (tmp_path / "log").read_text() == "ran\n"
    put(tmp_path, {"m": "echo newer"})
    assert streaming("-mapper 'sh m' -reducer cat", resume=True)[0] == {"part-00000": b"newer\t\n"}


def test_properties_from_a_file(streaming, tmp_path):
    entry = "<property><name>mapred.reduce.tasks</name><value>3</value></property>"
    put(tmp_path, {"job.xml": f"<configuration>{entry}</configuration>"})
    assert len(streaming("-conf job.xml -mapper cat")[0]) == 3
    assert len(streaming("-conf job.xml -D mapreduce.job.reduces=2 -mapper cat")[0]) == 2


def test_bad_luggage_and_settings(streaming, tmp_path):
    put(tmp_path, {"a/x": "1", "b/x": "2", "broken.tgz": "no archive"})
    with pytest.raises(UsageError, match="would both be shipped as x"):
        streaming("-files a/x,b/x -mapper cat")
    with pytest.raises(JobFailed, match=r"cannot unpack .*broken\.tgz"):
        streaming("-archives broken.tgz -mapper cat")
    with pytest.raises(UsageError, match="--skip-bad-records is not supported"):
        streaming("-mapper cat", skip_bad_records=1)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("ending", "workers"),
    [(signal.SIGINT, 1), (signal.SIGTERM, 1), (signal.SIGKILL, 1), (signal.SIGTERM, 0), (None, 1), (None, 0)],
)
def test_no_descendant_outlives_the_job(tmp_path, ending, workers):
    script = (
        f"sleep 60 >/dev/null & echo [$$, $!] > pids.new; mv pids.new pids; {'wait' if ending else 'cat'}"
    )
    put(tmp_path, {"in.txt": "a", "m": script})
    line = f"-input in.txt -output out -mapper 'sh m' --workers {workers} -q"
    with subprocess.Popen([*MAPFOLD, "streaming", *shlex.split(line)], cwd=tmp_path) as driver:
        wait_until((tmp_path / "pids").exists)
        if ending:
            driver.send_signal(ending)
    assert bool(driver.returncode) == bool(ending) != (tmp_path / "out").exists()
    wait_until(lambda: all(map(gone, json.loads((tmp_path / "pids").read_text()))))


def test_the_driver_loads_no_numpy(tmp_path):
    put(tmp_path, {"in.txt": "a"})
    code = "import sys, mapfold.cli; print(mapfold.cli.main(sys.argv[1:]), 'numpy' in sys.modules)"
    line = "streaming -input in.txt -output out -mapper cat -reducer aggregate -numReduceTasks 0"
    assert run([sys.executable, "-c", code, *line.split()], tmp_path).stdout == b"0 False\n"


def test_a_failed_command_with_a_pipe_is_told_that_it_has_no_shell(streaming):
    with pytest.raises(JobFailed, match="no shell reads the command"):
        streaming("-mapper 'cat | sort'")


def test_an_empty_property_is_not_set(streaming):
    line = "-D mapred.textoutputformat.separator= -D mapred.reduce.tasks= -mapper cat"
    assert streaming(line)[0] == {"part-00000": b"a\t\nb\t\n"}


@pytest.mark.parametrize(
    ("megabytes", "maps", "whole"),
    [
        ([35], 0, [True]),
        ([36], 0, [False]),
        ([100], 1, [True]),
        ([30], 2, [False]),
        ([140, 141, 140], 0, [True, False, True]),
        ([60, 20, 20], 0, [False, True, True]),
    ],
)
def test_a_file_is_cut_only_if_hadoop_would_cut_it(tmp_path, megabytes, maps, whole):
    for number, size in enumerate(megabytes):
        with open(tmp_path / str(number), "wb") as file:
            file.truncate(size << 20)
    splits = LineBlocks(tmp_path, HadoopLines, maps=maps, as_hadoop=True).splits(10 << 20)
    assert [count == 1 for count in Counter(piece.file.path for (piece,) in splits).values()] == whole


def test_a_mapper_sees_all_of_a_small_file_unless_a_split_size_is_given(streaming, tmp_path):
    put(tmp_path, {"in.txt": b"row\n" * 200_000})
    assert streaming("-mapper 'wc -l'")[0] == {"part-00000": b"200000\t\n"}
    assert streaming("-mapper 'wc -l'", split_size=400_000)[0] == {"part-00000": b"100000\t\n" * 2}


def test_input_in_a_codec_that_only_hadoop_has_is_refused(streaming, tmp_path):
    put(tmp_path, {"more/part-0.snappy": b"\0\0\0\1"})
    with pytest.raises(UsageError, match=r"part-0\.snappy is compressed"):
        streaming("-input more -mapper cat")


@pytest.mark.parametrize("memory", ["200KB", "1GB"])
@pytest.mark.parametrize("printed", ["$1, $2 + 1", "$0"])
def test_what_a_combiner_prints_stays_in_its_part_and_counts_once(streaming, tmp_path, memory, printed):
    program = f'{{print {printed}; print "reporter:counter:g,n,1" > "/dev/stderr"}}'
    put(tmp_path, {"in.txt": "".join(f"{n % 50} 1\n" for n in range(3000)), "c.awk": program})
    line = "-mapper cat -reducer 'cut -d \" \" -f 1' -numReduceTasks 3"
    plain, _ = streaming(line)
    combined, counters = streaming(f"{line} -combiner 'awk -f c.awk'", memory=memory)
    assert (combined, counters["g,n"]) == (plain, 3000)
