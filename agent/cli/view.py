"""`tailsnap view`."""

import heapq
import logging
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from ...exporters.envelope import clean_trace
from ...exporters.otlp.json_reader import SavedTrace
from ...exporters.report.causes import cause_of
from ...exporters.terminal.screen import Screen
from ...exporters.terminal.waterfall import draw
from ...exporters.text import printable
from ..config.number import parse_count
from ..errors import InputError
from .saved_files import files_argument, saved_traces

log = logging.getLogger(__name__)


@click.command("view")
@files_argument
@click.option("--trace", "wanted", metavar="ID", help="Only the trace whose ID starts with this.")
@click.option("--slowest", metavar="N", help="Only the N slowest calls, slowest first.")
@click.option("--all-frames", is_flag=True, help="Fold nothing.")
def command(
    files: tuple[Path, ...], wanted: str | None, slowest: str | None, all_frames: bool
) -> None:
    """Print the waterfalls of saved traces. Needs no privileges.

    FILE is a .jsonl that -o wrote; - is standard input.

    \b
    Example:
      tailsnap view slow.jsonl --slowest 3
    """
    traces: Iterable[SavedTrace] = saved_traces(files, "view")
    if wanted is not None:
        prefix = wanted.strip().lower()
        # Jaeger leaves out an ID's leading zeros.
        traces = (
            each
            for each in traces
            if each.trace_id.startswith(prefix) or each.trace_id == prefix.zfill(32)
        )
    if slowest is not None:
        traces = heapq.nlargest(_count(slowest), traces, key=_duration)
    shown, screen = 0, Screen.of(sys.stdout)
    for saved in traces:
        trace = clean_trace(saved.trace)
        print(draw(trace, screen, printable(saved.trace_id), all_frames, cause_of(trace)))
        shown += 1
    sys.stdout.flush()
    if not shown and wanted is not None:
        raise InputError(f'no trace has the ID "{wanted}"', "List some: tailsnap report FILE")
    if not shown:
        log.warning("no traces in %s", ", ".join(map(str, files)))


def _count(text: str) -> int:
    try:
        return parse_count(text)
    except InputError as error:
        raise InputError(f"--slowest: {error.cause}", error.next_step) from None


def _duration(saved: SavedTrace) -> int:
    return saved.trace.root.end - saved.trace.root.start
