import importlib
import sys
import textwrap

import pytest

import mapfold as mf


@pytest.fixture(params=[0, 1], ids=["in-process", "worker"])
def workers(request):
    return request.param


@pytest.fixture
def apply(workers):
    """Runs a function on each item in a job."""
    return lambda function, *items: mf.items(items or [0]).map(function).collect(workers=workers)


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Writes modules, named as `package__module`, where they can be imported."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    tops = set()

    def write(**sources):
        for name, source in sources.items():
            path = tmp_path / (name.replace("__", "/").replace("INIT", "__init__") + ".py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(source))
            tops.add(name.partition("__")[0])
        importlib.invalidate_caches()

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
        del sys.modules[name]
