"""The same command lines on real Hadoop, in local mode. Every part file must hold the same bytes.

Hadoop leaves the order of a key's values open, so each case has distinct keys or a reducer that ignores it.
"""

import bz2
import gzip
import io
import random
import re
import shlex
import socket
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest
from compat.running import MAPFOLD, TOOLS, parts, prose, put, run

pytestmark = pytest.mark.services

LIB = "org.apache.hadoop.mapred.lib"
BY_FIELDS = f"-partitioner {LIB}.KeyFieldBasedPartitioner"
PARTITION = "-D mapreduce.partition.keypartitioner.options"
COMPARE = (
    "-D mapreduce.job.output.key.comparator.class="
    "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator"
    " -D mapreduce.partition.keycomparator.options"
)
DOTS = "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=4"
DOTS += " -D mapreduce.map.output.key.field.separator=."
WHOLE = "-D stream.num.map.output.key.fields=9"
COUNT = "-file ../words.py ../total.py -mapper words.py -reducer total.py"
COMPRESS = "-D mapreduce.output.fileoutputformat.compress=true"
CODEC = "org.apache.hadoop.io.compress"

CASES = {
    "word count": f"-input ../prose {COUNT}",
    "seven reducers": f"-input ../prose {COUNT} -numReduceTasks 7",
    "combiner": f"-D mapred.reduce.tasks=3 -input ../prose {COUNT} -combiner total.py",
    "a combiner that changes keys": "-files ../ones.sh,../sum.sh -input ../prose -mapper ones.sh "
    "-combiner sum.sh -reducer sum.sh -numReduceTasks 3",
    "a property within another": "-D mapred.job.name=x -D b=${mapreduce.job.name}${env.LC_ALL}${none} "
    "-D c=${b}! -input ../one.txt -mapper 'printenv c'",
    "no reducer": "-input ../prose/a.txt -input ../prose/b.txt -mapper cat -numReduceTasks 2",
    "map only": "-input ../prose/a.txt -mapper 'cut -d \" \" -f 1,2' -reducer NONE",
    "no reduce tasks": "-input ../odd.txt -mapper cat -reducer false -numReduceTasks 0",
    "odd bytes": "-input ../odd.txt -mapper cat -reducer cat -numReduceTasks 3",
    "a header in each file": "-input ../headed -mapper \"awk 'NR > 1'\" -reducer 'wc -l'",
    "returns in output": "-input ../prose/a.txt -mapper \"tr ' ' '\\r'\" -reducer 'uniq -c' "
    "-numReduceTasks 2",
    "compressed input": "-input '../packed/*.{gz,bz2,deflate,none}',../prose/b.txt -mapper cat -reducer uniq",
    "no shell": "-input ../odd.txt -mapper 'sed -e s/$/|$HOME*/ -e\"s/a/ \\\\/\"' -numReduceTasks 0",
    "empty reducers": "-input ../one.txt -mapper cat -reducer 'wc -l' -numReduceTasks 4",
    "empty input": "-input ../empty.txt -mapper 'echo made up' -reducer cat",
    "empty properties": "-D mapred.textoutputformat.separator= -D stream.map.output.field.separator= "
    "-D stream.reduce.input.field.separator= -D stream.num.map.output.key.fields= "
    "-input ../prose/a.txt -mapper cat -reducer cat -numReduceTasks 2",
    "blank separator": "-D mapred.textoutputformat.separator=' ' -input ../table.txt "
    "-mapper cat -reducer NONE",
    "lazy output": "-input ../one.txt -mapper cat -reducer cat -numReduceTasks 5 -lazyOutput",
    "key of two fields": f"{DOTS.replace('=4', '=2')} -input ../addresses.txt -mapper cat -reducer "
    "'cut -f 1' "
    "-numReduceTasks 3",
    "long separators": "-D stream.map.output.field.separator=:: -D stream.num.map.output.key.fields=2 "
    "-D stream.reduce.input.field.separator=' = ' -D stream.reduce.output.field.separator=: "
    "-D stream.num.reduce.output.key.fields=3 -D mapred.textoutputformat.separator='<>' "
    "-input ../colons.txt -mapper cat -reducer cat -numReduceTasks 2",
    "field partitioner": f"{DOTS} {PARTITION}=-k1,2 -input ../addresses.txt -mapper cat {BY_FIELDS} "
    "-numReduceTasks 5",
    "byte positions": f"{DOTS} {PARTITION}='-k 2.2,3.1 -k7 -k1.1,1.2 -k4.2' -input ../addresses.txt "
    "-mapper cat "
    f"{BY_FIELDS} -numReduceTasks 6",
    "old partitioner names": f"{WHOLE} -D num.key.fields.for.partition=1 -D "
    "mapred.text.key.partitioner.options=-k2 "
    f"-input ../table.txt -mapper cat {BY_FIELDS} -numReduceTasks 4",
    "partitioner, no options": f"-input ../odd.txt,../prose/a.txt -mapper cat -reducer 'cut -f 1' "
    f"{BY_FIELDS} -numReduceTasks 5",
    "partitioner, bad UTF-8": f"{PARTITION}=-k1.2 -input ../odd.txt -mapper cat {BY_FIELDS} "
    "-numReduceTasks 7",
    "long field separator": f"{WHOLE} -D map.output.key.field.separator=:: {PARTITION}='-k2,2 -k3.1,3.2' "
    f"-input ../colons.txt -mapper cat {BY_FIELDS} -numReduceTasks 5",
    "numeric, reversed": f"{WHOLE} {COMPARE}=-k2,2nr -input ../table.txt -mapper cat -reducer cat",
    "secondary sort": f"{WHOLE} {COMPARE}='-k1,1r -k2,2n' {PARTITION}=-k1,1 -input ../table.txt -mapper cat "
    f"-combiner cat -reducer cat {BY_FIELDS} -numReduceTasks 3",
    "global flags": f"{DOTS} -D mapred.output.key.comparator.class={LIB}.KeyFieldBasedComparator "
    "-D mapred.text.key.comparator.options='-n -k3,3 -k1,1r -k2,2 -k4,4' -input ../addresses.txt -mapper cat "
    "-numReduceTasks 2",
    "whole key reversed": f"{COMPARE}=-r -input ../prose {COUNT} -numReduceTasks 2",
    "key and value input": "-D mapreduce.input.keyvaluelinerecordreader.key.value.separator=:: "
    "-D stream.map.input.field.separator=@ -input ../colons.txt,../one.txt -inputformat "
    "KeyValueTextInputFormat "
    "-mapper cat",
    "identity mapper": "-D mapreduce.job.output.key.class=org.apache.hadoop.io.Text "
    f"-input ../odd.txt -inputformat KeyValueTextInputFormat -mapper {LIB}.IdentityMapper "
    f"-reducer {LIB}.IdentityReducer -numReduceTasks 2",
    "offsets": "-input ../odd.txt -numReduceTasks 0",
    "offsets on stdin": "-D stream.map.input.ignoreKey=false -input ../odd.txt -mapper cat",
    "lines for each map": "-D mapred.line.input.format.linespermap=25 -input ../colons.txt "
    f"-inputformat {LIB}.NLineInputFormat -mapper 'tail -n 2'",
    "keys only": "-D stream.reduce.output=keyonlytext -input ../prose/a.txt -mapper cat -reducer 'cut -f 1'",
    "keys only, map only": "-D stream.map.output=keyonlytext -input ../odd.txt -mapper cat -reducer NONE",
    "aggregate": "-files ../kinds.py -input ../table.txt -mapper kinds.py -reducer aggregate "
    "-numReduceTasks 3",
    "gzip output": f"{COMPRESS} -D mapred.output.compression.codec={CODEC}.GzipCodec -input ../prose {COUNT}",
    "default codec": f"{COMPRESS} -input ../prose {COUNT} -numReduceTasks 2",
    "files and archives": "-files ../one.txt#renamed,../plain.sh -archives ../bundle.tgz,../bundle.zip#z "
    "-input ../empty.txt -mapper 'plain.sh renamed bundle.tgz/in/x z/in/x' -numReduceTasks 0",
    "variables": "-D my.own-setting='a b' -D mapreduce.job.name=named -files ../variables.sh -cmdenv A=1=2 "
    "-cmdenv 'B=cut short' -input ../one.txt -mapper variables.sh -reducer variables.sh -numReduceTasks 1",
    "failure forgiven": '-D stream.non.zero.exit.is.failure=false -input ../one.txt -mapper "sh -c '
    "'cat; exit 3'\"",
    "counters": "-files ../counting.sh -input ../prose -mapper counting.sh -reducer counting.sh "
    "-numReduceTasks 2",
}


