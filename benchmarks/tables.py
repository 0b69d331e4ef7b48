"""The tables of docs/performance.md: one for each question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Table:
    question: str
    columns: tuple[str, ...]


def _beside(measure: str, ours: str, theirs: str) -> tuple[str, ...]:
    return measure, ours, theirs, "Ratio", "Target"


_ALONE = ("Measure", "Result", "Target")

COST = Table("What does it cost the traced program?", _beside("Cost", "Tailsnap", "bpftrace"))
STEPS = Table("Which functions need no single step?", _ALONE)
PYTHON = Table("What do Python's frames cost?", ("At 1 kHz", "Tailsnap", "py-spy", "Target"))
CATCHING = Table("Does it catch slow calls, and in time?", _ALONE)
IDLE = Table("What does an idle agent use?", _beside("With 10 triggers", "Tailsnap", "funcslower"))
NORMAL = Table("What do normal calls add to the agent?", _ALONE)
DECODE_TIME = Table("How fast is decoding?", _beside("Recording", "Tailsnap", "`perf script`"))
DECODE_MEMORY = Table("How much memory does decoding take?", DECODE_TIME.columns)
GROWTH = Table("What does ten times the load cost?", _beside("Load", "Full load", "A tenth of it"))
REPORT = Table("How fast is a report?", _beside("Saved traces", "Tailsnap", "`jq -c .`"))
TABLES = (COST, STEPS, PYTHON, CATCHING, IDLE, NORMAL, DECODE_TIME, DECODE_MEMORY, GROWTH, REPORT)


@dataclass(frozen=True)
class Row:
    table: Table
    cells: tuple[str, ...]


def spread(values: Sequence[float], unit: str = "") -> str:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    return f"{shown(median(values))}{unit} [{shown(min(values))} to {shown(max(values))}]"


def percent_more(values: Sequence[float], bases: Sequence[float]) -> str:
    return spread([round(100 * (a / b - 1), 2) for a, b in zip(values, bases, strict=True)], "%")


def alone(table: Table, measure: str, result: str, target: str = "") -> Row:
    """A figure without a peer."""
    return Row(table, (measure, result, *[""] * (len(table.columns) - len(_ALONE)), target))


def compared(
    table: Table,
    measure: str,
    ours: Sequence[float],
    theirs: Sequence[float],
    unit: str,
    target: str,
) -> Row:
    ratios = [round(mine / other, 2) for mine, other in zip(ours, theirs, strict=True)]
    return Row(table, (measure, spread(ours, unit), spread(theirs, unit), spread(ratios), target))


def line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(rows: Sequence[Row]) -> Iterator[str]:
    for table in TABLES:
        if lines := [line(row.cells) for row in rows if row.table is table]:
            yield f"\n## {table.question}\n"
            yield from (line(table.columns), "|---" * len(table.columns) + "|", *lines)
