import os

import pytest

from mapfold.shuffle.runfile import RunLost, RunWriter, read_local, scan

BLOCKS = [b"first" * 20, b"second", b"third"]


def written(path, compress):
    with RunWriter("node", str(path), compress=compress) as writer:
        for block in BLOCKS:
            writer.add(block)
        return writer.finish()


@pytest.mark.parametrize("compress", [False, True])
def test_every_changed_or_missing_byte_is_noticed(tmp_path, compress):
    path = tmp_path / "run"
    run = written(path, compress)
    assert [block for block, _ in scan(read_local, run)] == BLOCKS
    whole = path.read_bytes()
    assert (BLOCKS[0] in whole) != compress
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(RunLost):
                list(scan(read_local, run))
    path.unlink()
    with pytest.raises(RunLost, match="No such file"):
        list(scan(read_local, run))


def test_an_unfinished_run_leaves_no_file(tmp_path):
    with RunWriter("node", str(tmp_path / "run")) as writer:
        writer.add(b"half")
    assert os.listdir(tmp_path) == []
