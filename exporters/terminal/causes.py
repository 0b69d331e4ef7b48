"""Groups of slow calls, as text."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from ..report.causes import UNKNOWN, doing
from ..report.groups import CauseGroup, TriggerGroup
from .screen import Screen
from .words import duration

MAX_CAUSES = 20
_TOP_CAUSES = 3
_SHORT_ID = 12
_NARROWEST_CAUSE = 48
_HEADINGS = ("share", "calls", "p50", "p99", "max", "example")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percentage(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def title(cause: CauseGroup) -> str:
    if cause.kind == UNKNOWN or not cause.function:
        return doing(cause.kind)
    return f"{cause.function}: {doing(cause.kind)}"


def basis(trigger: TriggerGroup) -> Iterator[str]:
    """Says where a ranking does not rest on a comparison with normal calls."""
    derived = trigger.without_recorded_cause
    for count, why in (
        (derived, "saved without a cause"),
        (trigger.ranked_by_time_alone - derived, "with too few normal calls to compare"),
    ):
        if count > 0:
            yield f"{plural(count, 'trace')} {why}: ranked by time alone"


def top_causes(trigger: TriggerGroup) -> str:
    """For the end of a run."""
    alone = trigger.ranked_by_time_alone == trigger.calls
    measure = "time alone" if alone else "excess time"
    lines = [f"top causes for {trigger.trigger}, by {measure}:"]
    for cause in trigger.causes[:_TOP_CAUSES]:
        facts = f"{plural(cause.calls, 'trace')}, up to {duration(cause.max_ns)}"
        lines.append(f"  {percentage(cause.share):>4}  {title(cause)} ({facts})")
    if rest := trigger.causes[_TOP_CAUSES:]:
        lines.append(f"  {_rest(rest)}")
    return "\n".join(lines)


def draw_report(triggers: Sequence[TriggerGroup], screen: Screen) -> str:
    return "\n".join("".join(f"{line}\n" for line in _trigger(each, screen)) for each in triggers)


def _trigger(trigger: TriggerGroup, screen: Screen) -> Iterator[str]:
    facts = [plural(trigger.calls, "slow call")]
    if trigger.normal_ns is not None:
        facts.append(f"{duration(trigger.excess_ns)} in excess")
        facts.append(f"a normal call takes {duration(trigger.normal_ns)}")
    services = ", ".join(trigger.services[:3]) + ", …" * (len(trigger.services) > 3)
    name = screen.paint(screen.cut_name(trigger.trigger, screen.width), "1")
    yield name + screen.spell(f"{' in ' * bool(services)}{services}: {', '.join(facts)}")
    for caution in basis(trigger):
        yield screen.paint(f"! {caution}", "33")

    shown = trigger.causes[:MAX_CAUSES]
    table = [_HEADINGS, *(tuple(map(screen.spell, _figures(cause))) for cause in shown)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    # A line may run past a narrow screen: a cause that cannot be read is worse.
    room = max(_NARROWEST_CAUSE, screen.width - sum(widths) - 2 * len(widths) - 2)
    titles = ["cause", *(screen.cut_name(title(cause), room) for cause in shown)]
    room = max(map(cell_len, titles))
    for row, text in zip(table, titles, strict=True):
        share, calls, *rest = (cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        line = "  ".join(("", share, calls, text + " " * (room - cell_len(text)), *rest))
        yield screen.paint(line, "2" if row is _HEADINGS else "")
    if others := trigger.causes[MAX_CAUSES:]:
        yield f"   {_rest(others)}; --json lists them all"


def _figures(cause: CauseGroup) -> tuple[str, ...]:
    times = map(duration, (cause.p50_ns, cause.p99_ns, cause.max_ns))
    return percentage(cause.share), f"{cause.calls:,}", *times, cause.example[:_SHORT_ID]


def _rest(causes: Sequence[CauseGroup]) -> str:
    share, calls = sum(each.share for each in causes), sum(each.calls for each in causes)
    return (
        f"{percentage(share):>4}  {plural(len(causes), 'other cause')} ({plural(calls, 'trace')})"
    )
