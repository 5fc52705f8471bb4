"""One job's view of the cluster: the CPUs that it has been granted, and the nodes that they are on."""

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import ray
from msgspec import Struct
from msgspec.structs import replace
from ray.util import placement_group, placement_group_table, remove_placement_group

from mapfold.backends import surroundings
from mapfold.backends.base import Backend
from mapfold.backends.cluster.actor import answer_of
from mapfold.backends.cluster.orders import Briefing, Relay, machine_of
from mapfold.backends.cluster.session import Machine, Post, connect, live_machines, start_failure
from mapfold.backends.messages import answer_to, frame
from mapfold.errors import JobFailed, MapfoldError
from mapfold.plan import JobSpec, TaskSpec
from mapfold.protocol import Event, NodeLost, Printed, RunRef
from mapfold.settings import Settings
from mapfold.shipping.origins import is_users_file
from mapfold.shuffle.runfile import read_local
from mapfold.version import __version__

_SURVEY_EVERY = 1.0
_REQUESTS_AT_ONCE = 64  # each is a round trip to Ray's head
_PATHS_CHECKED = 100
_LOSSES = 5  # of one node's agent, before the job gives up
_PATIENCE = 10.0  # for a node to clear up. One that is dying may take Ray half a minute to notice


class _Node(Struct, eq=False):
    name: str
    post: Post
    call: Any  # `begin`, and from then on `news`; None if the node cannot run the job
    begun: bool = False
    grants: list[Any] = []


class RayBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        assert settings.cluster
        self._settings = settings
        self._session = connect(settings.cluster)
        self._run = os.urandom(8).hex()
        self._machines = live_machines()
        self._founders = set(self._machines)
        self._nodes: dict[str, _Node] = {}  # by machine
        self._held: set[Post] = set()
        self._losses: Counter[str] = Counter()
        self._requests: dict[Any, Any] = {}  # for a CPU each, by the reference that says it is granted
        self._shared: dict[str, int | None] = {}
        self._resumable = False
        self._reused: dict[str, list[RunRef]] = {}
        self._job: Any = None  # the JobSpec, in Ray's store
        self._kept = 0

    def slots(self) -> int:
        """More `workers` than the cluster has are asked for all the same, so that it may scale up."""
        cpus = sum(machine.cpus for machine in self._machines.values())
        return self._settings.workers if self._settings.workers > 0 else max(cpus, 1)

    def require(self, paths: Sequence[str], *, resumable: bool) -> None:
        sample = [*paths[:: len(paths) // _PATHS_CHECKED + 1], *paths[-1:]]
        here = [os.path.abspath(path) for path in sample if os.path.exists(path)]
        self._shared = {path: os.path.getsize(path) if os.path.isfile(path) else None for path in here}
        self._resumable = resumable

    def surviving(self, runs: Iterable[RunRef]) -> set[RunRef]:
        runs, by_machine = list(runs), defaultdict(list)
        for run in runs:
            by_machine[machine_of(run.node)].append(run)
        calls = {
            name: self._hold(self._machines[name]).ask("surviving", by_machine[name])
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
        if post := self._post_with(worker):
            peers = self._session.directory() if task.runs else {}
            post.ask("launch", self._run, worker, attempt, frame(task), peers)

    def kill(self, worker: str) -> None:
        if post := self._post_with(worker):
            post.ask("kill", self._run, worker)

    def _post_with(self, worker: str) -> Post | None:
        name = worker.rpartition("/")[0]
        node = self._nodes.get(machine_of(name))
        return node.post if node and node.name == name else None

    def poll(self, timeout: float) -> list[Event]:
        if monotonic() > self._next_survey:
            self._machines, self._next_survey = live_machines(), monotonic() + _SURVEY_EVERY
        self._request_cpus()
        calls = {node.call: node for node in self._nodes.values() if node.call}
        awaited = [*calls, *self._requests]
        if ray.wait(awaited, timeout=max(timeout, 0))[0] == []:
            return []
        events: list[Event] = []
        for ready in ray.wait(awaited, num_returns=len(awaited), timeout=0)[0]:
            if ready in calls:
                events += self._hear(calls[ready])
            else:
                self._take_up(self._requests.pop(ready))
        return events

    def _request_cpus(self) -> None:
        have = len(self._requests) + sum(len(node.grants) for node in self._nodes.values())
        for _ in range(min(min(self.slots(), self._width) - have, _REQUESTS_AT_ONCE)):
            request = placement_group([{"CPU": 1}])
            self._requests[request.ready()] = request

    def _take_up(self, grant: Any) -> None:
        place = placement_group_table(grant)["bundles_to_node_id"][0]
        if not any(machine.id == place for machine in self._machines.values()):
            self._machines = live_machines()
        for machine in self._machines.values():
            if machine.id == place:
                node = self._node_on(machine)
                node.grants.append(grant)
                if node.begun:
                    node.post.ask("grow", self._run, len(node.grants))
                return
        remove_placement_group(grant)  # its node has gone already

    def _hold(self, machine: Machine) -> Post:
        self._held.add(post := self._session.hold(machine, self._run))
        return post

    def _node_on(self, machine: Machine) -> _Node:
        if machine.name not in self._nodes:
            post, losses = self._hold(machine), self._losses[machine.name]
            name = f"{machine.name}+{losses}" if losses else machine.name
            keep = frozenset(run.path for run in self._reused.get(machine.name, ()))
            briefing = replace(self._briefing, workers=min(self._briefing.workers, machine.cpus), keep=keep)
            call = post.ask(
                "begin", __version__, machine.address, self._run, name, pickle.dumps(briefing), self._job
            )
            self._nodes[machine.name] = _Node(name, post, call)
        return self._nodes[machine.name]

    def _hear(self, node: _Node) -> list[Event]:
        try:
            answer = answer_of(node.call)
        except MapfoldError as refusal:
            return self._pass_over(node, refusal)
        except ray.exceptions.RayError as error:
            unfit = start_failure(node.post.machine, error)
            return self._pass_over(node, unfit) if unfit else self._lose(node, error)
        if not node.begun:
            node.begun = True
            node.post.ask("grow", self._run, len(node.grants))
        node.call = node.post.ask("news", self._run)
        events = pickle.loads(answer) if answer else []
        for event in events:
            if isinstance(event, MapfoldError):
                raise JobFailed(f"on the node {node.post.machine.address}, {event}")
            if isinstance(event, Relay):
                node.post.ask("answer", self._run, event.worker, answer_to(event.ranges, read_local))
        return [event for event in events if not isinstance(event, Relay)]

    def _pass_over(self, node: _Node, refusal: MapfoldError) -> list[Event]:
        """A node that joins later must not bring down a job that is under way."""
        if node.post.machine.name in self._founders or not any(other.begun for other in self._nodes.values()):
            raise refusal from None
        node.call = None
        return [Printed(node.name, f"mapfold is not using this node: {refusal}\n")]

    def _lose(self, node: _Node, error: Exception) -> list[Event]:
        machine = node.post.machine
        del self._nodes[machine.name]
        self._held.discard(node.post)
        self._session.drop(node.post)
        for grant in node.grants:
            remove_placement_group(grant)
        self._losses[machine.name] += 1
        reason = str(error).strip().splitlines()[-1]
        if self._losses[machine.name] >= _LOSSES and machine.name in live_machines():
            raise JobFailed(f"mapfold's agent on the node {machine.address} keeps failing: {reason}")
        return [NodeLost(node.name, reason)]

    def close(self, keep_runs: bool) -> None:
        nodes, self._nodes = self._nodes.values(), {}
        try:
            # Calls may overtake each other, and `end` must come after `begin`.
            _await([node.call for node in nodes if node.call and not node.begun])
            endings = [node.post.ask("end", self._run, keep_runs, self._resumable) for node in nodes]
            for ending in _await(endings):
                with suppress(ray.exceptions.RayError):
                    self._kept += answer_of(ending)
        finally:
            for grant in [*self._requests.values(), *(grant for node in nodes for grant in node.grants)]:
                remove_placement_group(grant)
            self._requests, self._job = {}, None
            if self._resumable or not keep_runs:
                self._let_go()

    def kept_elsewhere(self) -> int:
        return self._kept

    def discard(self) -> None:
        if self._held:
            self._session.aside(self._remove_stored)

    def _remove_stored(self) -> None:
        _await([post.ask("discard", self._run) for post in self._held])
        self._let_go()

    def _let_go(self) -> None:
        held, self._held = self._held, set()
        self._session.let_go(held, self._run)


def _await(calls: list[Any]) -> list[Any]:
    """Those that finish in good time."""
    return ray.wait(calls, num_returns=len(calls), timeout=_PATIENCE)[0] if calls else []
