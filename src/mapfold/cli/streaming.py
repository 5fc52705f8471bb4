"""`mapfold streaming -input IN -output OUT -mapper COMMAND ...`"""

import argparse
import sys

from mapfold.cli.options import add_settings, settings_of
from mapfold.compat.steps import print_counters
from mapfold.compat.streaming.arguments import parse
from mapfold.compat.streaming.job import StreamingJob
from mapfold.report.wording import visible

_DESCRIPTION = """\
Run a Hadoop Streaming command line: put this in place of `hadoop jar hadoop-streaming.jar`.

Hadoop's options:
  -input PATH...        files, folders, globs or URLs
  -output FOLDER        a new folder or URL
  -mapper COMMAND
  -combiner COMMAND
  -reducer COMMAND      or NONE, or aggregate (default: only sort)
  -numReduceTasks N     default: 1
  -file PATH...         put these in each task's folder
  -files A,B#NAME       the same, as a list
  -archives A,B#NAME    unpack these there
  -cmdenv NAME=VALUE    set a variable for the commands
  -inputformat CLASS    TextInputFormat, KeyValueTextInputFormat or NLineInputFormat
  -partitioner CLASS    HashPartitioner or KeyFieldBasedPartitioner
  -lazyOutput           write no empty part files
  -D NAME=VALUE         set a property
  -conf FILE            read properties from XML"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mapfold streaming",
        usage="%(prog)s -input PATH -output FOLDER -mapper COMMAND [OPTIONS]",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier job's output")
    add_settings(parser)
    return parser


def main(argv: list[str]) -> int:
    arguments = parse(argv)
    options = _parser().parse_args(["--help"] if arguments.all("help", "info") else arguments.others)
    settings = settings_of(options)
    job = StreamingJob(arguments, settings)
    sys.argv = [job.name]  # which names the job in its reports
    for note in job.notes:
        print(visible(f"mapfold: {note}"), file=sys.stderr)
    result = job.run(options.overwrite)
    if settings["progress"]:
        print_counters(result)
    return 0
