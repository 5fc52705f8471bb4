import json
import random

import pytest
from outputs import finish, lines, opened

from mapfold.driver import commit
from mapfold.errors import JobFailed, UsageError
from mapfold.formats.hidden import staging_folder
from mapfold.formats.store import Store
from mapfold.formats.text import TextSource

pytestmark = pytest.mark.services


def test_a_listing_of_several_pages(s3):
    names = [f"{number:04}" for number in range(1100)]
    s3.pipe({f"bucket/many/{name}": name.encode() for name in names}, batch_size=16)
    for pattern in ("s3://bucket/many", "s3://bucket/many/*"):
        source = TextSource(pattern).survey()
        assert source.paths()[1:] == [f"s3://bucket/many/{name}" for name in names]
        assert len(source.splits(1 << 30)) > 10


def test_a_folder_marker_is_no_file(s3):
    s3.call_s3("put_object", Bucket="bucket", Key="marked/", Body=b"")
    s3.pipe_file("bucket/marked/a", b"a")
    assert TextSource("s3://bucket/marked/").survey().paths()[1:] == ["s3://bucket/marked/a"]
    assert lines("s3a://bucket/marked/*") == ["a"]


def test_a_missing_bucket_is_refused_and_not_made(s3):
    with pytest.raises(UsageError, match="there is no bucket s3://nowhere"):
        opened("s3://nowhere/out")
    with pytest.raises(UsageError, match="no file matches"):
        lines("s3://nowhere/in")
    with pytest.raises(UsageError, match="a folder inside s3://bucket"):
        opened("s3://bucket/")
    assert s3.ls("") == ["bucket"]


def test_wrong_keys_are_not_taken_for_a_missing_file(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    s3.clear_instance_cache()
    try:
        with pytest.raises(UsageError, match="cannot read the input s3://bucket/ready: Forbidden"):
            lines("s3://bucket/ready")
        with pytest.raises(UsageError, match="cannot write to the output s3://bucket/out: Forbidden"):
            opened("s3://bucket/out")
    finally:
        s3.clear_instance_cache()


def test_a_commit_that_the_network_cuts_short_is_finished_later(s3, monkeypatch):
    def unreachable(store, url, target):
        if target.endswith("1"):
            raise OSError("no route")
        copy(store, url, target)

    copy = Store.copy
    finish(opened("s3://bucket/cut"), "old")
    destination = opened("s3://bucket/cut", overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(JobFailed, match="no route"):
        patch.setattr(Store, "copy", unreachable)
        finish(destination, "new", "too")
    for pattern in ("s3://bucket/cut", "s3://bucket/cut/part-*", "s3://bucket/"):
        with pytest.raises(UsageError, match="only half committed"):
            lines(pattern)
    destination.prune(keep=[])
    destination.abandon(keep=False)
    commit.clean("s3://bucket/cut")
    assert (lines("s3://bucket/cut"), s3.exists("bucket/cut/_SUCCESS")) == (["new", "too"], True)


def test_a_commit_that_0_2_0_left_half_done_is_finished(s3):
    staging = staging_folder("bucket/earlier")
    plan = {
        "delete": ["_SUCCESS", "part-r-00000", "part-r-00001", ".mapfold/events.jsonl"],
        "copy": [["1-0-0-0", "part-r-00000"], ["events.jsonl", ".mapfold/events.jsonl"]],
    }
    s3.pipe_file("bucket/earlier/part-r-00001", b"old")
    s3.pipe({f"{staging}/parts/1-0-0-0": b"new", f"{staging}/parts/events.jsonl": b"{}"})
    s3.pipe_file(f"{staging}/commit.json", json.dumps(plan).encode())
    destination = opened("s3://bucket/earlier", overwrite=True)
    assert lines("s3://bucket/earlier") == ["new"]
    finish(destination, "newer")
    assert s3.find("bucket/earlier") == ["bucket/earlier/_SUCCESS", "bucket/earlier/part-r-00000"]


def test_a_large_part_is_copied_in_pieces_and_no_upload_is_left(s3, monkeypatch):
    monkeypatch.setattr("mapfold.formats.s3.COPY_PIECE", 5 << 20)
    s3.call_s3("create_multipart_upload", Bucket="bucket", Key="large/part-r-00000")
    text = random.Random(0).randbytes(8 << 20).hex()
    finish(opened("s3://bucket/large"), text)
    assert lines("s3://bucket/large") == [text]
    assert s3.info("bucket/large/part-r-00000")["ETag"].endswith('-4"')
    assert not s3.call_s3("list_multipart_uploads", Bucket="bucket").get("Uploads")
