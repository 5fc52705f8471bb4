"""`log_dir` at a URL, on real servers."""

import pytest

import mapfold as mf
from mapfold.cli import report
from mapfold.driver import log_dir

pytestmark = pytest.mark.services


def test_logs_are_uploaded_found_and_removed_when_old(base, tree, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(log_dir, "MOST_LOGS", 2)
    for name in "abc":
        mf.items([1]).write(tmp_path / name, workers=0, log_dir=f"{base}/logs")
    assert (len(tree()), capsys.readouterr().err) == (2, "")
    report.main([str(tmp_path / "b"), "--log-dir", f"{base}/logs", "-o", "-"])
    assert f'"output":"{tmp_path}/b"' in capsys.readouterr().out
    with pytest.raises(mf.MapfoldError, match="no job log"):
        report.main([str(tmp_path / "a"), "--log-dir", f"{base}/logs", "-o", "-"])
