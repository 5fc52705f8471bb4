"""Usage: run_programs.py FOLDER FORM SETTINGS

Runs each program in the folder as a script, a module or a job file, and saves its answer beside it. With the
settings `null`, a plain loop gives the answer.
"""

import importlib
import json
import sys
import types
from pathlib import Path

import mapfold as mf
from mapfold import cli


def answers(program, settings):
    records = getattr(program, "RECORDS", [1, 2, 3, 4])
    steps = getattr(program, "steps", None) or [program.f]
    if settings is None:
        results = list(records)
        for number in range(len(results)):
            for step in steps:
                results[number] = step(results[number])
        return repr(results)
    fused = apart = mf.items(records)
    for number, step in enumerate(steps):
        fused = fused.map(step)
        apart = (apart.map(lambda value: (0, [value])).reduce(unwrap) if number else apart).map(step)
    found = {repr(fused.collect(**settings))}
    if steps[1:] and not hasattr(program, "fused_only"):
        found.add(repr(apart.collect(**settings)))
    return " or ".join(sorted(found))


def unwrap(key, values):
    for (value,) in values:
        yield value


def as_module(path, settings):
    return answers(importlib.import_module("program"), settings)


def as_script(path, settings):
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    script.__file__ = str(path)
    exec(compile(path.read_text(), path, "exec", dont_inherit=True), vars(script))
    return answers(script, settings)


JOB = """
def job():
    import sys
    from run_programs import as_dataset
    return as_dataset(sys.modules[__name__], {settings})
"""


def as_dataset(program, settings):
    try:
        return mf.items([answers(program, settings)])
    except mf.MapfoldError as error:
        return mf.items([described(error)])


def as_job_file(path, settings):
    """The job that gives the answer takes its settings from the command's flags."""
    path.write_text(path.read_text() + JOB.format(settings=settings and "{}"))
    flags = [f"--{name}={value}" for name, value in (settings or {"workers": 0}).items()]
    assert cli.main(["run", str(path), "-o", str(path.parent / "out"), "--format=jsonl", "-q", *flags]) == 0
    return json.loads("".join(part.read_text() for part in path.parent.glob("out/part-*")))


def described(error):
    return f"{'failed' if isinstance(error, mf.JobFailed) else 'refused'}: {error}"


def main(folder, form, settings):
    for path in sorted(Path(folder).glob("*/program.py")):
        search = list(sys.path)
        sys.path.insert(0, str(path.parent))
        try:
            answer = globals()[f"as_{form}"](path, json.loads(settings))
        except mf.MapfoldError as error:
            answer = described(error)
        path.with_name("answer").write_text(answer)
        sys.path[:] = search
        for name, module in list(sys.modules.items()):
            places = [getattr(module, "__dict__", {}).get(key) for key in ("__path__", "__file__")]
            if name != "__main__" and f"{path.parent}/" in repr(places):
                del sys.modules[name]


if __name__ == "__main__":
    importlib.import_module("run_programs").main(*sys.argv[1:])
