"""One job's view of the cluster: the CPUs that it has been granted, and the nodes that they are on."""

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic, sleep
from typing import Any

import ray
from msgspec import Struct
from msgspec.structs import replace

from mapfold.backends import surroundings
from mapfold.backends.base import Backend, NodeSilent
from mapfold.backends.cluster.actor import answer_of
from mapfold.backends.cluster.cpus import Cpus, unsettled
from mapfold.backends.cluster.orders import Briefing, Relay, machine_of
from mapfold.backends.cluster.session import SILENCE, Machine, Post, connect, live_machines, start_failure
from mapfold.backends.cluster.transfer import read_whole
from mapfold.backends.messages import answer_to, frame
from mapfold.backends.requests import serve
from mapfold.errors import JobFailed, MapfoldError
from mapfold.plan import JobSpec, TaskSpec
from mapfold.protocol import Event, NodeLost, Printed, RunRef
from mapfold.settings import Settings
from mapfold.shipping.origins import is_users_file
from mapfold.shuffle.runfile import Range
from mapfold.version import __version__

_SURVEY_EVERY = 1.0
_SLOWEST_START = 600  # of an agent, in seconds. Ray may first have to install a runtime environment
_WORTH_A_WORD = 5  # seconds without any CPU
_PATHS_CHECKED = 100
_LOSSES = 5  # of one node's agent, before the job gives up
_PATIENCE = 10.0  # for a node to clear up. One that is dying may take Ray half a minute to notice


class _Node(Struct, eq=False):
    name: str
    post: Post
    call: Any = None  # `begin`, and from then on `news`, which answers every few seconds
    begun: bool = False
    grants: list[str] = []
    patience: int = _SLOWEST_START  # counted in surveys, which stop while the driver is busy or suspended


class RayBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        assert settings.cluster
        self._settings = settings
        self._session = connect(settings.cluster)
        self._run = os.urandom(8).hex()
        self._machines = live_machines()
        self._founders = set(self._machines)
        self._nodes: dict[str, _Node] = {}  # by machine
        self._unfit: set[str] = set()  # the ids of nodes that cannot run the job
        self._losses: Counter[str] = Counter()
        self._cpus = Cpus(self._run)
        self._drought = 0  # surveys since the job last had a CPU
        self._events: list[Event] = []  # for the next `poll`
        self._shared: dict[str, int | None] = {}
        self._resumable = False
        self._reused: dict[str, list[RunRef]] = {}
        self._worth_keeping: dict[str, list[RunRef]] = self._reused
        self._storing: list[Post] = []  # the agents that hold the materialized result
        self._job: Any = None  # the JobSpec, in Ray's store
        self._kept = 0

    def slots(self) -> int:
        """More `workers` than the cluster has are asked for all the same, so that it may scale up."""
        return self._settings.workers if self._settings.workers > 0 else max(self._usable_cpus(), 1)

    def _usable_cpus(self) -> int:
        return sum(machine.cpus for machine in self._machines.values() if machine.id not in self._unfit)

    def require(self, paths: Sequence[str], *, resumable: bool) -> None:
        sample = [*paths[:: len(paths) // _PATHS_CHECKED + 1], *paths[-1:]]
        here = [os.path.abspath(path) for path in sample if os.path.exists(path)]
        self._shared = {path: os.path.getsize(path) if os.path.isfile(path) else None for path in here}
        self._resumable = resumable

    def surviving(self, runs: Iterable[RunRef]) -> set[RunRef]:
        by_machine = _by_machine(runs := list(runs))
        calls = {
            name: self._session.hold(self._machines[name], self._run).ask("surviving", by_machine[name])
            for name in by_machine.keys() & self._machines.keys()
        }
        for name, call in calls.items():
            with suppress(ray.exceptions.RayError):
                self._reused[name] = answer_of(call)
        return super().surviving(runs).union(*self._reused.values())

    def start(self, job: JobSpec, folder: str, width: int) -> None:
        settings, here = self._settings, surroundings.capture()
        self._width, self._job = max(width, 1), ray.put(frame(job))
        own_path = [
            entry for entry in here.path if is_users_file(os.path.join(os.path.abspath(entry), "_"), "")
        ]
        self._briefing = Briefing(
            job.id,
            settings.scratch if "scratch" in settings.given else None,
            settings.memory if "memory" in settings.given else None,
            self._width if settings.workers < 0 else min(self._width, settings.workers),
            self._resumable,
            frozenset(),
            self._shared,
            tuple(sorted({name for shipped in job.shipments for name in shipped.libraries})),
            replace(here, path=own_path, environment=surroundings.variables_set_by_program()),
        )
        for name in self._reused:
            self._node_on(self._machines[name])
        self._next_survey = monotonic() + _SURVEY_EVERY

    def launch(self, task: TaskSpec) -> None:
        worker, attempt = task.launch.worker, task.launch.attempt
        if node := self._node_named(worker.rpartition("/")[0]):
            peers = self._session.directory() if task.runs else {}
            node.post.ask("launch", self._run, worker, attempt, frame(task), peers)

    def kill(self, worker: str) -> None:
        if node := self._node_named(worker.rpartition("/")[0]):
            node.post.ask("kill", self._run, worker)

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        try:
            return super().read_ranges(ranges)
        except NodeSilent as silent:
            if node := self._node_named(silent.run.node):
                self._lose(node, "its agent does not answer")
            raise

    def _node_named(self, name: str) -> _Node | None:
        node = self._nodes.get(machine_of(name))
        return node if node and node.name == name else None

    def poll(self, timeout: float) -> list[Event]:
        if monotonic() > self._next_survey:
            self._survey()
        wanted, (freed, wait) = min(self.slots(), self._width), unsettled()
        if freed:
            wanted, timeout = min(wanted, self._usable_cpus() - freed), min(timeout, wait)
        self._cpus.ask_for(wanted, self._unfit)
        calls = {node.call: node for node in self._nodes.values()}
        awaited = [*calls, *self._cpus.pending]
        if not awaited:
            sleep(wait)
        elif ray.wait(awaited, timeout=0 if self._events else max(timeout, 0))[0]:
            for ready in ray.wait(awaited, num_returns=len(awaited), timeout=0)[0]:
                if ready in calls:
                    self._hear(calls[ready])
                else:
                    self._take_up(*self._cpus.granted(ready))
        events, self._events = self._events, []
        return events

    def _survey(self) -> None:
        self._machines, self._next_survey = live_machines(), monotonic() + _SURVEY_EVERY
        for node in list(self._nodes.values()):
            node.patience -= 1
            if node.patience < 0:  # Ray watches nodes, but not each actor
                self._lose(node, "its agent does not answer")
        self._drought = 0 if any(node.grants for node in self._nodes.values()) else self._drought + 1
        if self._drought == _WORTH_A_WORD:
            why = "all are in use (see `ray status`)" if self._usable_cpus() else "no usable node has any"
            self._events.append(Printed("cluster", f"mapfold is waiting for a CPU: {why}\n"))

    def _take_up(self, grant: str, place: str) -> None:
        if not any(machine.id == place for machine in self._machines.values()):
            self._machines = live_machines()
        for machine in self._machines.values():
            if machine.id == place and place not in self._unfit:
                node = self._node_on(machine)
                node.grants.append(grant)
                if node.begun:
                    node.post.ask("grow", self._run, len(node.grants))
                return
        self._cpus.give_back([grant])

    def _node_on(self, machine: Machine) -> _Node:
        if machine.name not in self._nodes:
            post, losses = self._session.hold(machine, self._run), self._losses[machine.name]
            name = f"{machine.name}+{losses}" if losses else machine.name
            keep = frozenset(run.path for run in self._reused.get(machine.name, ()))
            briefing = replace(self._briefing, workers=min(self._briefing.workers, machine.cpus), keep=keep)
            node = self._nodes[machine.name] = _Node(name, post)
            node.call = post.ask(
                "begin", __version__, machine.address, self._run, name, pickle.dumps(briefing), self._job
            )
        return self._nodes[machine.name]

    def _hear(self, node: _Node) -> None:
        try:
            answer = answer_of(node.call)
        except MapfoldError as refusal:
            return self._pass_over(node, refusal)
        except ray.exceptions.RayError as error:
            if unfit := start_failure(node.post.machine, error):
                return self._pass_over(node, unfit)
            return self._lose(node, str(error).strip().splitlines()[-1])
        if not node.begun:
            node.begun = True
            node.post.ask("grow", self._run, len(node.grants))
        node.call, node.patience = node.post.ask("news", self._run), SILENCE
        for event in pickle.loads(answer) if answer else []:
            if isinstance(event, MapfoldError):
                raise JobFailed(f"on the node {node.post.machine.address}, {event}")
            if isinstance(event, Relay):
                node.post.ask("answer", self._run, event.worker, answer_to(event.ranges, read_whole))
            else:
                self._events += serve([event], partial(node.post.ask, "answer", self._run))
        return None

    def _pass_over(self, node: _Node, refusal: MapfoldError) -> None:
        """A node that joins later must not bring down a job that is under way."""
        machine = node.post.machine
        del self._nodes[machine.name]
        if machine.name in self._founders or not any(other.begun for other in self._nodes.values()):
            raise refusal from None
        self._unfit.add(machine.id)
        self._cpus.give_back(node.grants)
        self._events.append(Printed(node.name, f"mapfold is not using this node: {refusal}\n"))

    def _lose(self, node: _Node, reason: str) -> None:
        machine = node.post.machine
        del self._nodes[machine.name]
        self._session.drop(node.post)
        self._cpus.give_back(node.grants)
        self._losses[machine.name] += 1
        if self._losses[machine.name] >= _LOSSES and machine.name in live_machines():
            raise JobFailed(f"mapfold's agent on the node {machine.address} keeps failing: {reason}")
        self._events.append(NodeLost(node.name, reason))

    def remove_runs(self, runs: Iterable[RunRef]) -> None:
        super().remove_runs(runs := list(runs))
        for name, held in _by_machine(runs).items():
            if node := self._nodes.get(name):
                node.post.ask("remove", held)

    def narrow_to(self, runs: Iterable[RunRef]) -> None:
        self._worth_keeping = _by_machine(runs)

    def close(self, keep_runs: bool) -> None:
        try:
            for name in self._losses.keys() & self._machines.keys():
                self._node_on(self._machines[name])  # to remove what its dead agent left
            endings = []
            for name, node in self._nodes.items():
                keep = frozenset(run.path for run in self._worth_keeping.get(name, ()) if keep_runs)
                if keep and not self._resumable:
                    self._storing.append(node.post)
                endings.append(node.post.ask("end", self._run, keep, self._resumable))
            beginnings = [node.call for node in self._nodes.values() if node.call and not node.begun]
            for ending in _await([*beginnings, *endings]).intersection(endings):
                with suppress(ray.exceptions.RayError):
                    self._kept += answer_of(ending)
        finally:
            self._nodes, self._job = {}, None
            self._session.let_go(self._run, but=self._storing)
            self._cpus.close()

    def kept_elsewhere(self) -> int:
        return self._kept

    def discard(self) -> None:
        if self._storing:
            self._session.aside(self._remove_stored)

    def _remove_stored(self) -> None:
        _await([post.ask("discard", self._run) for post in self._storing])
        self._session.let_go(self._run)


def _by_machine(runs: Iterable[RunRef]) -> dict[str, list[RunRef]]:
    by_machine = defaultdict(list)
    for run in runs:
        by_machine[machine_of(run.node)].append(run)
    return by_machine


def _await(calls: list[Any]) -> set[Any]:
    """Those that finish in good time."""
    return set(ray.wait(calls, num_returns=len(calls), timeout=_PATIENCE)[0] if calls else ())
