"""`--resume` reuses the maps of a Streaming or mrjob job, unless something that they read has changed."""

import os
import shlex
import sys

import pytest
from compat.running import MAPFOLD, parts, put, run

PYTHON = shlex.quote(sys.executable)
# Each gives a word, "old" at first. A case changes it in the files, the command line or the environment.
STREAMING = {
    "script": ({"m": "echo old"}, "-mapper 'sh m'"),
    "script within a shell command": ({"m": "echo old"}, "-mapper \"sh -c 'sh m|cat'\""),
    "script that another runs": ({"a/m": "sh $(dirname $0)/n.sh", "a/n.sh": "echo old"}, "-mapper 'sh a/m'"),
    "program on PATH": ({"bin/tool": "#!/bin/sh\necho old"}, "-mapper tool"),
    "side file": ({"m": "cat 'my table'", "my table": "old"}, "-mapper 'sh m'"),
    "side file in an option": ({"table": "old"}, "-mapper 'dd if=table status=none'"),
    "side file by a glob": ({"m": "cat *.tsv", "a.tsv": "old"}, "-mapper 'sh m'"),
    "side file in a variable": ({"m": "cat $A", "table": "old"}, "-cmdenv A=table -mapper 'sh m'"),
    "side folder": ({"m": "grep -rh . tables", "tables/a": "old"}, "-mapper 'sh m'"),
    "module of a module": (
        {"m.py": "from p import a", "p/a.py": "from . import b", "p/b.py": "print('old')"},
        f'-mapper "{PYTHON} -B m.py"',
    ),
    "shipped script": ({"lib/m": "echo old"}, "-files lib/m -mapper m"),
    "shipped file": ({"lib/a": "old"}, "-files lib/a#b -mapper 'cat b'"),
    "file in a shipped folder": ({"lib/deep/a": "old"}, "-files lib -mapper 'grep -Rh . lib/'"),
    "-cmdenv": ({}, "-cmdenv A=old -mapper 'printenv A'"),
    "property": ({}, "-D a.b=old -mapper 'printenv a_b'"),
    "property in a file": (
        {"c.xml": "<configuration><property><name>a</name><value>old</value></property></configuration>"},
        "-conf c.xml -mapper 'printenv a'",
    ),
    "variable in a shipped module": (
        {"a/m.py": "import w", "b/w.py": "import os; print(os.environ['WORD'])"},
        f'-files a/m.py,b/w.py -mapper "{PYTHON} m.py"',
    ),
    "inherited variable": ({"lib/m": "echo $WORD"}, "-files lib/m#n -mapper 'sh n'"),
}
JOB = """
import os, sys
from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
class Job(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--word")
        self.add_file_arg("--table")
    def mapper(self, _, line):
        yield %s, 1
    def reducer(self, word, ones):
        assert os.path.exists(os.path.join(os.path.dirname(__file__), "mended"))
        yield word, 1
Job.run()
"""
COMMAND_JOB = """
from mrjob.job import MRJob
class Job(MRJob):
    def mapper_cmd(self): return "sh {0}/m"
    def reducer_cmd(self): return "sh -c 'cat {0}/mended -'"
Job.run()
"""
MRJOB = {
    "script": ({"job.py": JOB % "'old'"}, ""),
    "module": ({"job.py": "import w" + JOB % "w.WORD", "w.py": "WORD = 'old'"}, ""),
    "module imported by the task": ({"job.py": JOB % "__import__('w').WORD", "w.py": "WORD = 'old'"}, ""),
    "side file": ({"job.py": JOB % "open(os.path.dirname(__file__) + '/a').read()", "a": "old"}, ""),
    "file read at the top level": ({"job.py": "WORD = open('a').read()" + JOB % "WORD", "a": "old"}, ""),
    "shipped file": ({"job.py": JOB % "open('a').read()", "lib/a": "old"}, "--files lib/a"),
    "file argument": ({"job.py": JOB % "open(self.options.table).read()", "a": "old"}, "--table a"),
    "argument": ({"job.py": JOB % "self.options.word"}, "--word old"),
    "--cmdenv": ({"job.py": JOB % "os.environ['A']"}, "--cmdenv A=old"),
    "property": ({"job.py": JOB % "jobconf_from_env('a.b')"}, "-D a.b=old"),
    "mrjob.conf": ({"job.py": JOB % "os.environ['A']", "c": "runners: {inline: {cmdenv: {A: old}}}"}, "-c c"),
    "inherited variable": ({"job.py": JOB % "os.environ['WORD']"}, ""),
    "a command's script": ({"job.py": COMMAND_JOB, "m": "echo old"}, ""),
}


def fail_then_resume(folder, command, files, line, word):
    """The reducer fails until there is a file called `mended`. Edits keep a file's size and time."""

    def attempt(word, more, status):
        variables = {"WORD": word, "PATH": f"{folder}/bin:{os.environ['PATH']}", "TERMINAL_ID": str(status)}
        words = shlex.split(f"{command} {line.replace('old', word)} --workers 1 --attempts 1 {more}")
        return run(
            [*MAPFOLD, *words], folder, status=status, env=variables | {"PYTHONDONTWRITEBYTECODE": "1"}
        )

    files = {name: text.replace("{0}", str(folder)) for name, text in files.items()}
    put(folder, files | {"in.txt": "a"})
    for name in files:
        (folder / name).chmod(0o755)
    attempt("old", "", status=1)
    for name, text in files.items():
        if (edited := text.replace("old", word)) != text:
            before = (folder / name).stat()
            put(folder, {name: edited.replace(str(folder).replace("old", word), str(folder))})
            os.utime(folder / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    put(folder, {"mended": ""})
    said = attempt(word, "--resume", status=0).stderr
    assert word.encode() in parts(folder / "out")["part-00000"]
    assert ("Redoing" in said, "Resuming: 1 of" in said) == (word != "old", word == "old"), said
    return said


@pytest.mark.parametrize("word", ["old", "new"])
@pytest.mark.parametrize("case", STREAMING)
def test_streaming(tmp_path, case, word):
    command = "streaming -input in.txt -output out -reducer " + shlex.quote(f"cat {tmp_path}/mended -")
    said = fail_then_resume(tmp_path, command, *STREAMING[case], word)
    assert ("mapper has changed" in said) == (word == "new")


@pytest.mark.parametrize("word", ["old", "new"])
@pytest.mark.parametrize("case", MRJOB)
def test_mrjob(tmp_path, case, word):
    fail_then_resume(tmp_path, "mrjob job.py in.txt -o out", *MRJOB[case], word)


def test_a_mended_reducer_reuses_the_maps_of_a_mapper_that_only_speaks_of_it(tmp_path):
    mapper = "# Feeds reducer.py.\nimport sys\nfor line in sys.stdin: print(line, file=open('log', 'a'))"
    put(tmp_path, {"in/a": "a", "mapper.py": mapper, "reducer.py": "1 / 0"})
    line = f'streaming -input in -output out -mapper "{PYTHON} mapper.py" -reducer "{PYTHON} reducer.py"'
    run([*MAPFOLD, *shlex.split(line)], tmp_path, status=1)
    put(tmp_path, {"reducer.py": "pass"})
    run([*MAPFOLD, *shlex.split(line), "--resume"], tmp_path)
    assert (tmp_path / "log").read_text().split() == ["a"]
