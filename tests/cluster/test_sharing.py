"""A job on a cluster that it shares with others: what travels, what is refused, and what is left behind."""

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from faults.props import entries
from services.ray import wait_for

import mapfold as mf
from mapfold.backends import surroundings
from mapfold.protocol import Restored
from mapfold.version import __version__

pytestmark = pytest.mark.services

AGENT, WORKER = "ray::Agent", "mapfold.backends.keeper"


def run(*arguments, **options):
    command = [sys.executable, "-P", "-m", "mapfold", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def is_deserted(cluster):
    return not (cluster.running(AGENT) or cluster.running(WORKER))


@pytest.fixture
def cluster(shared_cluster):
    """With nothing kept from the jobs that other tests have failed."""
    gc.collect()
    if shared_cluster.files():
        assert run("clean", "--cluster", shared_cluster.address).returncode == 0
    wait_for(lambda: not shared_cluster.files())
    return shared_cluster


@pytest.fixture
def words(tmp_path):
    (tmp_path / "words.txt").write_text("a b\nb c\n" * 500)
    (tmp_path / "count.py").write_text(
        "def mapper(line):\n    return [(word, 1) for word in line.split()]\n"
        "def reducer(word, counts):\n    yield word, sum(counts)\n"
    )
    return tmp_path / "count.py", tmp_path / "words.txt"


def test_the_script_s_modules_and_data_reach_nodes_that_cannot_see_them(cluster, words):
    home = cluster.scratch / "project"
    (home / "space").mkdir(parents=True)
    (home / "sibling.py").write_text("import threading\nLOCK, SCALE = threading.Lock(), 1")
    (home / "space/leaf.py").write_text("N = 100")
    (home / "job.py").write_text(
        "import os, sibling\n"
        "sibling.SCALE, TABLE, os.environ['MARK'] = 2, dict.fromkeys(range(200_000), 1), '!'\n"
        "def mapper(line):\n"
        "    from space import leaf\n"
        "    with sibling.LOCK:\n"
        "        assert not os.path.exists(__file__)\n"
        "        yield line + os.environ['MARK'], leaf.N * sibling.SCALE + TABLE[7]\n"
        "def reducer(key, values):\n"
        "    yield key, max(values)\n"
    )
    done = run("run", "job.py", words[1], "--cluster", cluster.address, cwd=home)
    assert sorted(done.stdout.splitlines()) == ["a b!\t201", "b c!\t201"], done.stderr


def test_a_shuffle_crosses_nodes_and_leaves_nothing_behind(cluster):
    import ray

    def mapper(n):
        time.sleep(0.1)
        return [(key, (os.stat(cluster_scratch).st_ino, os.urandom(300_000))) for key in range(4)]

    def reducer(key, values):
        yield len({disk for disk, _ in values}), sum(len(blob) for _, blob in values)

    cluster_scratch = str(cluster.scratch)
    job = mf.items(range(60)).flat_map(mapper).reduce(reducer, reducers=2)
    assert job.collect(cluster=cluster.address, split_size=16) == [(2, 18_000_000)] * 4
    assert not cluster.files()
    wait_for(lambda: ray.available_resources().get("CPU") == 2, 10)
    wait_for(lambda: is_deserted(cluster), 15)


def test_a_job_takes_only_the_cpus_that_are_free(cluster):
    import ray

    mf.items([0]).collect(cluster=cluster.address)
    others = ray.util.placement_group([{"CPU": 1}])
    try:
        assert others.wait(30)
        pids = mf.items(range(30)).map(lambda _: time.sleep(0.05) or os.getpid())
        assert len(set(pids.collect(cluster=cluster.address, split_size=16))) == 1
    finally:
        ray.util.remove_placement_group(others)


def test_cpus_just_given_back_are_left_to_settle(cluster, monkeypatch):
    from mapfold.backends.cluster import cpus

    monkeypatch.setattr(cpus, "_last_freed", (0, 0.0))
    monkeypatch.setattr(cpus, "_SETTLING", 60)
    mf.items([0]).collect(cluster=cluster.address)
    pids = mf.items(range(30)).map(lambda _: time.sleep(0.05) or os.getpid())
    assert len(set(pids.collect(cluster=cluster.address, split_size=16))) == 1


def test_a_job_says_that_it_is_waiting_for_a_cpu(cluster, words):
    import ray

    mf.items([0]).collect(cluster=cluster.address)
    others = ray.util.placement_group([{"CPU": 1}] * 2)
    assert others.wait(30)
    command = [sys.executable, "-m", "mapfold", "run", *words, "--cluster", cluster.address]
    said = words[0].with_name("stderr")
    with (
        open(said, "w") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr) as driver,
    ):
        try:
            wait_for(lambda: "waiting for a CPU: all are in use" in said.read_text(), 20)
        finally:
            ray.util.remove_placement_group(others)
        assert len(driver.communicate(timeout=60)[0].splitlines()) == 3


