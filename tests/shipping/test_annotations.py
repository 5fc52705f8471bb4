import subprocess
import sys

import pytest

SCRIPT = """
import struct, typing
from typing import Annotated, Optional
import msgspec
import mapfold as mf

LOWEST = 1
Id = int | str
LAYOUT = struct.Struct("<h")

class Leaf(msgspec.Struct):
    n: int

class Row({base}):
    field: {annotation}

def parse(text):
    return LAYOUT.pack(len(typing.get_type_hints(Row)))

assert mf.items([""]).map(parse).collect(workers=1) == [b"\\1\\0"]
"""


@pytest.mark.parametrize(
    ("base", "annotation"),
    [
        ("typing.TypedDict", '"Leaf"'),
        ("typing.NamedTuple", '"Leaf | None"'),
        ("msgspec.Struct", 'list[Optional["Leaf"]]'),
        ("msgspec.Struct", '"tuple[Id, Annotated[int, msgspec.Meta(ge=LOWEST)]]"'),
    ],
)
def test_what_a_quoted_annotation_names_is_shipped(tmp_path, base, annotation):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.format(base=base, annotation=annotation))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the type statement is from Python 3.12")
@pytest.mark.parametrize("value", ["int | list[Json]", "list[OnlyForTypeCheckers]"])
def test_an_alias_is_worked_out_as_late_as_in_the_driver(apply, value):
    exec(f"type Json = {value}\ndef name(_: Json): return Json.__name__", namespace := {})
    assert apply(namespace["name"]) == ["Json"]
