"""`mapfold mrjob` as a user meets it. tests/compat/test_against_mrjob.py checks its lines at length."""

import json
import shlex
import textwrap
from collections import Counter
from pathlib import Path

import pytest
from compat.running import MAPFOLD, parts, prose, put, run

from mapfold.compat.mrjob.protocol import ReprValueProtocol
from mapfold.compat.mrjob.step import MRStep

CATALOGUE = Path(__file__).parent / "jobs" / "catalogue.py"


def known(job, arguments, folder, env=None, **options):
    return run(
        [*MAPFOLD, "mrjob", CATALOGUE, f"--cmdenv=JOB={job}", *shlex.split(arguments)],
        folder,
        env={"JOB": job} | (env or {}),
        **options,
    )


def written(body, arguments, folder, ending="Job.run()", **options):
    head = "from mrjob.job import MRJob\nfrom mrjob.step import *\nclass Job(MRJob):\n"
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    put(
        folder,
        {"job.py": f"{head}{body}\nif __name__ == '__main__':\n    {ending}\n", "in.txt": b"one\ntwo\nsix\n"},
    )
    return run([*MAPFOLD, "mrjob", "job.py", *shlex.split(arguments)], folder, **options)


def pairs(output):
    return [tuple(map(json.loads, line.split(b"\t"))) for line in output.splitlines()]


def flags(settings):
    return " ".join(f"--{name}={value}" for name, value in settings.items())


def test_word_count_from_standard_input_in_the_order_of_encoded_keys(tmp_path):
    text = prose(1, 300)
    done = known("WordCount", "-D mapreduce.job.reduces=3", tmp_path, input=text)
    assert pairs(done.stdout) == sorted(
        Counter(text.decode().split()).items(), key=lambda pair: json.dumps(pair[0])
    )
    assert "300 read" in done.stderr


def test_arguments_and_shipped_files_on_each_backend(tmp_path, settings):
    put(tmp_path, {"in.txt": "Za Zb c", "lists/stop.txt": "Zb"})
    line = f"--timeout 7 --pattern Z {flags(settings)} in.txt --stop-words lists/stop.txt --not-passed x -q"
    done = known("Arguments", line, tmp_path)
    assert (pairs(done.stdout), done.stderr) == ([("Za", [7, "default", "stop.txt", True])], "")
    done = known("Shipped", f"{flags(settings)} in.txt -o out --cat-output", tmp_path)
    assert parts(tmp_path / "out") == {"part-00000": done.stdout} == {"part-00000": b'"a b\\n"\t"a b\\n"\n'}


@pytest.mark.parametrize("locale", ["C", "en_US.UTF-8"])
def test_sorted_values_are_in_the_order_of_their_text(tmp_path, settings, locale):
    put(tmp_path, {"in.txt": "".join("x" * length + "\n" for length in (10, 23, 22, 9, 2, 15))})
    line = f"{flags(settings)} -D mapred.reduce.tasks=4 in.txt"
    assert pairs(known("SortedValues", line, tmp_path, {"LC_ALL": locale}).stdout) == [
        ("Q", [10, 2, 9]),
        ("q", [10, 2, 9]),
    ]


def test_json_changes_values_as_it_does_in_mrjob(tmp_path):
    body = """
        def mapper(self, _, line):
            yield (1, "k"), ((1, 2), {3: 10**30})
            yield 1, (line,)
            yield 1.0, None
        def reducer(self, key, values):
            yield repr(key), repr(list(values)[2:4])
    """
    assert pairs(written(body, "in.txt", tmp_path).stdout) == [
        ("1", "[['six'], None]"),
        ("[1, 'k']", f"[[[1, 2], {{'3': {10**30}}}]]"),
    ]


