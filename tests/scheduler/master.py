"""A scheduler with a hand on every message, for tests that tell one story."""

from mapfold import protocol as p
from mapfold.scheduler import Scheduler


def maps(tasks, **fields):
    return p.StageShape("map", "map", 0, tasks, **fields)


def reduces(tasks, after=0, **fields):
    return p.StageShape("reduce", "reduce", after, tasks, (p.Need(after, "all"),), **fields)


def only(kind, commands):
    return [command for command in commands if isinstance(command, kind)]


def reopened(commands):
    return {(command.task.stage, command.task.index) for command in only(p.Reopen, commands)}


class Master:
    """A worker is on the node that its first letter names."""

    def __init__(self, stages, workers=("a1",), **policy):
        self.scheduler = Scheduler(stages, p.Policy(**policy))
        self.now = 0
        self.commands = []
        self.doing = {}  # worker -> its latest Launch
        self.runs = {}  # (stage, index) -> its latest run
        for worker in workers:
            self.join(worker)

    def send(self, event):
        commands = self.scheduler.handle(event, self.now)
        self.commands += commands
        self.doing |= {launch.worker: launch for launch in only(p.Launch, commands)}
        return commands

    def join(self, worker):
        return self.send(p.WorkerJoined(worker, worker[0]))

    def tick(self, now):
        self.now = now
        return self.send(p.Tick())

    def succeed(self, worker, digest=0, **fields):
        attempt = self.doing.pop(worker).attempt
        run = self.runs[attempt.task.stage, attempt.task.index] = p.RunRef(
            worker[0], str(attempt), 1, 1, digest
        )
        return self.send(p.Succeeded(attempt, p.Output(run, **fields)))

    def fail(self, worker, cause="user", error="ValueError", **fields):
        return self.send(p.Raised(self.doing.pop(worker).attempt, cause, error, **fields))

    def die(self, worker, place=None, stack=""):
        """Returns what followed, and the name of the worker's replacement."""
        del self.doing[worker]
        commands = self.send(p.WorkerLost(worker, "was killed by SIGSEGV", stack, place))
        return commands + self.join(worker + "'"), worker + "'"

    def progress(self, worker, fraction):
        return self.send(p.Progressed(self.doing[worker].attempt, fraction))

    def started(self, stage):
        tasks = (launch.attempt.task for launch in only(p.Launch, self.commands))
        return [task.index for task in tasks if task.stage == stage]
