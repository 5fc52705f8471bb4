"""Who is there to work: the workers, their nodes, and which nodes are avoided."""

from msgspec import Struct

from mapfold.protocol import Attempt, Avoid, Launch, Task, WorkerJoined

STRIKES = 3  # tasks that fail in a row on a node, or outputs that it spoils, before it is avoided
PARDON_AFTER = 5.0  # how long a job waits with no other worker before it uses avoided nodes again


class Node(Struct, eq=False):
    name: str
    workers: "dict[str, Worker]" = {}
    failed: set[Task] = set()  # since its last success
    spoiled: int = 0
    avoided: bool = False


class Worker(Struct, eq=False):
    name: str
    node: Node
    hosts: tuple[str, ...]
    running: "Running | None" = None
    killed: bool = False  # it gets no more work, whatever it still reports


class Running(Struct, eq=False):
    """An attempt that may yet win."""

    launch: Launch
    worker: Worker
    started: float
    heard: float
    advanced: float  # when `fraction` last grew
    fraction: float = 0.0

    @property
    def attempt(self) -> Attempt:
        return self.launch.attempt


class Roster:
    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.idle: dict[str, Worker] = {}  # on trusted nodes, longest idle first
        self._nodes: dict[str, Node] = {}
        self._gone_workers: set[str] = set()
        self._gone_nodes: set[str] = set()
        self._last_staffed = 0.0

    def join(self, joined: WorkerJoined) -> None:
        name = joined.worker
        if name in self.workers or name in self._gone_workers or joined.node in self._gone_nodes:
            return
        node = self._nodes.setdefault(joined.node, Node(joined.node))
        self.workers[name] = node.workers[name] = worker = Worker(name, node, (joined.node, *joined.hosts))
        self.release(worker)

    def release(self, worker: Worker) -> None:
        worker.running = None
        if not worker.killed and not worker.node.avoided and worker.name in self.workers:
            self.idle[worker.name] = worker

    def remove(self, name: str) -> Worker | None:
        self._gone_workers.add(name)
        self.idle.pop(name, None)
        if worker := self.workers.pop(name, None):
            del worker.node.workers[name]
        return worker

    def remove_node(self, name: str) -> list[Worker]:
        self._gone_nodes.add(name)
        workers = list(self._nodes.pop(name, Node(name)).workers.values())
        for worker in workers:
            self.remove(worker.name)
        return workers

    def trusts_other_than(self, names: set[str]) -> bool:
        return any(
            node.workers and not node.avoided and node.name not in names for node in self._nodes.values()
        )

    def blame(self, name: str, failed: Task | None) -> list[Avoid]:
        """Hold a failed task, or else a spoiled output, against a node."""
        node = self._nodes.get(name)
        if node is None or node.avoided:
            return []
        if failed:
            node.failed.add(failed)
        else:
            node.spoiled += 1
        strikes = len(node.failed) + node.spoiled
        if strikes < STRIKES or not self.trusts_other_than({name}):
            return []
        node.avoided = True
        for worker in node.workers:
            self.idle.pop(worker, None)
        return [Avoid(name, f"{strikes} tasks failed or lost their output there")]

    def pardon_if_unstaffed(self, now: float) -> None:
        if self.trusts_other_than(set()):
            self._last_staffed = now
        elif now - self._last_staffed >= PARDON_AFTER:
            for node in self._nodes.values():
                node.avoided = False
                for worker in node.workers.values():
                    if worker.running is None:
                        self.release(worker)
