"""`tailsnap report` on 10,000 traces, beside jq reading and printing the same file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from support.programs import TAILSNAP
from support.saved_traces import many, save

from .rounds import cost_of, interleave
from .tables import REPORT, Row, alone, compared, spread


def report(directory: Path) -> Iterator[Row]:
    file = save(directory / "traces.jsonl", many(10_000, helpers=16))
    variants = {
        "ours": partial(cost_of, TAILSNAP, "report", file),
        "jq": partial(cost_of, "jq", "-c", ".", file),
    }
    ours, jq = interleave(variants, 3).values()
    measure = f"10,000 traces of 20 spans ({file.stat().st_size / 1e6:.0f} MB)"
    seconds = ([cost.seconds for cost in costs] for costs in (ours, jq))
    yield compared(REPORT, measure, *seconds, " s", "under 1")
    yield alone(REPORT, "Memory", spread([cost.megabytes for cost in ours], " MB"), "≤ 200 MB")
