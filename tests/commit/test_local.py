import os
import struct
from pathlib import Path

import pytest
from outputs import CommitRules, finish, killed_at_each_step, lines, opened
from reading import saved

from mapfold.driver import commit
from mapfold.driver.commit import local
from mapfold.driver.commit.ownership import users_own
from mapfold.errors import UsageError


class TestLocalFolder(CommitRules):
    @pytest.fixture
    def base(self, tmp_path):
        return tmp_path

    @pytest.fixture
    def put(self):
        return lambda path, data: saved(Path(path), data)

    @pytest.fixture
    def tree(self, base):
        return lambda: sorted(
            str(p.relative_to(base)) for p in base.rglob("*") if p.is_file() or not os.listdir(p)
        )


def disk_steps():
    return [(os, "rename"), (os, "unlink"), (os, "rmdir"), (local, "_exchange")]


def without_exchange():
    local._exchange = lambda *_: False


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_step_leaves_one_whole_output(tmp_path):
    out = tmp_path / "out"
    for _ in killed_at_each_step(out, disk_steps, "fork"):
        assert lines(out) in (["old"] * 3, ["new"] * 2)
        assert (out / "_SUCCESS").exists()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_where_folders_cannot_be_swapped_the_next_job_undoes_half_a_swap(tmp_path):
    out = tmp_path / "out"
    assert sum(not out.exists() for _ in killed_at_each_step(out, disk_steps, "fork", without_exchange)) == 1


def test_half_a_swap_is_not_read_as_a_missing_partition_and_survives_mkdir(tmp_path):
    finish(opened(tmp_path / "day=1"), "one")
    finish(opened(out := tmp_path / "day=2"), "two")
    staging = Path(local.LocalFolder(str(out)).staging)
    (staging / "new").mkdir(parents=True)
    out.rename(staging / "old")
    with pytest.raises(UsageError, match="only half committed"):
        lines(tmp_path)
    out.mkdir()
    commit.clean(out)
    assert lines(tmp_path) == ["one", "two"]


def test_a_renamed_part_or_a_link_is_the_users(tmp_path):
    finish(opened(out := tmp_path / "out"), "a")
    (out / "part-r-00000").rename(out / "part-r-00000.keep")
    with pytest.raises(UsageError, match=r"it holds 'part-r-00000\.keep'"):
        opened(out, overwrite=True)
    (out / "part-r-00000.keep").rename(tmp_path / "moved")
    (out / "part-r-00000").symlink_to(tmp_path / "moved")
    with pytest.raises(UsageError, match="it holds 'part-r-00000"):
        opened(out, overwrite=True)
    (out / "part-r-00000").unlink()
    finish(opened(out, overwrite=True), "b")
    assert lines(out) == ["b"]


@pytest.mark.parametrize(
    ("names", "own"),
    [
        ("part-00000 part-00004 .part-00004.crc ._SUCCESS.crc .DS_Store", ""),
        ("part-00000-f3-c000.parquet part-00000-f3-c001.parquet part-00002-f3-c000.parquet", ""),
        ("part-r-00000.gz part-r-00001.gz part-r-00001", "part-r-00001"),
        ("part-m-00000 part-m-00000.bak", "part-m-00000.bak"),
        ("part-m-00000 part-m-00002", "part-m-00002"),
    ],
)
def test_in_an_output_from_elsewhere_names_tell_what_is_the_users(names, own):
    assert users_own(["_SUCCESS", *names.split()], label=None) == own.split()


def test_an_access_list_is_kept(tmp_path):
    """Without it, the mode alone would open the new output to its whole group."""
    owner, user, group, mask, others = 1, 2, 4, 16, 32
    entries = [(owner, 7, -1), (user, 5, 4321), (group, 0, -1), (mask, 5, -1), (others, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    finish(opened(out := tmp_path / "out"), "old")
    os.setxattr(out, "system.posix_acl_access", access)
    finish(opened(out, overwrite=True), "new")
    assert os.getxattr(out, "system.posix_acl_access") == access


def test_overlap_through_links(tmp_path):
    out = tmp_path / "out"
    finish(opened(out), "a")
    (tmp_path / "folder").symlink_to(out)
    (tmp_path / "file").symlink_to(out / "part-r-00000")
    for output, source in [("folder", "out"), ("out", "folder/part-r-00000"), ("out", "file"), (".", "out")]:
        with pytest.raises(UsageError, match="overlaps the input"):
            opened(tmp_path / output, overwrite=True, inputs=[str(tmp_path / source)])
    assert lines(out) == ["a"]


def test_an_empty_folder_behind_a_link_is_replaced_and_stays_private(tmp_path):
    (tmp_path / "real").mkdir(mode=0o700)
    (tmp_path / "link").symlink_to("real")
    with pytest.raises(UsageError, match="already exists"):
        opened(tmp_path / "link")
    finish(opened(tmp_path / "link", overwrite=True), "a")
    assert (tmp_path / "link").is_symlink()
    assert (lines(tmp_path / "real"), (tmp_path / "real").stat().st_mode & 0o777) == (["a"], 0o700)
    assert commit.canonical(tmp_path / "link") == str(tmp_path / "real")


def test_folders_above_the_output_are_made_and_a_failure_removes_them(tmp_path):
    out = tmp_path / "a/b" / ("long" * 63)
    opened(out).abandon(keep=True)
    assert os.listdir(tmp_path) == []
    finish(opened(out), "a")
    assert os.listdir(out.parent) == [out.name]


def test_an_output_that_cannot_be_made(tmp_path):
    with pytest.raises(UsageError, match=r"cannot write to the output .*file/out"):
        opened(saved(tmp_path / "file", "") / "out")


def test_a_planted_staging_folder_is_not_followed(tmp_path):
    mine = saved(tmp_path / "mine/parts/precious", "x")
    os.symlink(tmp_path / "mine", local.LocalFolder(str(tmp_path / "out")).staging)
    with pytest.raises(UsageError, match="is a link"):
        opened(tmp_path / "out")
    assert mine.exists()


def test_new_data_is_as_private_as_the_output_that_it_replaces(tmp_path):
    out = tmp_path / "out"
    finish(opened(out), "old")
    group = 4321 if os.geteuid() == 0 else max(os.getgroups(), default=os.getegid())
    os.chown(out, -1, group)
    out.chmod(0o750)
    destination = opened(out, overwrite=True)
    staged = os.stat(os.path.dirname(destination.staged("part")))
    finish(destination, "new")
    assert [(status.st_mode & 0o777, status.st_gid) for status in (staged, out.stat())] == [
        (0o750, group)
    ] * 2


def test_too_long_a_name_is_refused_before_any_work(tmp_path):
    with pytest.raises(UsageError, match="name too long"):
        opened(tmp_path / ("n" * 300))
    assert not os.listdir(tmp_path)