@pytest.mark.parametrize("value", ["PAIR", "(1, PAIR)", "PAIR if line == 'two' else 1", r"'\ud83d\ude00'"])
def test_a_surrogate_pair_in_a_value_becomes_one_character_as_in_json(tmp_path, value):
    body = f"""
        def mapper(self, _, line):
            PAIR = line + chr(0xD83D) + chr(0xDE00) + chr(0xDE00)
            yield None, {value}
        def reducer(self, _, values):
            yield None, ascii(list(values))
    """
    lines = ("one", "two", "six")
    yielded = [eval(value, {"line": line, "PAIR": f"{line}\ud83d\ude00\ude00"}) for line in lines]
    assert pairs(written(body, "in.txt", tmp_path).stdout) == [(None, ascii(json.loads(json.dumps(yielded))))]


@pytest.mark.parametrize("workers", [0, 1])
def test_counters_that_python_code_writes_to_standard_error_count(tmp_path, workers):
    body = r"""
        def mapper(self, _, line):
            import sys
            print("reporter:counter:g,printed,2", file=sys.stderr)
            self.stderr.write(b"note\nreporter:counter:g,")
            self.stderr.flush()
            self.stderr.write(b"written,1\n")
    """
    ending = "runner = Job().make_runner(); runner.run(); print(runner.counters())"
    done = written(body, f"--workers {workers} in.txt", tmp_path, ending)
    assert done.stdout == b"[{'g': {'printed': 6, 'written': 3}}]\n"
    assert (done.stderr.count("note\n"), done.stderr.count("reporter:")) == (3, 0)


def test_a_file_written_beside_the_output_is_not_silently_lost(tmp_path):
    body = """
        def mapper(self, _, line):
            from mrjob.compat import jobconf_from_env
            open(jobconf_from_env("mapreduce.task.output.dir", ".") + "/extra", "w").close()
    """
    assert "wrote extra to mapreduce_task_output_dir" in written(body, "in.txt", tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("files", "arguments", "tasks"),
    [((3, 3, 3), "", 3), ((3000,), "--workers 2", 4), ((3000,), "--split-size 1GB", 1), ((200,), "", 1)],
)
def test_the_number_of_map_tasks(tmp_path, files, arguments, tasks):
    put(tmp_path, {f"in/{n}": (b"x" * 1023 + b"\n") * kilobytes for n, kilobytes in enumerate(files)})
    body = "def mapper(*_): pass\ndef mapper_final(self): yield 1, 1"
    assert len(pairs(written(body, f"{arguments} in", tmp_path).stdout)) == tasks


@pytest.mark.parametrize("job", ["Types", "TopWords", "Hooks", "Filters", "Pickled"])
def test_the_answer_does_not_depend_on_memory_or_splits(tmp_path, job):
    put(tmp_path, {"in.txt": prose(2, 500)})
    roomy = known(job, "--workers 0 in.txt", tmp_path).stdout
    assert roomy
    assert (
        known(
            job, "--workers 0 --memory 200KB --split-size 5KB -D mapred.reduce.tasks=3 in.txt", tmp_path
        ).stdout
        == roomy
    )


@pytest.mark.parametrize("protocol", ["JSONProtocol", "PickleProtocol"])
def test_memory_holds_when_pairs_suddenly_grow_wide(tmp_path, protocol):
    body = f"""
        from mrjob.protocol import {protocol} as INTERNAL_PROTOCOL
        def mapper(self, _, line):
            import psutil
            peak, process = 0, psutil.Process()
            for n in range(100_000):
                yield 1, "narrow"
            for n in range(2500):
                yield 1, str(n).ljust(100_000)
                peak = max(peak, process.memory_info().rss - process.memory_info().shared)
            yield 0, peak >> 20
        def reducer(self, key, values):
            yield key, sum(map(len, values)) if key else max(values)
    """
    found = dict(pairs(written(body, "--workers 1 --memory 160MB", tmp_path, input=b"a").stdout))
    assert found[1] == 100_000 * len("narrow") + 2500 * 100_000
    assert found[0] <= 160


