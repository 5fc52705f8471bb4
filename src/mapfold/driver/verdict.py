"""The one short report of why a job failed."""

from mapfold.driver.planner import Plan
from mapfold.errors import MapfoldError
from mapfold.protocol import Abort, Place
from mapfold.report.wording import task_name, visible


def failure_report(abort: Abort, plan: Plan) -> str:
    who = "the job" if abort.task is None else task_name(plan.shapes, abort.task)
    lines = [f"{who} {abort.reason}"]
    if abort.place and abort.task:
        lines += _whereabouts(abort.place, plan, abort.task.stage)
    return visible("\n".join(filter(None, [*lines, abort.traceback.rstrip(), abort.error])))


def _whereabouts(place: Place, plan: Plan, stage: int) -> list[str]:
    if place.key is not None:
        return [f"  {'key' if place.exact else 'last key read'}: {place.key}"]
    while not plan.feeds[stage].source and [need.reads for need in plan.feeds[stage].needs] == ["one"]:
        stage = plan.feeds[stage].needs[0].stage
    where = [place.path] if place.path else []
    if place.position is not None and (source := plan.feeds[stage].source):
        try:
            where.append(source.locate(place.path or "", place.position))
        except (OSError, MapfoldError):
            where.append(f"position {place.position}")
    lines = [f"  {'at' if place.exact else 'near'}: {', '.join(where)}"] if where else []
    if place.start is not None:
        lines.append(f"  {'record' if place.exact else 'last record read'}: {place.start}")
    return lines