@pytest.mark.parametrize(
    "call", ["placement_group", "placement_group_table", "ask", "remove_placement_group"]
)
def test_ctrl_c_as_a_job_starts_or_ends_leaves_the_cluster_free(call, cluster, monkeypatch):
    import ray

    from mapfold.backends.cluster import cpus, session

    owner = session.Post if call == "ask" else cpus
    real = getattr(owner, call)

    def interrupted(*arguments, **options):
        monkeypatch.undo()
        real(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, call, interrupted)
    with pytest.raises(KeyboardInterrupt):
        mf.items(range(2)).collect(cluster=cluster.address, split_size=16)
    wait_for(
        lambda: {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}, 5
    )
    assert not any(post.users for post in session._session._posts.values())


def test_an_agent_ends_a_job_whose_end_overtook_its_beginning(tmp_path):
    from mapfold.backends.cluster.agent import Agent
    from mapfold.backends.cluster.orders import Briefing

    briefing = Briefing("job", str(tmp_path), None, 1, True, frozenset(), {}, (), surroundings.capture())
    agent = Agent()
    agent.end("run", frozenset(), True)
    agent.begin(__version__, "127.0.0.1", "run", "node", pickle.dumps(briefing), [])
    assert not list(tmp_path.glob("*/*"))


def test_copying_results_does_not_time_out_other_tasks(cluster, monkeypatch):
    from mapfold.backends.cluster.backend import RayBackend
    from mapfold.driver import loop

    def slowly(*arguments):
        monkeypatch.undo()
        time.sleep(2.5)
        return RayBackend.read_ranges(*arguments)

    def mapper(n):
        for _ in range(80 if n else 30):
            time.sleep(0.05)
            mf.increment("steps")
        return n

    monkeypatch.setattr(loop, "_TICK", 0)  # so that one is due together with the result
    monkeypatch.setattr(RayBackend, "read_ranges", slowly)
    job = mf.items(range(2)).map(mapper)
    assert job.collect(cluster=cluster.address, split_size=16, timeout=2, attempts=1, speculate=False) == [
        0,
        1,
    ]


def test_a_backup_overtakes_a_slow_attempt(cluster):
    def mapper(n):
        time.sleep(600 if (n, mf.context().attempt) == (0, 0) else 0.05)
        return n

    assert mf.items(range(8)).map(mapper).collect(cluster=cluster.address, split_size=16) == list(range(8))


def test_records_that_crash_or_hang_are_skipped(cluster):
    def mapper(n):
        return os.abort() if n == 1 else time.sleep(600) if n == 2 else n

    job = mf.items(range(4)).map(mapper)
    assert job.collect(cluster=cluster.address, skip_bad_records=2, timeout=1, speculate=False) == [0, 3]


def test_materialized_records_stay_on_the_nodes_while_they_are_referred_to(cluster):
    from mapfold.backends.cluster.session import LINGER

    squares = mf.items(range(100)).map(lambda n: n * n).materialize(cluster=cluster.address, split_size=400)
    time.sleep(LINGER + 1)
    assert sum(squares.collect(cluster=cluster.address)) == 328350
    assert sum(squares.collect(workers=0)) == 328350
    assert sum(squares.materialize(workers=1).collect(cluster=cluster.address)) == 328350
    assert cluster.files()
    del squares
    gc.collect()
    assert not cluster.files()


def test_a_materialized_dataset_keeps_none_of_its_shuffle(cluster):
    counts = mf.items(range(100)).map(lambda n: (n % 3, 1)).aggregate(sum, reducers=1)
    stored = counts.materialize(cluster=cluster.address, split_size=400)
    assert len(cluster.files()) == 1
    assert stored.collect(cluster=cluster.address) == [(0, 34), (1, 33), (2, 33)]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "interrupt"])
def test_a_killed_driver_leaves_only_what_resume_uses(number, cluster, tmp_path):
    script = f"""if True:
        import os, sys, time, mapfold as mf
        def reducer(key, values):
            open("reducing", "w").close()
            while os.path.exists("hold"):
                time.sleep(0.1)
            yield key, sum(values)
        settings = dict(cluster={cluster.address!r}, split_size=160)
        stored = mf.items(range(40)).materialize(**settings)
        mf.items(range(40)).map(lambda n: (0, n)).reduce(reducer).write("out", resume=True, **settings)
    """
    (tmp_path / "hold").touch()
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as driver:
        try:
            wait_for((tmp_path / "reducing").exists)
        finally:
            driver.send_signal(number)
    wait_for(lambda: is_deserted(cluster), 15)
    wait_for(lambda: len({name.partition("-")[0] for name in cluster.files()}) == 1, 5)  # one run's files
    (tmp_path / "hold").unlink()
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert "".join(part.read_text() for part in (tmp_path / "out").glob("part-*")) == "0\t780\n"
    assert len(entries(tmp_path / "out", Restored)) >= 4
    wait_for(lambda: not cluster.files(), 5)