def archives():
    tar, zipped = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w:gz") as archive:
        member = tarfile.TarInfo("in/x")
        member.size = 4
        archive.addfile(member, io.BytesIO(b"tar\n"))
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("in/x", "zip\n")
    return {"bundle.tgz": tar.getvalue(), "bundle.zip": zipped.getvalue()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, folder = random.Random(1), tmp_path_factory.mktemp("hadoop")
    addresses = dict.fromkeys(".".join(str(rng.randint(1, 30)) for _ in range(4)) for _ in range(700))
    numbers = [number / 8 if number % 8 else number // 8 for number in rng.sample(range(-9000, 9000), 600)]
    numbers += [10**25, 10**25 + 1]
    python = f"#!{sys.executable}\nimport sys\n"
    files = {
        "prose/a.txt": prose(1, 900),
        "prose/b.txt": prose(2, 400),
        "prose/_ignored": b"never read\n",
        "packed/a.gz": gzip.compress(prose(3, 50)),
        "packed/b.bz2": bz2.compress(prose(4, 50)),
        "packed/c.deflate": zlib.compress(prose(5, 50)),
        "headed/a.csv": b"name\n" + b"row\n" * 200_000,
        "headed/b.csv": b"name\n" + b"row\n" * 10,
        "one.txt": b"only\n",
        "empty.txt": b"",
        "odd.txt": b"\xef\xbb\xbfbom\r\n\ncaf\xe9\tx\ty\r\xff\xfe\n\x01\na\x01\na\tb\n"
        b"\x00z\t\n\xe2\x82 cut\nlast",
        "addresses.txt": "\n".join(addresses),
        "colons.txt": "".join(f"{n}{':' * (n % 5)}b{n % 7}::c{n}:d::e\n" for n in range(90)),
        "table.txt": "".join(
            f"{rng.choice(['fig', 'figs', 'é', 'kiwi'])}\t{number}\tx\n" for number in numbers
        ),
        "words.py": f"{python}for word in sys.stdin.buffer.read().split():\n "
        "sys.stdout.buffer.write(word + b'\\t1\\n')",
        "total.py": f"{python}from itertools import groupby\n"
        "for word, rows in groupby(map(bytes.split, sys.stdin.buffer), lambda row: row[0]):\n"
        " sys.stdout.buffer.write(b'%s\\t%d\\n' % (word, sum(int(row[1]) for row in rows)))",
        "kinds.py": f"{python}for name, number, _ in map(str.split, sys.stdin):\n"
        " whole = int(float(number)) % 1000 - 500\n"
        " for kind in 'LongValueSum longvaluemax LongValueMin StringValueMax StringValueMin "
        "UniqValueCount'.split():\n"
        "  print(f'{kind}:{kind}:{name}\\t{whole}')\n"
        " print(f'ValueHistogram:h{name}\\t{whole % 9}\\nValueHistogram:w\\t{name}\\t{whole % 5}')\n"
        " for scale in (2**-30, 0.25, 2**20):\n"
        "  print(f'DoubleValueSum:{scale}{name}\\t{whole * scale}')",
        "ones.sh": """awk '{for (n = 1; n <= NF; n++) print $n, 1}'""",
        "sum.sh": """awk '{sums[$1] += $2} END {for (word in sums) print word, sums[word]}' | sort""",
        "plain.sh": 'cat "$@"',
        "variables.sh": "#!/bin/sh\ncat\nenv | grep -E '^(A|B|my_own_setting|mapreduce_job_(name|reduces)|"
        "map(reduce|red)_task_(partition|is_?map)|(mapreduce_)?map_input_(file|start|length))=' | sort",
        "counting.sh": "#!/bin/sh\necho reporter:status:busy >&2\necho reporter:counter:bad,1 >&2\n"
        "while read -r line; do echo 'reporter:counter:My group,lines,2' >&2; done\n"
        "printf 'reporter:counter:My group,tasks,-1' >&2\necho a; echo b",
        "hosts": f"127.0.0.1 localhost {socket.gethostname()}\n",
    }
    put(folder, files | archives())
    return folder


def hadoop(folder, words):
    jars = TOOLS / "hadoop" / "streaming"
    assert jars.is_dir(), "run tools/install-hadoop"
    (folder / "log4j.properties").write_text(
        "log4j.rootLogger=INFO,e\nlog4j.appender.e=org.apache.log4j.ConsoleAppender\n"
        "log4j.appender.e.target=System.err\nlog4j.appender.e.layout=org.apache.log4j.SimpleLayout\n"
    )
    # With a hosts file of its own, Java asks no name server for this machine's address.
    java = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        f"-Djdk.net.hosts.file={folder.parent}/hosts",
    ]
    properties = [f"hadoop.tmp.dir={folder}/tmp", f"mapreduce.jobtracker.staging.root.dir={folder}/tmp"]
    properties += ["mapreduce.client.progressmonitor.pollinterval=20", "mapreduce.task.io.sort.mb=4"]
    main = ["-cp", f"{folder}:{jars}/*", "org.apache.hadoop.streaming.HadoopStreaming"]
    return run([*java, *main, *(f"-D{setting}" for setting in properties), *words], folder)


@pytest.mark.parametrize("case", CASES)
def test_every_part_is_hadoops(folder, case):
    words = [*shlex.split(CASES[case]), "-output", "out"]
    theirs, ours = (folder / f"{engine}-{list(CASES).index(case)}" for engine in ("hadoop", "mapfold"))
    theirs.mkdir()
    ours.mkdir()
    log = hadoop(theirs, words).stderr
    summary = run([*MAPFOLD, "streaming", *words], ours).stderr
    assert any(parts(theirs / "out").values())
    assert parts(ours / "out") == parts(theirs / "out")
    assert (ours / "out" / "_SUCCESS").exists()
    read, written = (int(re.findall(rf"{name} records=(\d+)", log)[-1]) for name in ("Map input", "output"))
    assert f"{read:,} read, {written:,} written" in summary
    own_counters = re.compile(r"^\s+((?:lines|tasks)=-?\d+)$", re.M)
    assert set(own_counters.findall(summary)) == set(
        own_counters.findall(log.rpartition("completed success")[2])
    )


def test_an_mrjob_job_for_hadoop_sorts_as_it_does_there(folder):
    script, place = Path(__file__).parent / "jobs" / "catalogue.py", folder / "mrjob"
    place.mkdir()
    task = f"{TOOLS}/mrjob/bin/python {script}"
    line = (
        f"-D stream.num.map.output.key.fields=2 {PARTITION}=-k1,1 {COMPARE}='-k1,1r -k2,2nr' "
        f"-cmdenv JOB=Ranked {BY_FIELDS} -input ../prose -output theirs -numReduceTasks 3 "
        f"-mapper '{task} --mapper' -reducer '{task} --reducer'"
    )
    hadoop(place, shlex.split(line))
    line = "-r hadoop -D mapreduce.job.reduces=3 ../prose -o ours"
    run([*MAPFOLD, "mrjob", script, *line.split()], place, env={"JOB": "Ranked"})
    assert parts(place / "ours") == parts(place / "theirs")
