import pytest

import mapfold as mf


@pytest.fixture
def scratch(tmp_path):
    return tmp_path / "scratch"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def twenty(tmp_path):
    """The lines 1 to 20. Line 7 starts at byte 12."""
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(1, 21)))
    return mf.text(tmp_path / "in.txt")
