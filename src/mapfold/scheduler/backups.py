"""Which attempts are slow enough that a fresh one would probably finish first."""

from msgspec import Struct

from mapfold.scheduler.workers import Running

YOUNGEST = 1.0  # the loser's worker has to be replaced, which is not worth it for a shorter task
MARGIN = 1.2


class Pace(Struct):
    """How long a stage's winning attempts took."""

    tasks: int = 0
    time: float = 0.0
    size: int = 0

    def record(self, time: float, size: int) -> None:
        self.tasks += 1
        self.time += time
        self.size += size

    def gain(self, running: Running, size: int, now: float) -> float:
        """The time that a backup should save. A task that is merely large gains nothing."""
        age = now - running.started
        if not self.tasks or (size and not self.size) or age < YOUNGEST:  # empty tasks set no pace
            return 0.0
        fresh = self.time * max(1 / self.tasks, size / max(self.size, 1))
        at_its_rate = age * (1 - running.fraction) / running.fraction if running.fraction else 0.0
        return max(at_its_rate, now - running.advanced) - fresh * MARGIN
