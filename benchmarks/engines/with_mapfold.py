"""Run a case through the Python API: CASE SETTINGS OUT INPUT... This is also a job file for the command."""

import json
import sys

import mapfold as mf
from benchmarks.engines.with_loop import read_lines, write_lines
from benchmarks.jobs.case import RECORD_SIZE, files_in, find

schema = {"id": int, "word": str, "amount": int}  # for Parquet output; the command looks for this name


def job(*inputs, case):
    return find(case).plan(mf, *inputs)


def read(source, folder):
    if source == "items":
        return mf.items(list(read_lines(files_in(folder))))
    return mf.binary(folder, RECORD_SIZE) if source == "binary" else getattr(mf, source)(folder)


def main(name, settings, out, *inputs):
    case, settings = find(name), json.loads(settings)
    result = job(*(read(case.source, folder) for folder in inputs), case=name)
    if case.output in ("collect", "stream"):
        write_lines(map(case.text, getattr(result, case.output)(**settings)), out)
    else:
        columns = schema if case.output == "parquet" else None
        result.write(out, format=case.output, compression=case.compression, schema=columns, **settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
