"""Options, commands, path lists and key options: what each means, and that none is a crash."""

import shlex
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapfold.compat.streaming.arguments import command_words, input_patterns, parse
from mapfold.compat.streaming.job import StreamingJob
from mapfold.compat.streaming.keyspec import KeySpec, parse_key_specs
from mapfold.errors import UsageError

LIB = "org.apache.hadoop.mapred.lib"
BASE = "-input in -output out -mapper cat"


def job(line):
    return StreamingJob(parse(shlex.split(line)), {})


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("grep  -v x", ["grep", "-v", "x"]),
        ('a"b c"d', ["a", "b c", "d"]),
        ("cut -d '' '\"' \\ a\tb", ["cut", "-d", '"', "\\", "a\tb"]),
        ("sh -c 'never closed", ["sh", "-c", "never closed"]),
        ("a | b > $C *", ["a", "|", "b", ">", "$C", "*"]),
    ],
)
def test_a_command_is_cut_as_hadoop_cuts_it(command, words):
    assert command_words(command) == words


def test_hadoops_options_mix_with_mapfolds():
    found = parse(
        shlex.split("""-Da=1 --workers 2 -input x y -D b=2 -q -mapper '"wc -l"' --input z -lazyOutput""")
    )
    assert found.values == {
        "D": ["a=1", "b=2"],
        "input": ["x", "y", "z"],
        "mapper": ["wc -l"],
        "lazyOutput": [""],
    }
    assert found.others == ["--workers", "2", "-q"]


def test_commas_and_braces_in_an_input():
    assert input_patterns("a,{b,c{d,e}}/[^x],,f{") == [["a"], ["b/[!x]", "cd/[!x]", "ce/[!x]"], ["f{"]]
    with pytest.raises(UsageError, match="too many paths"):
        input_patterns("{a,b}" * 60)


@pytest.mark.parametrize(
    ("options", "specs"),
    [
        ("", ()),
        ("-nr", (KeySpec(numeric=True, reverse=True),)),
        ("-rn", (KeySpec(),)),
        ("-k 2.3,4.5", (KeySpec(2, 3, 4, 5),)),
        ("-k2n,2r -k1 -r", (KeySpec(2, 1, 2, 0, True, True), KeySpec(reverse=True))),
    ],
)
def test_key_options(options, specs):
    assert parse_key_specs(options) == specs


@pytest.mark.parametrize("options", ["-k0", "-k1.0", "-kx", "-k1,2b", "-k" + "9" * 5000, "-k\u0661"])
def test_key_options_that_cannot_be_read(options):
    with pytest.raises(UsageError, match="cannot read the key options"):
        parse_key_specs(options)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("-output out", "-input is required"),
        ("-input in -output out -mapper", "-mapper needs a value"),
        ("-input in -output out -mapper ' '", "-mapper needs a command"),
        ("-input in -output out", "use `-mapper cat`"),
        (f"{BASE} -reduser cat", "did you mean -reducer"),
        (f"{BASE} -numReduceTasks -1", "-numReduceTasks must be a whole number"),
        (f"{BASE} -numReduceTasks 100001", "at most 100,000"),
        (f"{BASE} -io typedbytes", "-io typedbytes is not supported"),
        (f"{BASE} -D stream.map.output=rawbytes", "stream.map.output=rawbytes is not supported"),
        (f"{BASE} -D stream.reduce.input=typedbytes", "stream.reduce.input=typedbytes is not supported"),
        (f"{BASE} -reducer com.example.SumReducer", "com.example.SumReducer is not supported"),
        (f"{BASE} -partitioner com.example.HashPartitioner", "com.example.HashPartitioner is not supported"),
        (f"{BASE} -inputformat SequenceFileInputFormat", "SequenceFileInputFormat is not supported"),
        (f"{BASE} -outputformat {LIB}.MultipleTextOutputFormat", "MultipleTextOutputFormat is not supported"),
        (f"{BASE} -inputreader StreamXmlRecordReader", "-inputreader StreamXmlRecordReader is not supported"),
        (
            f"{BASE} -D mapred.output.value.groupfn.class=a.b.C",
            "group.comparator.class=a.b.C is not supported",
        ),
        (f"{BASE} -D textinputformat.record.delimiter=@", "record.delimiter=@ is not supported"),
        (
            f"{BASE} -D mapred.output.compress=true -D mapred.output.compression.codec=SnappyCodec",
            "SnappyCodec",
        ),
        (f"{BASE} -D stream.map.output.field.separator='\n'", "cannot be a line feed"),
        (f"{BASE} -fs hdfs://elsewhere", "give paths as full URLs"),
        (f"{BASE} -files nowhere.py", "cannot ship nowhere.py"),
        (f"{BASE} -files {__file__}#../up", "give it a plain name"),
        (f"{BASE} -conf {__file__}", "cannot read the configuration"),
    ],
)
def test_what_is_refused_is_named(line, named):
    with pytest.raises(UsageError, match=named):
        job(line)


def test_one_note_names_all_that_has_no_effect():
    tuning = (
        "-D mapreduce.map.memory.mb=4096 -D yarn.app.x=1 -D mine=1 -D mapred.reduce.tasks=2 -libjars a.jar"
    )
    assert job(f"{tuning} {BASE}").notes == [
        "passing over what has no effect here: -libjars, mapreduce.map.memory.mb, yarn.app.x"
    ]


PROPERTIES = [
    *("mapred.reduce.tasks", "mapred.map.tasks", "mapred.task.timeout", "mapreduce.map.maxattempts"),
    *(
        "stream.num.map.output.key.fields",
        "stream.map.output.field.separator",
        "num.key.fields.for.partition",
    ),
    *("mapred.text.key.partitioner.options", "mapred.output.key.comparator.class", "mapred.child.env"),
    *("mapred.cache.files", "mapred.output.compress", "mapred.job.name", "stream.reduce.output", ""),
]
OPTIONS = [
    "-input",
    "-output",
    "-mapper",
    "-reducer",
    "-combiner",
    "-files",
    "-archives",
    "-file",
    "-cmdenv",
    "-conf",
    "-numReduceTasks",
    "-D",
]
SCRAPS = st.lists(
    st.sampled_from([*"-k01nr.,{}=#'\" \t\n\0~é\udcff\\", "9" * 19, "x" * 300, "NONE", "aggregate", "true"]),
    max_size=6,
).map("".join)
PAIRS = st.one_of(
    st.tuples(st.sampled_from(OPTIONS), SCRAPS),
    st.tuples(st.just("-D"), st.builds("{}={}".format, st.sampled_from(PROPERTIES), SCRAPS)),
    st.just(("-partitioner", f"{LIB}.KeyFieldBasedPartitioner")),
    st.tuples(SCRAPS),
)


@given(st.lists(PAIRS, max_size=4))
def test_any_command_line_is_taken_or_refused(pairs):
    with suppress(UsageError):
        made = StreamingJob(parse([word for pair in pairs for word in pair] + BASE.split()), {})
        assert made.name


@given(SCRAPS | st.text())
def test_any_command_keeps_all_but_its_spaces_and_quotes(command):
    unmarked = str.maketrans("", "", " '\"")
    words = command_words(command)
    assert all(words)
    assert "".join(words).translate(unmarked) == command.translate(unmarked)


@given(st.lists(SCRAPS.map("-k".__add__) | SCRAPS).map(" ".join))
def test_any_key_options_are_taken_or_refused(options):
    with suppress(UsageError):
        assert all(spec.field > 0 and spec.byte > 0 for spec in parse_key_specs(options))