def test_one_call_may_yield_more_than_fits_in_memory(tmp_path):
    body = """
        def mapper(self, _, line):
            for n in range(5000):
                yield None, [n]
        def reducer(self, _, lists):
            for n, each in enumerate(lists):
                yield n, each
    """
    assert pairs(written(body, "--workers 0 --memory 1MB in.txt", tmp_path).stdout) == [
        (n, [n % 5000]) for n in range(15_000)
    ]


@pytest.mark.parametrize(
    ("body", "where"),
    [
        (
            "def mapper(self, _, line):\n  yield line, {'one': 1}[line]",
            ["in.txt, line 2", "record: 'two'", "KeyError"],
        ),
        ("def reducer(self, key, values):\n  next(iter(()))", ["key: None", "StopIteration"]),
        ("def mapper(self, _, line):\n  yield line, {1}", ["record: 'one'", "set is not JSON serializable"]),
    ],
)
def test_a_failure_shows_the_users_line_and_the_record(tmp_path, body, where):
    done = written(body, "in.txt -o out", tmp_path, status=1)
    assert all(part in done.stderr for part in ['job.py", line 5', *where]), done.stderr
    assert "mapfold/compat" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("body", "arguments", "named"),
    [
        ("def mapper(self, k, v): pass", "-r emr --instance-type big", "-r emr is not supported"),
        ("def mapper(self, k, v): pass", "-r dataproc", "-r dataproc is not supported"),
        ("def mapper(self, k, v): pass", "--setup 'cd x'", "--setup is not supported"),
        ("def mapper(self, k, v): pass", "missing.txt", "missing.txt"),
        ("def spark(self, a, b): pass", "", "SparkStep"),
        ("def steps(self): return [JarStep(jar='a.jar')]", "", "JarStep"),
        ("def mapper(self, k, v): pass\ndef run_mapper(self, n): pass", "", "overrides run_mapper"),
        ("pass", "", "must define a mapper"),
        ("def reducer_cmd(self): return 'no-such-reducer'", "", "the reducer `no-such-reducer` cannot start"),
        ("HADOOP_INPUT_FORMAT = 'a.Xml'\ndef mapper(*_): pass", "-r hadoop", "HADOOP_INPUT_FORMAT a.Xml"),
        ("HADOOP_OUTPUT_FORMAT = 'a.Many'\ndef mapper(*_): pass", "-r hadoop", "HADOOP_OUTPUT_FORMAT a.Many"),
        (
            "def mapper(*_): pass",
            "-r hadoop -D textinputformat.record.delimiter=x",
            "record.delimiter=x is not",
        ),
        ("def reducer(*_): pass", "-r hadoop -D mapred.output.value.groupfn.class=a.B", "class=a.B is not"),
    ],
)
def test_what_is_refused_is_named(tmp_path, body, arguments, named):
    assert named in written(body, f"{arguments} in.txt", tmp_path, status=2).stderr


def test_a_script_that_runs_no_job(tmp_path):
    assert "ran no job" in written("pass", "in.txt", tmp_path, ending="pass", status=2).stderr


def test_a_filter_that_cannot_run_fails_the_job(tmp_path):
    body = "def mapper_pre_filter(self): return 'no-such-filter'"
    assert "exited with status 127" in written(body, "--workers 0 in.txt", tmp_path, status=1).stderr


@pytest.mark.parametrize("workers", [0, 1])
def test_an_installed_mrjob_is_left_alone_and_prints_stay_out_of_the_data(tmp_path, workers):
    put(tmp_path, {"site/mrjob/__init__.py": "raise SystemExit('imported')"})
    body = "def mapper(self, _, line):\n  print('noise')\n  yield line, 1"
    done = written(body, f"--workers {workers} in.txt", tmp_path, env={"PYTHONPATH": str(tmp_path / "site")})
    assert pairs(done.stdout) == [("one", 1), ("two", 1), ("six", 1)]
    assert "noise" in done.stderr


