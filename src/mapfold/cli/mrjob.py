"""`mapfold mrjob [SETTINGS] JOB.py [THE JOB'S ARGUMENTS] INPUT...`"""

import argparse
import os
import sys
from contextlib import AbstractContextManager
from types import ModuleType
from typing import IO, Any

from mapfold.cli.jobfile import users_code
from mapfold.cli.options import add_settings, settings_of, standard_input
from mapfold.compat.mrjob import script
from mapfold.compat.mrjob.renamed import explaining_imports
from mapfold.compat.mrjob.runner import Runner
from mapfold.driver.scratch import spooled
from mapfold.errors import UsageError
from mapfold.settings import resolve


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mapfold mrjob",
        usage="%(prog)s [SETTINGS] JOB.py [THE JOB'S ARGUMENTS] [INPUT...]",
        description="Run an mrjob script: put this in place of `python`. "
        "Settings may also follow the script, unless the job has a switch of the same name.",
        allow_abbrev=False,
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier job's output")
    add_settings(parser)
    return parser


class _Command:
    def __init__(self, argv: list[str]) -> None:
        self._parser = _parser()
        self._flags: list[str] = []
        left = argv[::-1]
        while left and left[-1].startswith("-"):
            self._take_flag(left)
        self._parser.parse_args(self._flags)
        if not left:
            raise UsageError("name the job's script: mapfold mrjob JOB.py INPUT...")
        path, *self._arguments = reversed(left)
        try:
            with open(path, "rb") as file:
                self._script = script.Script(os.path.abspath(path), file.read())
        except OSError as error:
            raise UsageError(f"cannot read the job's script {path}: {error.strerror}") from None
        self._runners = 0

    def _take_flag(self, left: list[str]) -> None:
        self._flags.append(left.pop())
        action = self._parser._option_string_actions.get(self._flags[-1])
        if action and action.nargs != 0 and left:
            self._flags.append(left.pop())

    def _without_settings(self, arguments: list[str], jobs_own: set[str]) -> list[str]:
        ours = self._parser._option_string_actions.keys() - jobs_own
        kept, left = [], arguments[::-1]
        while left:
            if left[-1].partition("=")[0] in ours and "--" not in kept:
                self._take_flag(left)
            else:
                kept.append(left.pop())
        return kept

    def _make_runner(self, job: Any) -> Runner:
        def spool(stream: IO[bytes] | None) -> AbstractContextManager[str]:
            return spooled(stream, resolve(settings).scratch) if stream else standard_input(settings)

        options = self._parser.parse_args(self._flags)
        settings = settings_of(options)
        self._runners += 1
        return Runner(job, self._script, settings, options.overwrite, spool)

    def _execute(self, module: ModuleType) -> BaseException | None:
        try:
            with explaining_imports():
                script.execute(self._script, module)
        except (SystemExit, BrokenPipeError) as ending:  # --help, a wrong switch, `| head`: no failure
            return ending
        return None

    def run(self) -> None:
        script.Session.without_settings, script.Session.make_runner = (
            self._without_settings,
            self._make_runner,
        )
        path, modules = self._script.path, script.Modules(self._script)
        sys.path.insert(0, os.path.dirname(path))
        sys.argv = [path, *self._arguments]
        with modules.listed():
            if ending := users_code(lambda: self._execute(modules.main), os.path.basename(path)):
                raise ending
        if not self._runners:
            raise UsageError(f"{os.path.basename(path)} ran no job: it should end by calling the job's run()")


def main(argv: list[str]) -> int:
    _Command(argv).run()
    return 0
