"""This process's agents on a cluster. Jobs share them, and they end soon after the last use."""

import atexit
import io
import os
import queue
import threading
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

import ray
from msgspec import Struct
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mapfold.backends.cluster.actor import READERS, AgentActor, answer_of
from mapfold.backends.cluster.connection import join_cluster
from mapfold.backends.cluster.transfer import fetch
from mapfold.errors import UsageError
from mapfold.shuffle.runfile import Range

LINGER = 3.0  # seconds that an unused agent and its warm workers wait for another job
SILENCE = 60  # seconds without an answer, after which an agent counts as dead
_THREADS = 64  # each running job keeps one waiting for news


class Machine(Struct, frozen=True):
    """A live Ray node."""

    id: str
    address: str
    cpus: int

    @property
    def name(self) -> str:
        return f"{self.address}_{self.id[:6]}"


class Post(Struct, eq=False):
    """An agent, and who needs it."""

    machine: Machine
    name: str
    agent: Any
    users: set[str] = set()
    last_used: float = 0.0

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the `Agent`. `answer_of` waits for the result."""
        return self.agent.call.remote(method, *arguments)


def live_machines() -> dict[str, Machine]:
    machines = [
        Machine(node["NodeID"], node["NodeManagerAddress"], int(node["Resources"].get("CPU", 0)))
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"]
    ]
    return {machine.name: machine for machine in machines}


def start_failure(machine: Machine, error: Exception) -> UsageError | None:
    """An error for the user, if the agent could not even be made."""
    if getattr(error, "actor_init_failed", False):
        cause = str(error).strip().splitlines()[-1]
        return UsageError(
            f"the node {machine.address} cannot run mapfold ({cause}): install it on every node"
        )
    return None


class Session:
    def __init__(self, address: str) -> None:
        self.address = address
        self.key = _connection_key()
        self._names = (f"mapfold-{os.urandom(4).hex()}-{number}" for number in count())
        self._posts: dict[str, Post] = {}
        self._lock = threading.Lock()
        self._chores: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._tidier = threading.Thread(target=self._tidy, name="mapfold agents", daemon=True)
        self._tidier.start()

    def hold(self, machine: Machine, user: str) -> Post:
        with self._lock:
            if machine.name not in self._posts:
                name, here = next(self._names), NodeAffinitySchedulingStrategy(machine.id, soft=False)
                agent = _ACTOR.options(name=name, scheduling_strategy=here).remote()
                self._posts[machine.name] = Post(machine, name, agent)
            self._posts[machine.name].users.add(user)
            return self._posts[machine.name]

    def let_go(self, user: str, but: Container[Post] = ()) -> None:
        with self._lock:
            for post in self._posts.values():
                if user in post.users and post not in but:
                    post.users.remove(user)
                    post.last_used = monotonic()

    def drop(self, post: Post) -> None:
        """An agent that has failed. Whatever is left of it is ended."""
        with self._lock:
            if self._posts.get(post.machine.name) is post:
                del self._posts[post.machine.name]
        ray.kill(post.agent)

    def agent_of(self, machine: str) -> Any:
        post = self._posts.get(machine)
        return post and post.agent

    def directory(self) -> dict[str, str]:
        with self._lock:
            return {machine: post.name for machine, post in self._posts.items()}

    def aside(self, chore: Callable[[], None]) -> None:
        """Do it on another thread: the caller is a finalizer, and may have interrupted any lock's holder."""
        if ray.is_initialized() and self._tidier.is_alive():
            done: queue.SimpleQueue[None] = queue.SimpleQueue()
            self._chores.put(chore)
            self._chores.put(lambda: done.put(None))
            with suppress(queue.Empty):
                done.get(timeout=LINGER)

    def clean(self, scratch: str | None, job: str | None) -> int:
        user, freed = os.urandom(4).hex(), 0
        posts = [self.hold(machine, user) for machine in live_machines().values() if machine.cpus]
        try:
            for post, call in [(post, post.ask("clean", scratch, job)) for post in posts]:
                try:
                    freed += answer_of(call)
                except ray.exceptions.RayError as error:
                    self.drop(post)
                    lost = UsageError(f"the node {post.machine.address} does not answer: try again")
                    raise start_failure(post.machine, error) or lost from None
        finally:
            self.let_go(user)
        return freed

    def _tidy(self) -> None:
        while True:
            chore = None
            with suppress(queue.Empty):
                chore = self._chores.get(timeout=LINGER / 4)
            with self._lock:
                expiry = monotonic() - LINGER
                unused = [post for post in self._posts.values() if not post.users and post.last_used < expiry]
                for post in unused:
                    del self._posts[post.machine.name]
            # Calling Ray after the program has left it would start a new cluster.
            with _connecting:
                if not ray.is_initialized() or ((chore or unused) and self.key != _connection_key()):
                    return
                if chore:
                    chore()
                for post in unused:
                    ray.kill(post.agent)


def _leave() -> None:
    """Ahead of Ray's own exit handler, which would wait half a second for logs that we do not forward."""
    with _connecting:
        ray.shutdown()


def _connection_key() -> object:
    """Changes when the program disconnects from Ray, or connects again."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return os.getpid(), context.gcs_address, context.get_job_id()


_OPTIONS: dict[str, Any] = {
    "num_cpus": 0,
    "max_concurrency": _THREADS,
    "concurrency_groups": {"read": READERS},
    "enable_task_events": False,
}
_ACTOR: Any = ray.remote(**_OPTIONS)(AgentActor)
_connecting = threading.Lock()
_session: Session | None = None


def connect(address: str) -> Session:
    """A connection that the program has made itself is used as it is."""
    global _session
    with _connecting:
        if not ray.is_initialized():
            join_cluster(address)
            atexit.register(_leave)
        if not _session or _session.key != _connection_key():
            _session = Session(address)
        if address not in ("auto", _session.address, current := ray.get_runtime_context().gcs_address):
            raise UsageError(
                f"this program is connected to Ray at {current}: call ray.shutdown() to use {address}"
            )
        return _session


def read_from_nodes(ranges: Sequence[Range]) -> list[bytes]:
    session = _session if _session and _session.key == _connection_key() else None
    chunks = fetch(list(ranges), lambda machine: session and session.agent_of(machine), SILENCE)
    received = io.BytesIO(b"".join(chunks))
    return [received.read(length) for _, _, length in ranges]
