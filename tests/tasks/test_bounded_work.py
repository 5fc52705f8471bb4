"""Memory and work that must not grow with the data."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import mapfold as mf
from mapfold.cli import streaming
from mapfold.shuffle.columns import Numbers
from mapfold.tasks.outlet import Outlet


def test_one_large_value_under_many_keys_is_not_copied_all_at_once():
    def fan_out(size):
        document = "x" * size
        for word in list(range(2000)):
            yield word, ("in", document)

    job = mf.items([1] * 10 + [50_000]).flat_map(fan_out).reduce(lambda word, places: [len(places)])
    tracemalloc.start()
    try:
        assert job.collect(workers=0, memory="150MB", split_size="1MB") == [11] * 2000
        assert tracemalloc.get_traced_memory()[1] < 50e6  # the values come to 100 MB
    finally:
        tracemalloc.stop()


def test_indexing_both_ends_of_a_large_group_decodes_it_about_once(monkeypatch):
    decoded, objects = [], Numbers.objects
    monkeypatch.setattr(Numbers, "objects", lambda column: decoded.append(len(column)) or objects(column))

    def spread(key, values):
        yield sum(values[n] - values[0] + values[-1] for n in range(len(values)))

    job = mf.items((0, n) for n in range(5000)).reduce(spread)
    assert job.collect(workers=0, memory="4MB") == [sum(range(5000)) + 4999 * 5000]
    assert 1 < len(decoded) < 200
    assert sum(decoded) < 15_000


def test_records_read_from_another_thread_never_drain_the_outlet(monkeypatch):
    drainers, drain = set(), Outlet.drain

    def watched(outlet):
        drainers.add(threading.get_ident())
        drain(outlet)

    def threaded(records):
        with ThreadPoolExecutor(1) as pool:
            while (record := pool.submit(next, records, None).result()) is not None:
                yield record

    monkeypatch.setattr(Outlet, "drain", watched)
    monkeypatch.setattr(Outlet, "relieved", property(lambda _: True, lambda *_: None), raising=False)
    blobs = [bytes([n]) * 100_000 for n in range(5)]
    assert mf.items(blobs).map_partitions(threaded).collect(workers=0, split_size="1GB") == blobs
    assert drainers == {threading.get_ident()}


def test_a_streaming_map_spills_as_it_goes(tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{n % 5000}\tsome value\n" for n in range(1_000_000)))
    job = ["-input", str(tmp_path / "in.txt"), "-output", str(tmp_path / "out"), "-mapper", "cat"]
    job += ["-reducer", "wc -l", "--workers", "0", "--memory", "120MB", "--split-size", "1GB", "--quiet"]
    tracemalloc.start()
    try:
        assert streaming.main(job) == 0
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()
    assert (tmp_path / "out/part-00000").read_text().split() == ["1000000"]
