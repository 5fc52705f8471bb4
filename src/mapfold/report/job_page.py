"""A job's page: the same one for `mapfold report` and, live, for `--ui`."""

from typing import Any

import msgspec

from mapfold.errors import MapfoldError
from mapfold.eventlog import Log
from mapfold.report import page, summary
from mapfold.report.history import History, Row, fault
from mapfold.report.progress import status
from mapfold.report.tally import Tally
from mapfold.report.wording import count, duration, size, visible


def _figures(tally: Tally) -> list[tuple[str, str, str | None]]:
    tasks = sum(phase.shape.tasks for phase in tally.phases)
    return [
        ("Time", duration(tally.now), count(tasks, "task")),
        ("Records read", f"{summary.records_in(tally):,}", None),
        ("Records written", f"{summary.records_out(tally):,}", None),
        ("Shuffled", size(tally.total("shuffle_bytes")), summary.saved_by_combiner(tally)),
        ("Retries", f"{tally.retries:,}", count(tally.backups, "backup") if tally.backups else None),
        ("Skipped records", f"{tally.total('skipped_records'):,}", None),
    ]


def _counters(tally: Tally) -> dict[str, Any]:
    """As text, since a count may be too large for JavaScript to hold exactly."""
    steps = dict(sorted(tally.counters.items()))
    names = sorted({name for counts in steps.values() for name, number in counts.items() if number})
    shown = steps if len(steps) > 1 else {}
    return {
        "columns": [*(f"Step {number}" for number in shown), "Total"],
        "rows": [
            [visible(name), *(f"{counts[name]:,}" for counts in shown.values()), f"{tally.total(name):,}"]
            for name in names
        ],
    }


def _failure(history: History) -> object:
    """The report as the user saw it; failing that, what the scheduler gave as its reason."""
    ended, abort = history.tally.ended, history.abort
    if ended and ended.report:
        return fault("", traceback=ended.report)
    return abort and fault(f"{abort.reason}: {abort.error}", abort.place, abort.traceback)


def state(history: History, since: int = 0) -> Any:
    """All that the page shows, as JSON values; of the rows, only those changed since change `since`."""
    tally, job = history.tally, history.tally.job
    phases = [
        {
            "name": visible(phase.shape.name),
            "kind": phase.shape.kind,
            "tasks": phase.shape.tasks,
            "fraction": phase.fraction(),
            "status": status(phase, tally),
        }
        for phase in tally.phases
    ]
    return msgspec.to_builtins(
        {
            "name": visible(job.name),
            "output": job.output and visible(job.output),
            "started": job.started,
            "version": visible(job.version),
            "memory": size(job.memory),
            "outcome": tally.ended and tally.ended.outcome,
            "failure": _failure(history),
            "truncated": history.truncated,
            "now": tally.now,
            "figures": _figures(tally),
            "skew": [visible(text) for phase in tally.phases if (text := summary.skew(phase))],
            "phases": phases,
            "counters": _counters(tally),
            "notes": history.notes,
            "nodes": {visible(worker): visible(node) for worker, node in tally.node_of.items()},
            "fields": Row.__struct_fields__,
            "rows": [history.rows[number] for number in sorted(set(history.changes[since:]))],
            "changes": len(history.changes),
        }
    )


def render(data: Any, live: bool) -> str:
    script = "".join(map(page.asset, ("job_tables.js", "job_charts.js", "job.js")))
    return page.render(
        data["name"], data | {"live": live}, script=script, style=page.asset("job.css"), live=live
    )


def from_log(log: Log) -> str:
    """The page for a job's log, whether or not the job came to an end."""
    try:
        history = History(log.job)
        for at, entry in log.entries:
            history.add(at, entry)
        return render(state(history), live=False)
    except (LookupError, ArithmeticError, ValueError) as error:
        raise MapfoldError(f"{log.name} is damaged: its entries do not fit together ({error!r})") from None
