"""`tailsnap report`."""

import gc
import logging
import sys
from contextlib import ExitStack
from pathlib import Path

import click
import msgspec

from ...exporters.envelope import clean_trace
from ...exporters.report.groups import CauseTally
from ...exporters.terminal.causes import draw_report
from ...exporters.terminal.screen import Screen
from ...exporters.trace_file import is_page
from ..errors import InputError
from .saved_files import files_argument, saved_traces

log = logging.getLogger(__name__)


@click.command("report")
@files_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every cause.")
@click.option(
    "--output",
    "-o",
    metavar="FILE.html",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Also write a page that needs no network and no server.",
)
def command(files: tuple[Path, ...], as_json: bool, output: Path | None) -> None:
    """Group saved traces by cause, worst first. Needs no privileges.

    FILE is a .jsonl that -o wrote; - is standard input.

    \b
    Example:
      tailsnap report slow.jsonl -o slow.html
    """
    gc.freeze()
    gc.set_threshold(1_000_000)  # spans make many objects and no cycles
    tally = CauseTally()
    with ExitStack() as stack:
        page = None
        if output:
            from ...exporters.page.file import PageFile

            _check_output(output, files)
            page = stack.enter_context(PageFile(output))
        for saved in saved_traces(files, "report"):
            tally.add(saved.trace, saved.trace_id)
            if page:
                page.add(clean_trace(saved.trace), saved.trace_id)
    if not (triggers := tally.groups()):
        log.warning("no traces in %s", ", ".join(map(str, files)))
    if as_json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode({"triggers": triggers})))
        sys.stdout.buffer.write(b"\n")
    elif triggers:
        print(draw_report(triggers, Screen.of(sys.stdout)))
        print("To see an example: tailsnap view FILE... --trace ID")
    sys.stdout.flush()


def _check_output(output: Path, files: tuple[Path, ...]) -> None:
    if not is_page(output):
        raise InputError(
            f"report writes a page, and {output} does not end in .html",
            "For text or JSON, redirect standard output.",
        )
    if any(output.exists() and each.exists() and each.samefile(output) for each in files):
        raise InputError(f"the page would overwrite its input, {output}", "Name another file.")
