import errno
import gzip
import io
import os
import shutil
import tarfile
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import placed, records, saved

import mapfold as mf
from mapfold.errors import DataError, JobFailed, UsageError
from mapfold.formats.files import WholeFiles
from mapfold.formats.items import Items
from mapfold.formats.text import TextSource


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Files that hold their own names, in a current folder whose name looks like a pattern."""
    root = tmp_path / "my [data]"
    for name in ["b.txt", "a.txt", "a[1].txt", "a1.txt", "sub/c.txt", "_x.txt", ".y", "_tmp/z", "[s]/d.txt"]:
        saved(root / name, name)
    monkeypatch.chdir(root)
    return root


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (".", ["[s]/d.txt", "a.txt", "a1.txt", "a[1].txt", "b.txt", "sub/c.txt"]),
        ("a[1].txt", ["a[1].txt"]),
        ("a[0-9].txt", ["a1.txt"]),
        ("[s]/*.txt", ["[s]/d.txt"]),
        ("**/c.txt", ["sub/c.txt"]),
        ("../*/a[1].txt", ["a[1].txt"]),
        ("sub/**", ["sub/c.txt"]),
        ("s*", ["sub/c.txt"]),
        ("_x.txt", ["_x.txt"]),
        (["b.txt", "sub/../a.txt"], ["a.txt", "b.txt"]),
    ],
)
def test_what_a_path_names(folder, paths, expected):
    source = TextSource(paths)
    os.chdir("/")
    assert records(source) == expected


def test_a_partition_is_not_hidden_and_what_is_passed_over_is_named(tmp_path):
    by_tools = [
        "_SUCCESS",
        ".a.crc",
        ".DS_Store",
        "._year=1",
        "_temporary/0/a",
        ".day=1.0123abcd.mapfold/parts/a",
    ]
    for name in ["_year=1/a", "_year=1/_b", ".env", *by_tools]:
        saved(tmp_path / name, name)
    source = TextSource(tmp_path).survey()
    assert records(source) == ["_year=1/a"]
    [note] = source.survey_notes()
    assert note.startswith(f"Passed over {tmp_path}/.env, {tmp_path}/_year=1/_b: ")


@pytest.mark.parametrize("name", ["_a.txt", ".a.txt", "sub/_a/b.txt", "_temporary/0/part-00000"])
def test_a_folder_whose_data_is_all_passed_over_is_refused(tmp_path, name):
    saved(tmp_path / "in/_SUCCESS", "")
    saved(tmp_path / "other", "a")
    assert records(TextSource(tmp_path / "in")) == []
    saved(tmp_path / "in" / name, "a")
    with pytest.raises(UsageError, match=r"all that the input .*/in holds is passed over"):
        TextSource([tmp_path / "in", tmp_path / "other"]).survey()


@pytest.mark.parametrize(
    ("pattern", "call"), [("*/*.txt", "listdir"), ("**/c.txt", "lstat"), ("*/*", "stat")]
)
def test_a_glob_does_not_pass_over_a_folder_that_it_may_not_read(folder, monkeypatch, pattern, call):
    real = getattr(os, call)

    def guarded(path, **options):
        if "/sub" in str(path):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real(path, **options)

    source = TextSource(pattern)
    monkeypatch.setattr(os, call, guarded)  # modes would not stop root
    with pytest.raises(UsageError, match=r"/sub.*: Permission denied"):
        source.survey()


def by_rename(path, other):
    os.rename(other, path)


def by_copying_over(path, other):
    shutil.copy2(other, path)


def by_renaming_the_folder(path, other):
    os.rename(path.parent, path.parent.with_name("gone"))
    os.rename(other.parent, path.parent)


@pytest.mark.parametrize("swap", [by_rename, by_copying_over, by_renaming_the_folder])
def test_a_swap_that_keeps_size_and_time_is_noticed(tmp_path, swap):
    path, other = saved(tmp_path / "in/a", "old"), saved(tmp_path / "next/a", "new")
    for each in (path, other):
        os.utime(each, (1, 1))
    source = TextSource(path).survey()
    time.sleep(0.02)  # the file system's clock moves in ticks
    source.check_unchanged()
    swap(path, other)
    with pytest.raises(JobFailed, match="in/a has changed"):
        source.check_unchanged()
    assert TextSource(path).survey().splits(100) != source.splits(100)


def test_a_new_mode_or_link_is_no_swap(tmp_path):
    source = TextSource(path := saved(tmp_path / "a", "old")).survey()
    time.sleep(0.02)
    for change in (lambda: path.chmod(0o400), lambda: os.link(path, tmp_path / "backup")):
        change()
        source.check_unchanged()
    assert list(source.read(source.splits(100)[0])) == ["old"]


def test_links_are_followed_but_not_round_in_circles(folder):
    (folder / "sub/loop").symlink_to(folder / "sub")
    (folder / "sub/link.txt").symlink_to(folder / "b.txt")
    assert records(TextSource(f"file://{folder}/sub")) == ["sub/c.txt", "b.txt"]
    (folder.parent / "short").symlink_to(folder / "sub")
    assert records(TextSource(f"{folder.parent}/short/../a.txt")) == ["a.txt"]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("*.csv", "no file matches"),
        (["a.txt", "gone.txt"], "gone.txt"),
        ("pipe", "is a pipe"),
        ([], "empty"),
        ("", "must be a path"),
        (None, "must be a path"),
        (io.StringIO("a.txt"), "must be a path"),
        ("nosuch://bucket/key", "no file system is known for nosuch://"),
        ("ftp://me:secret@127.0.0.1/a", r"^an input has a password in its URL(?!.*secret)"),
    ],
)
def test_what_is_refused(folder, paths, message):
    os.mkfifo("pipe")
    with pytest.raises(UsageError, match=message):
        TextSource(paths).survey()


@pytest.mark.parametrize(
    ("sizes", "suffix", "expected"),
    [
        ([2400], "", [[800], [800], [800]]),
        ([300, 300, 1400], "", [[300, 300, 400], [1000]]),
        ([1010, 990, 1020, 980], "", [[1010], [990], [1020], [980]]),
        ([1100, 900], "", [[1000], [100, 900]]),
        ([0, 100, 140, 3000, 200, 60], ".gz", [[0, 100, 140], [3000], [200, 60]]),
    ],
)
def test_splits_are_even_and_prefer_the_edges_of_files(tmp_path, sizes, suffix, expected):
    for number, size in enumerate(sizes):
        saved(tmp_path / f"{number}{suffix}", "x" * size)

    def shape(source):
        return [[piece.size for piece in split] for split in source.survey().splits(1000)]

    assert shape(TextSource(tmp_path)) == expected
    assert shape(TextSource(tmp_path, split=False)) == [[size] for size in sizes]


@given(st.lists(st.tuples(st.integers(0, 60), st.booleans()), max_size=6), st.integers(1, 400))
def test_any_mix_of_files_is_read_once_in_order(files, split_size):
    with tempfile.TemporaryDirectory() as folder:
        for number, (count, packed) in enumerate(files):
            text = "".join(f"{number} {line}\n" for line in range(count)).encode()
            saved(Path(folder, f"{number}{'.gz' * packed}"), gzip.compress(text) if packed else text)
        expected = [f"{number} {line}" for number, (count, _) in enumerate(files) for line in range(count)]
        assert records(TextSource(folder), split_size) == expected


def test_nothing_to_read_is_one_empty_split(tmp_path):
    for source in (TextSource(tmp_path), Items([])):
        assert len(source.survey().splits(100)) == 1
        assert placed(source) == []


def test_whole_files_open_decompressed_and_seekable(tmp_path):
    plain = saved(tmp_path / "in/a.txt", "one\ntwo\n")
    with tarfile.open(tmp_path / "in/b.tar.GZ", "w:gz") as archive:
        archive.add(plain, "inner")
    first, second = records(WholeFiles(tmp_path / "in"), 1)
    with first.open() as file:
        assert (first.path, list(file)) == (str(plain), [b"one\n", b"two\n"])
    with second.open() as file, tarfile.open(fileobj=file) as archive:
        assert archive.getnames() == ["inner"]
        assert archive.extractfile("inner").read() == b"one\ntwo\n"
        assert file.seek(0, os.SEEK_END) == len(gzip.decompress((tmp_path / "in/b.tar.GZ").read_bytes()))
    saved(plain, "another length")
    with pytest.raises(DataError, match="has changed"), first.open() as file:
        file.read()


@pytest.mark.parametrize("split_size", [1, 100, 10**6])
def test_items_keep_their_order_and_index(split_size):
    assert placed(Items(str(n) for n in range(50)), split_size) == [(n, str(n)) for n in range(50)]


def test_a_few_items_spread_over_workers():
    source = Items(["a", "b", "c", "d"])
    assert len(source.splits(max(source.smallest_split, source.size() // 8))) == 4
    assert Items([b"x" * 1000] * 10).size() == 10_000
    assert source.reader().size() == 0


def test_items_are_listed_at_once():
    things = [1, 2]
    source = Items(things)
    things.append(3)
    assert records(source) == [1, 2]
    with pytest.raises(UsageError, match="iterable"):
        Items(5)


def test_a_change_that_may_be_of_attributes_alone_says_so(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("a\n")

    def set_the_same_mode(_):
        before = path.stat()
        while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of a file system is coarse
            path.chmod(before.st_mode)

    with pytest.raises(mf.JobFailed, match="may only have set its attributes"):
        mf.text(path).map(set_the_same_mode).collect(workers=0)
