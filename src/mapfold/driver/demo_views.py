"""A demo that has run, shown three ways: as a story, as figures and as a page."""

from collections.abc import Iterator
from typing import Any

import msgspec

from mapfold.driver.demo import REDUCE, Performance, Record, add_up, part_name
from mapfold.driver.demo_story import frames_of, listed, setting
from mapfold.protocol import Accept
from mapfold.report.page import asset, render
from mapfold.report.wording import count, visible


def figures(performance: Performance) -> dict[str, Any]:
    """Of a job that succeeded, from the counters of its winning reducers."""
    winners = {
        entry.attempt.task.index: entry.output.counters[0]
        for _, entry in performance.log
        if isinstance(entry, Accept) and entry.attempt.task.stage == REDUCE
    }
    inputs = [winners[reducer]["shuffle_records"] for reducer in sorted(winners)]
    totals = (total for reducer in winners for total in add_up(performance.reduce_inputs[reducer]))
    return {
        "ticks": int(performance.log[-1][0]),
        "shuffle_records": sum(inputs),
        "shuffle_bytes": sum(counters["shuffle_bytes"] for counters in winners.values()),
        "reducer_inputs": inputs,
        "output": dict(sorted(totals)),
    }


def story(performance: Performance) -> Iterator[str]:
    scenario, frames = performance.scenario, frames_of(performance)
    yield from (scenario.lesson, setting(performance), "")
    for number, text in enumerate(scenario.splits):
        yield f'split {number}, on {listed(scenario.replicas(number))}: "{visible(" ".join(text.split()))}"'
    yield ""
    for frame in frames:
        for number, line in enumerate(frame.story):
            yield f"{'' if number else f't={frame.tick}':<7}{line.text}"
    if performance.failure:
        return
    yield ""
    for reducer, records in enumerate(frames[-1].parts):
        lines = ", ".join(f"{visible(word)} {total}" for word, total in records)
        yield f"{part_name(reducer)}: {lines or '(empty)'}"
    totals, counts = figures(performance), frames[-1].counts
    yield (
        f"{count(totals['ticks'], 'tick')}. Shuffled {count(counts.shuffle_records, 'record')} "
        f"({counts.shuffle_bytes} bytes) in {count(counts.transfers, 'transfer')}. "
        f"Reducer inputs: {listed(map(str, totals['reducer_inputs']))}."
    )


def _shown(records: list[Record]) -> list[Record]:
    return [(visible(word), number) for word, number in records]


def page(performance: Performance) -> str:
    scenario, frames = performance.scenario, frames_of(performance)
    for frame in frames:
        frame.parts = [_shown(records) for records in frame.parts]
    data = {
        "name": scenario.name,
        "lesson": scenario.lesson,
        "setting": setting(performance),
        "workers": scenario.workers,
        "slowness": scenario.slowness,
        "splits": [
            {"text": visible(text), "replicas": scenario.replicas(number)}
            for number, text in enumerate(scenario.splits)
        ],
        "partNames": [part_name(reducer) for reducer in range(scenario.reducers)],
        "mapOutputs": {
            split: [_shown(part) for part in parts] for split, parts in performance.map_outputs.items()
        },
        "reduceInputs": {reducer: _shown(records) for reducer, records in performance.reduce_inputs.items()},
        "succeeded": not performance.failure,
        "frames": msgspec.to_builtins(frames),
    }
    return render(f"Demo: {scenario.name}", data, script=asset("demo.js"), style=asset("demo.css"))
