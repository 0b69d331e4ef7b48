"""`tailsnap decode`."""

import difflib
import gc
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from ...exporters.attributes import FOLDED
from ...exporters.metrics import Metrics
from ...exporters.model import Attributes
from ...exporters.outputs import ExportSettings, Outputs, check_settings
from ...exporters.text import printable
from ..config.settings import DEFAULT_MAX_SPANS
from ..config.threshold import parse_threshold
from ..config.trigger_spec import SpecKind, TriggerSpec
from ..decode.decoder import Decoder
from ..decode.function_names import names_function
from ..decode.pt.threads import PtThreads, track
from ..decode.recorded_resources import process_resources
from ..decode.room import Room
from ..decode.stacks import PrintedSymbols
from ..errors import InputError, TailsnapError
from ..explain.traces import explained_traces
from ..formats.bundle import FILES, is_bundle, unpack
from ..formats.perf_data.reader import read_perf_data
from ..formats.perf_script.reader import read_perf_script
from ..model.normal import NormalCall
from ..model.snapshot import Snapshot
from ..session.priority import raise_descriptor_limit
from .help import HeadedCommand
from .options import COUNT, DIRECTORY, MAX_SPANS, SPEC, export_options, parsed
from .progress import Progress
from .recorded_files import RecordedFiles
from .recording_file import locate

logger = logging.getLogger(__name__)

_ALREADY_WALL_TIME = 10**18  # 2001
_PROBLEMS = {
    "truncated_stack": "stacks that were cut short, shown under [decode error]",
    "native_frames_missing": "stacks with all of an interpreter's frames, but not all native ones",
    "empty_stack": "samples without an address, shown as [decode error]",
    "kernel_only": "samples of the kernel alone, shown as [untraced] without --include-kernel",
    "pt_overflow": "times that the CPU dropped Intel PT packets",
    "pt_missing_code": "times that Intel PT entered code with no file (JIT code, or try --symfs)",
    "pt_mismatch": "times that the code which ran differed from its file",
    "pt_bad_packet": "damaged Intel PT packets",
    "pt_too_long": "times that Intel PT had too many calls to fold, and the rest were dropped",
    "pt_no_time": "Intel PT buffers recorded without tsc, and so without times",
    "bad_time": "records skipped for their impossible times",
    "wait_without_stack": "sleeps without a stack, shown in the calls sampled on both sides (which"
    " joins two calls with only a sleep between; -e context-switches/period=1/ gives stacks)",
}


def _parse_duration(text: str) -> int | None:
    if (threshold := parse_threshold(text)).quantile:
        raise InputError("only live tracing learns a percentile", "Give a duration, such as 5ms.")
    return threshold.slower_than


@click.command("decode", cls=HeadedCommand)
@click.argument("file", type=click.Path(readable=False, allow_dash=True, path_type=Path))
@click.option(
    "--symfs",
    type=DIRECTORY,
    metavar="DIR",
    help="Look for the recorded binaries under this directory, not under /.",
)
@click.option(
    "--trigger",
    "specs",
    type=SPEC,
    metavar="FUNCTION",
    multiple=True,
    help="Make a trace of each call of this function, not of each thread. Repeatable.",
)
@click.option(
    "--slower-than",
    type=parsed("DURATION", _parse_duration),
    help="Keep only the calls that take longer.",
)
@click.option("--include-kernel", is_flag=True, help="Show kernel frames of samples too.")
@click.option(
    "--max-spans",
    type=MAX_SPANS,
    default=DEFAULT_MAX_SPANS,
    show_default=True,
    help="Fold each trace into this many spans; 0 lifts the limit.",
)
@click.option("--count", type=COUNT, help="Stop after this many traces.")
@export_options
def command(
    file: Path,
    symfs: Path | None,
    specs: tuple[TriggerSpec, ...],
    slower_than: int | None,
    include_kernel: bool,
    max_spans: int,
    count: int | None,
    export: ExportSettings,
) -> None:
    """Turn a recording into traces. Needs no privileges.

    FILE is a perf.data, the text of `perf script` (gzipped or not), or the bundle of
    `tailsnap probe --self-test`; - is standard input.

    \b
      perf record --call-graph dwarf --switch-events ./server
      tailsnap decode perf.data --trigger handle --slower-than 10ms -o slow.jsonl
    """
    triggers = _function_names(specs, slower_than)
    raise_descriptor_limit()
    export = replace(export, lossless=True, waterfall_to_stdout=True)
    check_settings(export)
    if any(each.exists() and file.exists() and each.samefile(file) for each in export.outputs):
        raise InputError(f"the output would overwrite {file}", "Name another file with --output.")
    if export.waterfall and not sys.stdout:
        raise InputError("standard output is closed", "Leave out the waterfall with --quiet.")
    gc.freeze()
    gc.set_threshold(1_000_000)  # samples make many objects and no cycles
    with ExitStack() as stack:
        files = [file]
        if is_bundle(file):
            folder = Path(stack.enter_context(TemporaryDirectory()))
            files, symfs = unpack(file, folder), symfs or folder / FILES
        room, outputs = Room(max_spans, triggers), None
        made = folded = 0
        for each in files:
            if made == count:
                break
            snapshot, decoder, host = _read(
                stack, each, symfs, include_kernel, export.all_frames, room
            )
            _check(each, snapshot, decoder, triggers, slower_than)
            resources = process_resources(snapshot)
            # Opened last, so that bad input leaves an earlier output as it was.
            outputs = outputs or stack.enter_context(Outputs(export, Metrics()))
            traces = explained_traces(decoder.profiles(slower_than), max_spans, NormalCall())
            with ExitStack() as showing:
                if not export.waterfall:
                    progress = showing.enter_context(Progress(sys.stderr, "folding"))
                    traces = progress.through(traces, "traces")
                for profile, trace in islice(traces, count and count - made):
                    pid = profile.call.thread.pid
                    resource = {**host, **resources.get(pid, {}), "process.pid": pid}
                    outputs.submit(replace(trace, resource=resource), None)
                    made += 1
                    folded += FOLDED in trace.root.attributes
    if folded:
        logger.warning("traces with too many calls to hold, which were folded early: %s", folded)
    if outputs and outputs.lost:
        raise TailsnapError("not every trace was exported", "Mend the output and decode again.")
    if not made:
        verdict = "was seen" if slower_than is None else "is slower than --slower-than"
        logger.warning("no call of %s %s", " or ".join(triggers), verdict)


