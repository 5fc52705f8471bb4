"""Names beyond mapfold's own version of mrjob: those of an installed one, and those of old releases."""

import pytest
from compat.running import MAPFOLD, put, run

INSTALLED = {
    "site-packages/mrjob/__init__.py": "raise SystemExit('the package ran')",
    "site-packages/mrjob/job.py": "raise SystemExit('its own MRJob was wanted')",
    "site-packages/mrjob/util.py": "from mrjob.py2 import to_unicode\nshout = str.upper",
    "site-packages/mrjob/examples/__init__.py": "",
    "site-packages/mrjob/examples/loud.py": """
        from mrjob.job import MRJob
        from mrjob.util import shout
        class Loud(MRJob):
            def mapper(self, _, line):
                yield shout(line), 1
    """,
}


@pytest.mark.parametrize("workers", [0, 1])
def test_what_ours_lacks_comes_from_the_installed_mrjob(tmp_path, workers):
    put(tmp_path, INSTALLED | {"job.py": "from mrjob.examples.loud import Loud\nLoud.run()"})
    words = [*MAPFOLD, "mrjob", "job.py", "--workers", workers]
    done = run(words, tmp_path, input=b"a\n", env={"PYTHONPATH": str(tmp_path / "site-packages")})
    assert done.stdout == b'"A"\t1\n'


def job(folder, body, ending="Job.run()", arguments=(), status=0):
    head = "from mrjob.job import MRJob\nclass Job(MRJob):\n def mapper(self, _, line): yield line, 1\n"
    put(folder, {"job.py": f"{head} {body}\nif __name__ == '__main__': {ending}".encode()})
    return run([*MAPFOLD, "mrjob", "job.py", "--workers=0", *arguments], folder, status=status, input=b"a\n")


@pytest.mark.parametrize(
    ("body", "status", "today"),
    [
        ("def configure_options(self): super().configure_options()", 2, "configure_args"),
        ("def load_options(self, args): super().load_options(args)", 2, "load_args"),
        ("DEFAULT_INPUT_PROTOCOL = 'json'", 2, "INPUT_PROTOCOL"),
        ("def configure_args(self): super().configure_options()", 1, "configure_args"),
        ("def configure_args(self): self.add_passthrough_option('--n')", 1, "add_passthru_arg"),
        ("def configure_args(self): self.add_file_option('--n')", 1, "add_file_arg"),
        ("def configure_args(self): self.option_parser.error('')", 1, "arg_parser"),
        ("def steps(self): return [self.mr(self.mapper)]", 1, "MRStep("),
        ("def steps(self): return [MRJob.mr(self.mapper)]", 1, "MRStep("),
        ("def mapper_init(self): self.args", 1, "options.args"),
        ("def run_job(self): self.make_runner().stream_output()", 1, "cat_output"),
        ("def run_job(self): self.parse_output_line(b'')", 1, "parse_output("),
        ("from mrjob.step import MRJobStep", 1, "MRStep"),
        ("from mrjob.launch import MRJobLauncher", 1, "mrjob.job"),
        ("def mapper_init(self): from mrjob.compat import get_jobconf_value", 1, "jobconf_from_env"),
        ("import mrjob.util; mrjob.util.read_file", 1, "mrjob.cat.decompress"),
    ],
)
def test_an_old_name_is_answered_with_todays(tmp_path, body, status, today):
    assert f"in its place, mrjob 0.7 has {today}" in job(tmp_path, body, status=status).stderr


def test_an_old_switch_is_answered_with_todays(tmp_path):
    assert "has --py-files" in job(tmp_path, "pass", arguments=["--python-archive=a.zip"], status=2).stderr


def test_a_job_may_be_written_for_both_versions_and_use_the_old_names_itself(tmp_path):
    body = (
        "def configure_options(self): pass\n"
        " def configure_args(self): super().configure_args(); self.args = hasattr(self, 'mr')\n"
        " def mapper_final(self): yield self.args, 2"
    )
    assert job(tmp_path, body).stdout == b'"a"\t1\nfalse\t2\n'