def test_an_output_folder_may_be_empty_but_not_full(tmp_path):
    (tmp_path / "out").mkdir()
    assert known("Lines", "-o out --workers 0", tmp_path, input=b"a").stdout == b""
    assert "already exists" in known("Lines", "-o out", tmp_path, input=b"b", status=2).stderr
    known("Lines", "-o out --overwrite --workers 0", tmp_path, input=b"c")
    assert parts(tmp_path / "out") == {"part-00000": b'null\t"c"\n'}


def test_a_script_may_drive_a_runner_itself(tmp_path):
    body = """
        def steps(self):
            return [MRStep(mapper=self.first), MRStep(mapper=self.first)]
        def first(self, key, line):
            self.increment_counter("g", str(key))
            yield 1, line
    """
    ending = (
        "job = Job(['in.txt'])\n    with job.make_runner() as runner:\n        runner.run()\n"
        "        print(list(job.parse_output(runner.cat_output())), runner.counters())"
    )
    expected = [(1, "one"), (1, "two"), (1, "six")], [{"g": {"None": 3}}, {"g": {"1": 3}}]
    assert written(body, "", tmp_path, ending).stdout.decode() == "{} {}\n".format(*expected)


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({}, ValueError),
        ({"maper": print}, TypeError),
        ({"reducer_cmd": "cat", "reducer_init": print}, ValueError),
        ({"mapper_raw": print, "mapper": print}, ValueError),
    ],
)
def test_a_step_checks_its_parts(given, error):
    with pytest.raises(error):
        MRStep(**given)


TALLY = """
    from mrjob.job import MRJob
    import parts.seen
    class Tally(MRJob):
        lines = []
        def mapper(self, _, line):
            import late
            for kept in (self.lines, parts.seen.lines, late.lines):
                kept.append(line)
        def mapper_final(self):
            import late
            yield from enumerate(map(len, (self.lines, parts.seen.lines, late.lines)))
        def reducer(self, key, counts):
            yield key, [sum(counts), len(parts.seen.lines)]
"""


@pytest.mark.parametrize("workers", [0, 1])
def test_tasks_share_no_state_through_the_modules_that_a_script_imports(tmp_path, workers):
    put(tmp_path, {"tally.py": TALLY, "parts/seen.py": "lines = []", "late.py": "lines = []"})
    ending = "from tally import Tally; Tally.run()"
    done = written("pass", f"--workers {workers} in.txt in.txt in.txt", tmp_path, ending=ending)
    assert pairs(done.stdout) == [(0, [9, 0]), (1, [9, 0]), (2, [9, 0])]


def test_top_level_code_reads_the_files_of_the_starting_folder(tmp_path):
    put(tmp_path, {"lists/stop.txt": "two", "mark": "!"})
    body = """
        from pathlib import Path
        stop, mark = open("lists/stop.txt").read(), Path("mark").resolve().read_text()
        def mapper(self, _, line):
            open("mark", "w").close()
            if line != self.stop:
                yield line, self.mark
    """
    assert pairs(written(body, "in.txt", tmp_path).stdout) == [("one", "!"), ("six", "!")]
    assert (tmp_path / "mark").read_text() == "!"


def test_a_script_reads_back_pickles_of_its_own_classes(tmp_path):
    body = """
        from mrjob.protocol import PickleProtocol as OUTPUT_PROTOCOL
        class Word(str): pass
        def mapper(self, _, line):
            yield 1, self.Word(line)
    """
    ending = (
        "job = Job(); runner = job.make_runner(); runner.run(); "
        "print([type(word) is Job.Word for _, word in job.parse_output(runner.cat_output())])"
    )
    assert written(body, "in.txt", tmp_path, ending=ending).stdout == b"[True, True, True]\n"