def test_clean_removes_what_a_failed_job_kept(cluster, words, tmp_path):
    words[0].write_text(words[0].read_text().replace("sum(counts)", "1 / 0"))
    failed = run("run", *words, "-o", tmp_path / "out", "--cluster", cluster.address)
    assert (failed.returncode, "cluster's nodes" in failed.stderr, bool(cluster.files())) == (1, True, True)
    assert run("clean", tmp_path / "out", "--cluster", cluster.address).returncode == 0
    assert not cluster.files()


def test_auto_follows_ray_s_own_setting(cluster, words):
    done = run("run", *words, "--cluster", "auto", env=os.environ | {"RAY_ADDRESS": cluster.address})
    assert sorted(done.stdout.splitlines()) == ["a\t500", "b\t1000", "c\t500"], done.stderr


def assert_refused(done, *phrases):
    assert done.returncode == 2, done.stderr
    assert len(done.stderr.splitlines()) <= 6, done.stderr
    for phrase in phrases:
        assert phrase in done.stderr


def test_paths_that_the_nodes_do_not_share(cluster, words, tmp_path):
    (hidden := cluster.scratch / "words.txt").write_text("a")
    on_cluster = ("--cluster", cluster.address)
    assert_refused(run("run", words[0], hidden, "-o", tmp_path / "out", *on_cluster), f"not share {hidden}")
    assert_refused(
        run("run", *words, "-o", cluster.scratch / "out", *on_cluster), f"not share {cluster.scratch}"
    )
    assert not [*tmp_path.glob("*out*"), *cluster.scratch.glob("*out*")]


def test_an_input_that_is_still_growing(cluster, words, monkeypatch):
    from mapfold.backends.cluster.backend import RayBackend

    start = RayBackend.start
    monkeypatch.setattr(RayBackend, "start", lambda *given: (os.truncate(words[1], 4001), start(*given)))
    with pytest.raises(mf.MapfoldError, match=r"4,000 bytes .* 4,001 .* something is writing to it"):
        mf.text(words[1]).collect(cluster=cluster.address)


def test_a_package_that_the_nodes_lack(cluster, words):
    (packages := cluster.scratch / "site-packages").mkdir()
    (packages / "fancy.py").write_text("def split(line): return line.split()")
    words[0].write_text("import fancy\n" + words[0].read_text().replace("line.split()", "fancy.split(line)"))
    done = run("run", *words, "--cluster", cluster.address, env=os.environ | {"PYTHONPATH": str(packages)})
    assert_refused(done, "uses fancy", "install it on every node")


@pytest.mark.parametrize(
    ("module", "phrase"), [("mapfold.version", "install the same version"), ("ray", "Version mismatch")]
)
def test_versions_that_differ(module, phrase, cluster, words):
    script = (
        f"import sys, {module} as it, mapfold.cli; it.__version__ = '0.0.1'; sys.exit(mapfold.cli.main())"
    )
    arguments = ["run", *words, "--cluster", cluster.address]
    assert_refused(
        subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True), phrase
    )


@pytest.mark.parametrize("token", ["wrong", ""])
def test_a_token_that_is_refused(token, cluster, words):
    environment = os.environ | {"RAY_AUTH_TOKEN": token}
    assert_refused(run("run", *words, "--cluster", cluster.address, env=environment), "RAY_AUTH_TOKEN")


def test_addresses_that_lead_to_no_cluster(cluster, words):
    assert_refused(run("run", *words, "--cluster", "local"), "HOST:PORT")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert_refused(run("run", *words, "--cluster", address), f"cannot reach a Ray cluster at {address}")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as dashboard:
        threading.Thread(target=dashboard.handle_request, daemon=True).start()
        assert_refused(
            run("run", *words, "--cluster", f"127.0.0.1:{dashboard.server_port}"), "something else"
        )


def test_connecting_leaves_the_program_as_it_was(cluster):
    """Java, which hdfs:// loads, crashes if another handler takes SIGSEGV from it."""
    script = f"""if True:
        import os, re, signal, sys, mapfold as mf
        debugger = mf.items([0]).map(lambda _: os.environ.get("PYTHONBREAKPOINT"))
        print(*debugger.collect(cluster={cluster.address!r}), "pyarrow" in sys.modules)
        caught = int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16)
        print(caught >> (signal.SIGSEGV - 1) & 1)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["None", "False", "0"], done.stderr
