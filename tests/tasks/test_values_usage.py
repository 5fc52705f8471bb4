"""A reducer gets plain tuples only if it could not tell."""

import importlib.util

import pytest

from mapfold.shuffle.views import Values
from mapfold.tasks.values_usage import values_for


@pytest.mark.parametrize(
    ("source", "given"),
    [
        ("def reducer(k, v): yield sum(v) / len(v)", tuple),
        ("def reducer(k, v): return [max(v, key=abs), sorted(v)[:2]]", tuple),
        ("def reducer(k, v): yield v[0], v[-1], ','.join(v), tuple(v)", tuple),
        ("def reducer(k, v): yield v[k]", Values),
        ("def reducer(k, v): yield k.join(v)", Values),
        ("def reducer(k, v): yield k, v", Values),
        ("def reducer(k, v): return v[:3]", Values),
        ("def reducer(k, v): yield len(v), type(v)", Values),
        ("def reducer(k, v): yield max(v, ())", Values),
        ("def reducer(k, v): yield min([], default=v)", Values),
        ("def reducer(k, v): yield (lambda: v)()", Values),
        ("def reducer(k, v): yield locals()", Values),
        ("def reducer(k, v, sum=type): yield sum(v)", Values),
        ("sum = type\ndef reducer(k, v): yield sum(v)", Values),
        ("def reducer(k, v): yield [len(v) for len in [type]]", Values),
        ("def reducer(*pair): yield pair", Values),
        ("reducer = lambda k, v: [v]", Values),
    ],
)
def test_what_a_reducer_is_given(tmp_path, source, given):
    (tmp_path / "job.py").write_text(source)
    spec = importlib.util.spec_from_file_location("job", tmp_path / "job.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    (values,) = values_for(module.reducer)([(1, 2)])
    assert (type(values), values) == (given, (1, 2))