@pytest.mark.parametrize(
    ("arguments", "ending", "status", "said"),
    [
        ("--help", "Job.run()", 0, "--output-dir"),
        ("--no-such-switch", "Job.run()", 2, "unrecognized arguments"),
        ("in.txt", "raise SystemExit(Job.run())", 0, '"six"'),
        ("in.txt", "raise SystemExit('give a pattern')", 1, "give a pattern"),
    ],
)
def test_a_script_that_exits_does_so_as_under_python(tmp_path, arguments, ending, status, said):
    body = "def mapper(self, _, line): yield line, 1"
    done = written(body, f"--workers 0 {arguments}", tmp_path, ending=ending, status=status)
    assert said in done.stdout.decode() + done.stderr
    assert "Traceback" not in done.stderr


def test_logging_helpers_and_an_old_switch(tmp_path):
    body = """
        import logging
        from mrjob import parse, util
        def mapper(self, _, line): yield line, 1
        def make_runner(self):
            found = self.parse.parse_s3_uri("s3://b/k/1"), self.parse.is_uri("a"), *self.util.unique("aba")
            self.logging.getLogger(__name__).info(found)
            return super().make_runner()
    """
    done = written(body, "--workers 0 --no-output in.txt", tmp_path)
    assert done.stdout == b""
    assert "(('b', 'k/1'), False, 'a', 'b')" in done.stderr


def test_a_task_stays_in_the_folder_that_it_changes_to(tmp_path):
    body = """
        import os
        os.chdir(os.path.dirname(__file__))
        def mapper_final(self):
            yield 1, open("in.txt").read()
    """
    assert pairs(written(body, "in.txt", tmp_path).stdout)[-1] == (1, "one\ntwo\nsix\n")


TWO_JOBS = """
    import os
    from mrjob.job import MRJob
    from mrjob.protocol import JSONProtocol
    class Lengths(MRJob):
        def mapper(self, _, line): yield len(line), 1
    class Totals(MRJob):
        INPUT_PROTOCOL = JSONProtocol
        def reducer(self, key, counts): yield key, sum(counts)
    class Firsts(MRJob):
        def mapper(self, _, line): yield line[0], 1
    if __name__ == "__main__":
"""


def test_a_script_that_runs_two_jobs_in_turn(tmp_path):
    put(tmp_path, {"job.py": f"{TWO_JOBS}        Lengths.run(); Firsts.run()", "in.txt": "one"})
    assert pairs(run([*MAPFOLD, "mrjob", "job.py", "in.txt"], tmp_path).stdout) == [(3, 1), ("o", 1)]


def test_one_runner_reads_the_temporary_output_of_another(tmp_path):
    ending = """
        with Lengths(["in.txt"]).make_runner() as first:
            first.run()
            Totals([folder := first.get_output_dir()]).execute()
        assert not os.path.exists(folder)
    """
    put(tmp_path, {"job.py": TWO_JOBS + ending, "in.txt": "one\ntwo"})
    assert pairs(run([*MAPFOLD, "mrjob", "--scratch=new", "job.py"], tmp_path).stdout) == [(3, 2)]


def test_a_runner_that_is_never_closed_leaves_no_output_behind(tmp_path):
    ending = "runner = Job().make_runner(); runner.run(); print(runner.get_output_dir(), end='')"
    done = written("def mapper(self, _, line): yield line, 1", "in.txt", tmp_path, ending=ending)
    assert done.stdout.endswith(b"/output")
    assert not Path(done.stdout.decode()).parent.exists()


def test_a_reader_that_stops_early_is_no_failure(tmp_path):
    put(tmp_path, {"job.py": f"{TWO_JOBS}        Firsts.run()", "in.txt": b"one\n" * 100_000})
    done = run(["sh", "-c", '"$@" | head -n 1', "sh", *MAPFOLD, "mrjob", "job.py", "-q", "in.txt"], tmp_path)
    assert (done.stdout, done.stderr) == (b'"o"\t1\n', "")