def _function_names(specs: Sequence[TriggerSpec], slower_than: int | None) -> list[str]:
    if slower_than is not None and not specs:
        raise InputError("--slower-than needs --trigger", "Name the function whose calls to time.")
    for spec in specs:
        if spec.kind is not SpecKind.FUNCTION or spec.library:
            raise InputError(
                f"--trigger {spec.text}: a recording's calls are found by name alone",
                "Give only the function's name.",
            )
    return list(dict.fromkeys(spec.name for spec in specs))


def _read(
    stack: ExitStack,
    file: Path,
    symfs: Path | None,
    include_kernel: bool,
    all_frames: bool,
    room: Room,
) -> tuple[Snapshot, Decoder, Attributes]:
    files = stack.enter_context(RecordedFiles(symfs or Path("/")))
    with Progress(sys.stderr, f"reading {printable(str(file))}") as progress:
        path, binary = locate(stack, file)
        try:
            if binary:
                recording = stack.enter_context(read_perf_data(path))
            else:
                script = read_perf_script(path, lambda done: progress.show("bytes read", done))
        except InputError as error:
            raise InputError(error.cause.replace(str(path), str(file)), error.next_step) from None
        if binary:
            snapshot, warnings, host = recording.snapshot, recording.warnings, recording.resource
            progress.show("decoding Intel PT" if snapshot.pt else "decoding")
            samples = progress.through(snapshot.samples, "samples", len(snapshot.samples))
            decoder = Decoder.of_files(snapshot, files, samples, include_kernel, all_frames, room)
        else:
            snapshot, warnings, host = script.snapshot, script.warnings, {}
            symbols, exact = PrintedSymbols(script.names.frames), track(script.branches, room)
            snapshot = _ending_at(path.stat().st_mtime_ns, snapshot, exact)
            decoder = Decoder(
                snapshot, symbols, exact, snapshot.samples, include_kernel, all_frames, room
            )
    for warning in warnings:
        logger.warning("%s", printable(warning.replace(str(path), str(file))))
    return snapshot, decoder, host


def _ending_at(wall_time: int, snapshot: Snapshot, exact: PtThreads) -> Snapshot:
    """Text has times since boot, and a back end would never show a trace from 1970."""
    ends = [calls.events[-2] for calls in exact.events.values()]
    end = max([*ends, *(sample.time for sample in snapshot.samples[-1:])], default=0)
    return snapshot if end > _ALREADY_WALL_TIME else replace(snapshot, epoch_offset=wall_time - end)


def _check(
    file: Path,
    snapshot: Snapshot,
    decoder: Decoder,
    triggers: Sequence[str],
    slower_than: int | None,
) -> None:
    _report(decoder)
    if decoder.is_empty():
        raise InputError(
            f"{file} holds no samples and no branches",
            "Record for longer, for example: perf record --call-graph dwarf COMMAND",
        )
    _check_durations(file, decoder, slower_than)
    _check_triggers(snapshot, decoder, triggers)


def _report(decoder: Decoder) -> None:
    for reason, count in sorted(decoder.errors.items()):
        problem = _PROBLEMS.get(reason, f"decode errors ({reason.replace('_', ' ')})")
        logger.warning("%s: %s", problem, f"{count:,}")


def _check_durations(file: Path, decoder: Decoder, slower_than: int | None) -> None:
    if not decoder.has_durations():
        error = InputError(
            f"{file} cannot give durations: it has no timed samples of cycles, cpu-clock or"
            " task-clock, and no timed branches",
            "Record with: perf record -T -e cpu-clock --call-graph dwarf COMMAND",
        )
        if slower_than is not None:
            raise error
        logger.warning("%s", error)


def _check_triggers(snapshot: Snapshot, decoder: Decoder, triggers: Sequence[str]) -> None:
    if snapshot.call and triggers:
        raise InputError(
            f"this snapshot is already one call, of {snapshot.call.function}",
            "Leave out --trigger and --slower-than.",
        )
    names = decoder.function_names() if triggers else set()
    for trigger in triggers:
        if not any(names_function(trigger, name) for name in names):
            near = difflib.get_close_matches(trigger, sorted(names))
            raise InputError(
                f'no function "{trigger}" in the recording',
                f"did you mean {', '.join(map(printable, near))}?"
                if near
                else "Decode without --trigger to see its functions. Moved binaries need --symfs.",
            )
