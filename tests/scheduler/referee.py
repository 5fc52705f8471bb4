"""Checks the scheduler from outside: all it knows is the events and commands that it has seen."""

from collections import Counter

from mapfold import protocol as p


class Referee:
    def __init__(self, stages, policy):
        self.stages, self.policy = stages, policy
        self.tasks = [p.Task(s, i) for s, stage in enumerate(stages) for i in range(stage.tasks)]
        self.inputs = {task: self._inputs_of(task) for task in self.tasks}
        self.readers = {task: [r for r in self.tasks if task in self.inputs[r]] for task in self.tasks}
        self.accepted = {}  # task -> output
        self.accepted_read = {}  # task -> the digest of each input of the accepted attempt
        self.digests = {}  # task -> the last digest that its readers can have seen
        self.read = {}  # the same for every attempt ever launched
        self.live = {}  # attempt -> worker
        self.heard = {}
        self.settled = set()  # attempts that were accepted or discarded
        self.nodes = {}  # worker -> node
        self.gone = set()  # workers and nodes
        self.killed = set()
        self.avoided = set()
        self.pardonable = set()  # avoided nodes that were once all that the job had left
        self.lost = set()  # runs, as far as the scheduler has been told
        self.unreleased = {}  # accepted run -> its task
        self.failures, self.losses = Counter(), Counter()
        self.died = set()
        self.outdated = set()

    def _inputs_of(self, task):
        return [
            p.Task(need.stage, index)
            for need in self.stages[task.stage].needs
            for index in ([task.index] if need.reads == "one" else range(self.stages[need.stage].tasks))
        ]

    def check(self, event, commands, now):
        self.now, self.event, self.winner = now, event, None
        self.outdated.clear()
        self._hear(event)
        for command in commands:
            getattr(self, f"_on_{type(command).__name__.lower()}")(command)
        if commands and isinstance(commands[-1], p.Abort | p.Finish):
            return
        assert self.winner is None, "a live attempt's success was not accepted"
        assert len(self.accepted) < len(self.tasks), "all is done, and the job goes on"
        if isinstance(event, p.Tick):
            self._check_timeouts()
        if not set(self.nodes.values()) - self.avoided:
            self.pardonable |= self.avoided
        if commands or not isinstance(event, p.Progressed | p.Tick):
            self._check_table()
            kept = (task for task in self.unreleased.values() if task in self.accepted)
            assert all(map(self._is_needed, kept)), "a run that nothing needs takes up room"

    # Events

    def _hear(self, event):
        match event:
            case p.Progressed():
                self.heard[event.attempt] = self.now
            case p.Succeeded() if event.attempt in self.live:
                self.winner = event.attempt
                del self.live[event.attempt]
                self._find_outdated(event.attempt.task, event.output)
            case p.WorkerJoined() if not {event.worker, event.node} & self.gone:
                self.nodes[event.worker] = event.node
            case p.WorkerLost():
                for task in self._drop({event.worker}):
                    self.failures[task] += 1
                    self.died.add(task)
            case p.NodeLost():
                self.gone.add(event.node)
                self.losses.update(self._drop({w for w, node in self.nodes.items() if node == event.node}))
                for task, output in self.accepted.items():
                    if output.run.node == event.node and not self.stages[task.stage].durable:
                        self.lost.add(output.run)
            case p.Raised() if self.live.pop(event.attempt, None):
                self.failures[event.attempt.task] += 1
            case p.InputLost():
                self.live.pop(event.attempt, None)
                self.lost.add(event.run)
            case p.Restored():
                self.accepted[event.task] = event.output
                self.unreleased[event.output.run] = event.task
                self.digests |= {event.task: event.output.run.digest, **dict(event.read)}
                standing = {
                    t: self.accepted[t].run.digest for t in self.inputs[event.task] if t in self.accepted
                }
                self.accepted_read[event.task] = standing | dict(event.read)

    def _drop(self, workers):
        self.gone |= workers
        self.nodes = {worker: node for worker, node in self.nodes.items() if worker not in workers}
        ended = [attempt for attempt, worker in self.live.items() if worker in workers]
        for attempt in ended:
            del self.live[attempt]
        return [attempt.task for attempt in ended]

    def _find_outdated(self, task, output):
        """The tasks to start over: all that follow from one whose output has changed."""
        if self.digests.get(task, output.run.digest) != output.run.digest:
            pending = [task]
            while pending:
                readers = set(self.readers[pending.pop()]) - self.outdated
                self.outdated |= readers
                pending += readers

    # Commands

    def _on_launch(self, launch):
        task, worker = launch.attempt.task, launch.worker
        assert launch.attempt not in self.read, "an attempt's number was reused"
        assert worker in self._free_workers(), "the worker is busy, dead or being killed"
        assert task not in self.accepted, "a completed task was launched"
        assert self._is_ready(task), "an input is missing, or known to be lost"
        rivals = sum(attempt.task == task for attempt in self.live)
        assert rivals == launch.backup and rivals <= self.policy.speculate, "an extra attempt"
        node = self.nodes[worker]
        assert node not in self.avoided - self.pardonable, "an avoided node was used"
        assert launch.local == self._holds(node, task)
        if not launch.local and not launch.backup and not self._is_troubled(task):
            assert not any(self._holds(node, other) for other in self._waiting()), (
                "a local task was passed over"
            )
        assert not (launch.backup and self._waiting()), "a backup went before a waiting task"
        assert launch.careful == (task in self.died)
        self.live[launch.attempt] = worker
        self.heard[launch.attempt] = self.now
        self.read[launch.attempt] = {t: self.accepted[t].run.digest for t in self.inputs[task]}

    def _on_kill(self, kill):
        assert self.live.get(kill.attempt) == kill.worker and kill.worker not in self.killed
        self.killed.add(kill.worker)
        if kill.reason == "timeout":
            assert self.now - self.heard[kill.attempt] >= self.policy.timeout, "killed before its time"
            return
        del self.live[kill.attempt]
        if kill.reason == "rival won":
            assert self.winner.task == kill.attempt.task
        else:
            assert kill.attempt.task in self.outdated, "killed though its input stands"

    def _on_accept(self, accept):
        task = accept.attempt.task
        assert accept.attempt == self.winner and accept.output == self.event.output, "a dead attempt won"
        assert task not in self.accepted, "a task has two winners"
        self.winner = None
        self.digests[task] = accept.output.run.digest
        self.settled.add(accept.attempt)
        self.unreleased[accept.output.run] = task
        self.accepted[task], self.accepted_read[task] = accept.output, self.read[accept.attempt]
        assert sum(len(output.skipped) for output in self.accepted.values()) <= self.policy.skip_bad_records
        for attempt, worker in list(self.live.items()):
            if attempt.task == task or attempt.task in self.outdated:
                assert worker in self.killed, "a loser, or a reader of changed input, was left running"
                del self.live[attempt]  # it was already being killed for a timeout

    def _on_discard(self, discard):
        assert discard.attempt not in self.settled, "an accepted output was discarded"
        self.settled.add(discard.attempt)

    def _on_reopen(self, reopen):
        task = reopen.task
        output = self.accepted.pop(task)
        if task not in self.outdated:
            assert output.run in self.lost, "an intact output was thrown away"
            assert self._is_needed(task), "an output that nothing needs is made again"
            self.losses[task] += 1

    def _on_release(self, release):
        for run in release.runs:
            assert not self._is_needed(self.unreleased.pop(run)), "a run was deleted before it was read"
            self.lost.add(run)

    def _on_avoid(self, avoid):
        self.avoided.add(avoid.node)
        self.pardonable.discard(avoid.node)
        assert set(self.nodes.values()) - (self.avoided - self.pardonable), "the last node was avoided"

    def _on_finish(self, _):
        assert len(self.accepted) == len(self.tasks), "finished with a task's output or counters missing"
        self._check_table()

    def _on_abort(self, abort):
        if abort.cause == "lost":
            assert self.losses[abort.task] + 1 > self.policy.attempts, "gave up on losses too soon"
        elif abort.cause != "skips" and "twice" not in abort.reason:
            assert self.failures[abort.task] >= self.policy.attempts, "gave up with attempts left"

    # The whole table

    def _check_timeouts(self):
        for attempt, worker in self.live.items():
            assert worker in self.killed or self.now - self.heard[attempt] < self.policy.timeout, (
                "left hanging"
            )

    def _check_table(self):
        for task, output in self.accepted.items():
            assert not self._is_stale(self.accepted_read[task]), "records are lost or doubled"
            assert not (output.run in self.lost and self._is_needed(task)), "a needed output stays lost"
        if any(self.nodes[worker] not in self.avoided for worker in self._free_workers()):
            assert not self._waiting(), "a worker idles while a task waits"

    def _is_stale(self, read):
        return any(t in self.accepted and self.accepted[t].run.digest != digest for t, digest in read.items())

    def _is_needed(self, task):
        return self.stages[task.stage].final or any(r not in self.accepted for r in self.readers[task])

    def _is_ready(self, task):
        return all(t in self.accepted and self.accepted[t].run not in self.lost for t in self.inputs[task])

    def _is_troubled(self, task):
        """It may be waiting for a node other than the one that let it down."""
        return self.failures[task] or any(
            run.path.startswith(f"{task.stage}.{task.index}/") for run in self.lost
        )

    def _waiting(self):
        busy = {attempt.task for attempt in self.live}
        idle = (task for task in self.tasks if task not in self.accepted and task not in busy)
        return [task for task in idle if self._is_ready(task) and not self._is_troubled(task)]

    def _free_workers(self):
        return self.nodes.keys() - self.killed - set(self.live.values())

    def _holds(self, node, task):
        stage = self.stages[task.stage]
        own = [p.Task(need.stage, task.index) for need in stage.needs if need.reads == "one"]
        return (bool(stage.hosts) and node in stage.hosts[task.index]) or any(
            self.accepted[t].run.node == node for t in own
        )