@pytest.mark.parametrize("workers", [0, 1])
def test_the_usual_conf_file_is_read(tmp_path, workers):
    put(tmp_path, {".mrjob.conf": "runners: {inline: {cmdenv: {TZ: JST-9}}, local: {setup: [cd x]}}"})
    body = "import time\ndef mapper_init(self): yield self.time.localtime(0).tm_hour, 1\ndef mapper(*_): pass"

    def job(arguments, status=0, **variables):
        environment = {"HOME": str(tmp_path), "TZ": "UTC", "MRJOB_CONF": ""} | variables
        return written(
            body, f"--workers {workers} {arguments} in.txt", tmp_path, env=environment, status=status
        )

    assert pairs(job("").stdout) == [(9, 1)]
    assert pairs(job("--no-conf").stdout) == [(0, 1)]
    assert "`setup` for the local runner is not supported" in job("-r local", 2).stderr
    put(tmp_path, {"bad": "runners: {inline: ["})
    assert "cannot use the configuration" in job("", 2, MRJOB_CONF="~/bad").stderr


def test_a_file_is_named_as_the_user_wrote_it(tmp_path):
    put(tmp_path, {"orders/users.csv": "1", "orders/more/a": "2", "b.csv": "3", "c": "4"})
    done = known("FileNames", f"users.csv ./more/ ../*.csv {tmp_path}/c", tmp_path / "orders")
    names = ["users.csv", "./more/a", "../b.csv", f"{tmp_path}/c"]
    assert pairs(done.stdout) == [(f"file://{name}", True) for name in sorted(names)]


def test_an_input_may_also_be_the_value_of_a_switch(tmp_path):
    put(tmp_path, {"a": "Za Zb", "b": "Za"})
    done = known("Arguments", "a --pattern Z --stop-words b b", tmp_path)
    assert [word for word, _ in pairs(done.stdout)] == ["Zb"]


@pytest.mark.parametrize("workers", [0, 1])
def test_each_task_may_wrap_the_standard_streams_and_add_log_handlers(tmp_path, workers):
    body = """
        import io, logging, sys
        for name in ("stdin", "stdout", "stderr"):
            setattr(sys, name, io.TextIOWrapper(getattr(sys, name).buffer, "utf-8"))
        def mapper_init(self):
            self.log = self.logging.getLogger("mine")
            self.log.addHandler(self.logging.StreamHandler())
        def mapper(self, _, line):
            print("printed", line)
            self.log.warning("logged %s", line)
            yield line, 1
        def reducer(self, line, ones):
            yield line, sum(ones)
    """
    done = written(body, f"--workers {workers} in.txt in.txt in.txt", tmp_path)
    assert pairs(done.stdout) == [("one", 3), ("six", 3), ("two", 3)]
    assert done.stderr.count("printed six") == done.stderr.count("logged six") == 3


def test_repr_reads_plain_data_and_runs_no_code():
    value = [set(), range(1, 5), -2j, {"a": (None, b"")}]
    assert ReprValueProtocol().read(ReprValueProtocol().write(None, value)) == (None, value)
    with pytest.raises(ValueError, match="not the repr of plain data"):
        ReprValueProtocol().read(b"().__class__")
    with pytest.raises(NameError):
        ReprValueProtocol().read(b"print(1)")


@pytest.mark.parametrize("line", ["import mrjob.emr", "from mrjob.util import zip_dir"])
def test_a_part_of_mrjob_that_is_missing_is_explained(tmp_path, line):
    assert "its own version of mrjob" in written(line, "in.txt", tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("runner", "expected"),
    [("local", [(0, [10, 5]), (2, [12, 2, 7])]), ("hadoop", [(2, [12, 7, 2]), (0, [10, 5])])],
)
def test_hadoops_sort_properties_hold_only_for_its_runner(tmp_path, runner, expected):
    put(tmp_path, {"in.txt": "".join("x" * length + "\n" for length in (5, 7, 2, 12, 10))})
    assert pairs(known("Ranked", f"-r {runner} in.txt", tmp_path).stdout) == expected
