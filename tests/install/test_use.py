"""A fresh install at work: as a command, in a script, in the REPL and in Jupyter."""

import json

import pexpect
import pytest

pytestmark = pytest.mark.services

WORDCOUNT = """
def mapper(line):
    for word in line.split():
        yield word, 1

def reducer(word, counts):
    yield word, sum(counts)
"""

SCRIPT = """
import os
from dataclasses import dataclass
import mapfold as mf

@dataclass
class Sale:
    units: int

print("root" if os.getuid() == 0 else "user")
sales = mf.items(range(30_000)).map(lambda n: (f"é{n % 3}", Sale(n)))
totals = sales.reduce(lambda city, sold: [{"city": city, "units": sum(s.units for s in sold)}], ordered=True)
expected = [{"city": f"é{city}", "units": sum(range(city, 30_000, 3))} for city in range(3)]
for codec in ("gzip", "zstd"):
    totals.write(codec, format="jsonl", compression=codec, workers=2)
    print(mf.jsonl(codec).collect() == expected)
totals.write("table", format="parquet", schema={"city": str, "units": int})
print(mf.parquet("table").collect() == expected)
"""

NOTEBOOK = """
import json, sys
from jupyter_client.manager import run_kernel

with run_kernel() as kernel:
    for cell in json.load(sys.stdin):
        shown = []
        reply = kernel.execute_interactive(cell, output_hook=shown.append, timeout=60)["content"]
        results = [m["content"]["data"]["text/plain"] for m in shown if m["msg_type"] == "execute_result"]
        print(json.dumps(reply.get("evalue") or "".join(results)))
"""


def test_the_command(user):
    job = user.save("wordcount.py", WORDCOUNT)
    assert user.run("mapfold", "run", job, stdin="to be to\n").stdout == "be\t1\nto\t2\n"
    for text in ("old", "né né"):
        user.run("mapfold", "run", job, "-o", "counts", "--overwrite", stdin=text)
    assert (user.home / "counts/part-r-00000").read_text() == "né\t2\n"
    user.run("mapfold", "report", "counts")
    assert "wordcount.py" in (user.home / "counts-report.html").read_text()


@pytest.mark.parametrize("arguments", [["closed"], ["job.py", "-o", "closed/out"]])
def test_a_closed_folder_gets_one_clear_line(user, arguments):
    (user.home / "closed").mkdir(mode=0)
    done = user.run("mapfold", "run", user.save("job.py", WORDCOUNT), *arguments, status=2)
    [message] = done.stderr.splitlines()
    assert str(user.home / "closed") in message
    assert "Permission denied" in message


def check_script(user):
    done = user.run("python", user.save("sales.py", SCRIPT))
    assert (done.stdout.split(), done.stderr) == (["user", "True", "True", "True"], "")


def test_a_script(user):
    check_script(user)


def test_a_script_beside_the_extras(equipped_user):
    check_script(equipped_user)


def test_the_repl(user):
    with pexpect.spawn(
        str(user.bin / "python"),
        cwd=user.home,
        env=user.environment | {"TERM": "xterm", "NO_COLOR": "1"},
        preexec_fn=user.become,
        encoding="utf-8",
        dimensions=(24, 200),
    ) as repl:

        def enter(line, *answers):
            repl.expect_exact(">>> ")
            repl.send(f"{line}\r")
            for answer in answers:
                repl.expect_exact(answer)

        enter("import mapfold as mf, time")
        enter("def mapper(line): yield from ((word, 1) for word in line.split())\r")
        enter("counts = mf.items(['to be to']).flat_map(mapper).aggregate(sum)")
        enter("counts.collect()", "[('be', 1), ('to', 2)]")
        enter("mf.items([0]).map(lambda n: 1 / n).collect()", "JobFailed", "ZeroDivisionError")
        enter("mf.items([600]).map(time.sleep).collect()", "0/1 tasks")
        repl.sendintr()
        repl.expect_exact("KeyboardInterrupt")
        enter("counts.map(lambda pair: pair[::-1]).collect()", "[(1, 'be'), (2, 'to')]")
        enter("exit()")
        repl.expect(pexpect.EOF)
        assert repl.wait() == 0


def test_a_jupyter_kernel(equipped_user):
    job = "mf.items([1, 2]).map(lambda n: (0, Box(scale(n)))).reduce(lambda _, boxes: list(boxes)).collect()"
    cells = [
        "import mapfold as mf, dataclasses\n@dataclasses.dataclass\nclass Box:\n    n: int",
        f"def scale(n):\n    return n * 10\n{job} == [Box(10), Box(20)]",
        f"def scale(n):\n    return n * 100\n{job}",
        f"def scale(n):\n    return n // (n - 2)\n{job}",
    ]
    done = equipped_user.run("python", "-c", NOTEBOOK, stdin=json.dumps(cells))
    _, first, edited, failed = map(json.loads, done.stdout.splitlines())
    assert (first, edited) == ("True", "[Box(n=100), Box(n=200)]")
    assert "return n // (n - 2)" in failed
