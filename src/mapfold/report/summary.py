"""The few lines that sum a job up, on the terminal and in the report."""

import re
from collections.abc import Iterator

from mapfold.protocol import Skipped
from mapfold.report.tally import Phase, Tally
from mapfold.report.wording import count, duration, size, whereabouts

_REMEDY = "shrink it with a combiner or aggregate(), or spread it by salting the key"
_SKIPS_SHOWN = 3
_FEWEST_HOT_VALUES = 100
_FEWEST_SKEWED_RECORDS = 10_000


def headline(tally: Tally) -> str:
    outcome = tally.ended.outcome if tally.ended else "stopped"
    verb = {"succeeded": "finished in", "interrupted": "was interrupted after"}.get(
        outcome, f"{outcome} after"
    )
    return f"Job {verb} {duration(tally.now)}"


def saved_by_combiner(tally: Tally) -> str | None:
    """The share of the pairs that never crossed a shuffle, in the steps that combined."""
    steps = [step for step in tally.counters.values() if step["combine_input_records"]]
    pairs = sum(step["map_output_records"] for step in steps)
    removed = sum(step["combine_input_records"] - step["combine_output_records"] for step in steps)
    return f"the combiner saved {min(1000 * removed // pairs, 1000) / 10:g}%" if pairs > 0 else None


def records_in(tally: Tally) -> int:
    return sum(phase.read for phase in tally.phases if not phase.shape.needs)


def records_out(tally: Tally) -> int:
    return sum(phase.written for phase in tally.phases if phase.shape.final)


def skew(phase: Phase) -> str | None:
    """A sentence on a key or a partition that gives one reducer far more than its share."""
    total = phase.read
    if phase.shape.kind != "reduce" or not phase.done or total <= 0:
        return None
    sizes = {index: phase.records_read(output) for index, output in phase.outputs.items()}
    keys = (key for output in phase.outputs.values() for key in output.hot_keys)
    if hot := max(keys, key=lambda key: key.values, default=None):
        groups = sum(phase.counted(output, "reduce_input_groups") for output in phase.outputs.values())
        usual = (total - hot.values) / max(groups - 1, 1)
        if hot.values >= max(_FEWEST_HOT_VALUES, 4 * usual, total * min(0.2, 1 / len(sizes))):
            share = f"{hot.values / total:.0%} of the input to {phase.shape.name}"
            return f"hot key {hot.key} has {hot.values:,} values, {share}:\n{_REMEDY}"
    largest = max(sizes, key=sizes.__getitem__)
    others = (total - sizes[largest]) / max(len(sizes) - 1, 1)
    if len(sizes) > 1 and sizes[largest] >= max(_FEWEST_SKEWED_RECORDS, 3 * others):
        share = f"{sizes[largest] / total:.0%} of the input to {phase.shape.name}"
        return f"partition {largest} of {len(sizes):,} has {share}"
    return None


def _skips(tally: Tally) -> Iterator[str]:
    """Many are told by kind, so that a bug in the user's code stands out from the bad data."""
    outputs = (output for phase in tally.phases for _, output in sorted(phase.outputs.items()))
    skips = [skip for output in outputs for skip in output.skipped]
    kinds: dict[str | int, list[Skipped]] = {}
    for index, skip in enumerate(skips):
        kind = re.sub(r"\d\w*", "", skip.error.partition(":")[0]) if len(skips) > _SKIPS_SHOWN else index
        kinds.setdefault(kind, []).append(skip)
    for first, *others in sorted(kinds.values(), key=len, reverse=True)[:_SKIPS_SHOWN]:
        more = f"{len(others) + 1:,} like " if others else ""
        yield f"{more}{whereabouts(first.place)}: {first.error:.200}"


def facts(tally: Tally) -> Iterator[tuple[str, str]]:
    """(label, text) for each line of a finished job's summary that has something to say."""
    output = f", in {tally.job.output}" if tally.job.output else ""
    yield "records", f"{records_in(tally):,} read, {records_out(tally):,} written{output}"
    if any(phase.shape.kind == "reduce" for phase in tally.phases):
        saved = f"; {saving} of the map output" if (saving := saved_by_combiner(tally)) else ""
        shuffled = count(tally.total("shuffle_records"), "record")
        yield "shuffle", f"{size(tally.total('shuffle_bytes'))} in {shuffled}{saved}"
    work = [count(sum(phase.shape.tasks for phase in tally.phases), "task")]
    if restored := sum(len(phase.restored) for phase in tally.phases):
        work.append(f"{restored:,} reused from an earlier run")
    work.append(count(tally.retries, "retry", "retries"))
    if tally.backups:
        work.append(count(tally.backups, "backup"))
    yield "work", ", ".join(work)
    if skipped := tally.total("skipped_records"):
        listed = "; `mapfold report` lists each" if tally.job.output else ""
        yield (
            "skipped",
            "\n".join([count(skipped, "bad record") + listed, *_skips(tally)]),
        )
    yield from (("skew", text) for phase in tally.phases if (text := skew(phase)))
