"""The random generators that a worker has copies of. Left alone, each worker would draw the same numbers."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any


def is_generator_type(kind: type) -> bool:
    """`random.Random`, or a bit generator, which is what each of NumPy's generators draws from."""
    bases = [("random", "Random"), ("numpy.random", "BitGenerator")]
    return any(issubclass(kind, getattr(sys.modules.get(module), name, ())) for module, name in bases)


def shared_generators() -> dict[str, Any]:
    """Those behind the functions of `random` and `numpy.random`, if these are loaded."""
    found = {}
    if random := sys.modules.get("random"):
        found["random"] = random.random.__self__
    if numpy_random := sys.modules.get("numpy.random"):
        found["numpy.random"] = numpy_random.get_bit_generator()
    return found


def state_of(generator: Any) -> bytes:
    return pickle.dumps(generator.getstate() if hasattr(generator, "getstate") else generator.state)


def set_state(generator: Any, state: bytes) -> None:
    if hasattr(generator, "setstate"):
        generator.setstate(pickle.loads(state))
    else:
        generator.state = pickle.loads(state)


def _seed(generator: Any, state: bytes, label: object) -> None:
    """Start a stream that depends on the driver's state and the label, and on nothing else."""
    seed = int.from_bytes(blake2b(state + repr(label).encode(), digest_size=32).digest())
    if hasattr(generator, "seed"):
        generator.seed(seed)
    else:
        generator.state = type(generator)(seed).state


class Generators:
    """Each task draws its own numbers, and set-up code draws the same ones in every worker."""

    def __init__(self) -> None:
        self._initial: dict[Any, bytes] = {}  # each one's state in the driver
        self._at_start: dict[Any, bytes] = {}  # and as the current task began
        self._task: object = None
        self.copies: set[Any] = set()  # those that the user made, as against the modules' own
        self.used: set[Any] = set()  # those that anything has drawn from

    def __len__(self) -> int:
        return len(self._initial)

    def add_new_copies(self) -> None:
        """Once a payload is loaded, and has given them their state."""
        for generator in self.copies:
            self.add(generator)

    def add(self, generator: Any) -> None:
        if generator not in self._initial:
            self._initial[generator] = state_of(generator)
            self._start(generator)

    def _start(self, generator: Any) -> None:
        _seed(generator, self._initial[generator], self._task)
        self._at_start[generator] = state_of(generator)

    def begin_task(self, label: object) -> None:
        self._task = label
        for generator in self._initial:
            self._start(generator)

    def end_task(self) -> set[Any]:
        """Gives those that the task drew from, outside set-up code."""
        drawn = {generator for generator, state in self._at_start.items() if state_of(generator) != state}
        self.used |= drawn
        return drawn

    @contextmanager
    def setting_up(self, label: object) -> Iterator[None]:
        """The job's first loader, 1, draws what it would have in the driver. Others must not repeat it."""
        tasks = {generator: state_of(generator) for generator in self._initial}
        for generator, state in self._initial.items():
            if label == 1:
                set_state(generator, state)
            else:
                _seed(generator, state, label)
        before = {generator: state_of(generator) for generator in tasks}
        try:
            yield
        finally:
            for generator, state in tasks.items():
                if state_of(generator) != before[generator]:
                    self.used.add(generator)
                set_state(generator, state)
