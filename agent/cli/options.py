"""The options that `run`, `attach` and `decode` share."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from ...exporters.outputs import ExportSettings
from ..config.address import parse_address
from ..config.argument import parse_argument
from ..config.callgraph_mode import parse_callgraph_mode
from ..config.consistency import consistent_capture, consistent_trigger
from ..config.duration import parse_duration, parse_positive_duration
from ..config.event_spec import parse_events
from ..config.number import parse_count, parse_percentage
from ..config.settings import (
    DEFAULT_MAX_SPANS,
    MAX_TRIGGERS,
    THRESHOLD_KEYS,
    CaptureSettings,
    Limits,
    Trigger,
    parse_exit_probe,
    parse_max_spans,
    parse_otlp_protocol,
)
from ..config.size import parse_size
from ..config.threshold import Threshold, parse_threshold
from ..config.timer_resolution import parse_timer_resolution
from ..config.trigger_spec import AUTO_REQUEST, parse_trigger_spec
from ..errors import InputError
from ..model.snapshot import CallgraphMode
from .help import options_under

Command = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class TraceOptions:
    triggers: tuple[Trigger, ...]
    capture: CaptureSettings
    export: ExportSettings
    metrics_address: str | None = None
    count: int | None = None
    duration: int | None = None  # nanoseconds
    max_spans: int = DEFAULT_MAX_SPANS


def parsed(metavar: str, parse: Callable[[str], object], choices: Iterable[str] = ()) -> Any:
    """A click type whose errors read like Tailsnap's others.

    The shell offers `choices`, or those of a metavar such as "a|b".
    """
    words = metavar.split("|") if "|" in metavar else list(choices)

    class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in newer versions
        name = metavar

        def convert(
            self, value: Any, param: click.Parameter | None, ctx: click.Context | None
        ) -> Any:
            try:
                return parse(value) if isinstance(value, str) else value
            except InputError as error:
                where = f"{param.opts[0]}: " if param else ""
                raise InputError(where + error.cause, error.next_step) from None

        def shell_complete(
            self, ctx: click.Context, param: click.Parameter, incomplete: str
        ) -> list[CompletionItem]:
            return [CompletionItem(word) for word in words if word.startswith(incomplete)]

    return Parsed()


DURATION = parsed("DURATION", parse_duration)
POSITIVE_DURATION = parsed("DURATION", parse_positive_duration)
SPEC = parsed("SPEC", parse_trigger_spec)
SIZE = parsed("SIZE", parse_size)
COUNT = parsed("N", parse_count)
MAX_SPANS = parsed("N", parse_max_spans)
DIRECTORY = click.Path(file_okay=False, path_type=Path)

_what = options_under("What to trace")
_limit = options_under("Limits")
_how = options_under("How to record")
_output = options_under("Output")

_TRACE_OPTIONS = (
    _what(
        "--trigger",
        type=SPEC,
        multiple=True,
        help="What to watch: FUNCTION (mangled or not), LIBRARY:FUNCTION, addr:0x1234, "
        "line:FILE:N, usdt:PROVIDER:NAME, auto:request (each request that a server answers) or "
        "auto:stall (each turn of an event loop). Repeatable. With --slower-than, the default is "
        "auto:request. With neither, one snapshot is taken at exit or Ctrl-C.",
    ),
    _what(
        "--slower-than",
        type=parsed("DURATION", parse_threshold),
        help="Trace the calls that take longer, such as 250us, 5ms or 1.5s; or than a percentile "
        "of the trigger's own calls, such as p99 or p99.9. "
        "Without it, a hit snapshots what led up to it.",
    ),
    _what(
        "--until",
        type=SPEC,
        multiple=True,
        help="End the call at this probe, not at the function's return. Repeatable.",
    ),
    _what(
        "--still-running-after",
        type=POSITIVE_DURATION,
        help="Also report a call that has not ended by then.",
    ),
    _what(
        "--exit-probe",
        type=parsed("auto|sites|overdue", parse_exit_probe),
        metavar="auto|sites|overdue",
        help="How the end of a call is seen: sites probes every return; overdue costs less and "
        "times only the calls that near the threshold.  [default: auto]",
    ),
    _what(
        "--attribute",
        type=parsed("NAME=EXPR", parse_argument),
        multiple=True,
        help="Export an argument: arg0, cstr(arg1), cstr(*(arg0+8)). The name traceparent puts "
        "the trace under that W3C context. Repeatable.",
    ),
    _limit(
        "--traces-per-minute",
        type=COUNT,
        help="Trace at most this many calls a minute for each trigger, and only count the rest.",
    ),
    _limit(
        "--overhead",
        type=parsed("PERCENT", parse_percentage),
        help="Back off when a trigger costs a process more than this share of a core, such as 2%.",
    ),
    _how("--sampling", is_flag=True, help="Sample stacks even where Intel PT works."),
    _how(
        "--callgraph-mode",
        type=parsed("MODE", parse_callgraph_mode, CallgraphMode),
        help="How a sample's stack is found: lbr, lbr-no-stitch, dwarf or fp.  "
        "[default: lbr where it works, else dwarf]",
    ),
    _how(
        "--events",
        "--extra-events",
        metavar="LIST",
        multiple=True,
        help="Extra counters, such as cache-misses,branch-misses/period=100.",
    ),
    _how(
        "--timer-resolution",
        type=parsed("R", parse_timer_resolution, ("auto", "low", "normal", "high")),
        default="auto",
        help="auto, low, normal, high, a sampling frequency (4000) or Intel PT terms "
        "(cyc=1,psb_period=2).  [default: auto]",
    ),
    _how("--snapshot-size", type=SIZE, help="Intel PT history for each buffer.  [default: 4M]"),
    _how("--full-execution", is_flag=True, help="Keep the whole run, not only the latest history."),
    _how("--include-kernel", is_flag=True, help="Show kernel frames too."),
    _how(
        "--max-spans",
        type=MAX_SPANS,
        default=DEFAULT_MAX_SPANS,
        show_default=True,
        help="Fold each trace into this many spans; 0 lifts the limit.",
    ),
    _limit("--count", type=COUNT, help="Stop after this many traces."),
    _limit("--duration", type=POSITIVE_DURATION, help="Stop after this long."),
    _output(
        "--metrics-address",
        type=parsed("HOST:PORT", parse_address),
        help="Serve /metrics, /healthz and /readyz there.",
    ),
    _how(
        "--debug-perf",
        is_flag=True,
        help="Keep each snapshot as a perf.data, and its events as text. "
        "They hold stack bytes, which may be secret.",
    ),
    _how(
        "--working-directory",
        type=DIRECTORY,
        metavar="DIR",
        default=Path(),
        help="Where --debug-perf writes.  [default: the current directory]",
    ),
)

_EXPORT_OPTIONS = (
    _output(
        "--output",
        "-o",
        "outputs",
        type=click.Path(dir_okay=False, readable=False, path_type=Path),
        multiple=True,
        help="Write traces to a .jsonl (OTLP/JSON), .perfetto, .pftrace or .html. Repeatable.",
    ),
    _output(
        "--otlp-endpoint",
        metavar="URL",
        help="Send traces and metrics to this OTLP receiver. The OTEL_* variables work too.",
    ),
    _output(
        "--otlp-protocol",
        type=parsed("grpc|http/protobuf", parse_otlp_protocol),
        metavar="grpc|http/protobuf",
        help="How to talk to the receiver.",
    ),
    _output(
        "--queue-size",
        type=SIZE,
        help="The most memory for traces that wait for an output.  [default: 32M]",
    ),
    _output(
        "--spool-directory",
        type=DIRECTORY,
        metavar="DIR",
        help="Keep traces there until the receiver has them, so that they survive a restart.",
    ),
    _output("--spool-size", type=SIZE, help="The most disk for the spool.  [default: 256M]"),
    _output(
        "--all-frames",
        is_flag=True,
        help="Keep an interpreter's own frames, and fold nothing in the waterfall.",
    ),
    _output("--quiet", is_flag=True, help="Print no waterfall."),
)

_EXPORT_KEYS = (
    "outputs",
    "otlp_endpoint",
    "otlp_protocol",
    "queue_size",
    "spool_directory",
    "spool_size",
    "all_frames",
)
_TRIGGER_KEYS = (
    "slower_than",
    "until",
    "still_running_after",
    "exit_probe",
    "attribute",
    "traces_per_minute",
    "overhead",
)
_CAPTURE_KEYS = (
    "sampling",
    "callgraph_mode",
    "timer_resolution",
    "snapshot_size",
    "full_execution",
    "include_kernel",
    "debug_perf",
    "working_directory",
)


def export_options(command: Command) -> Command:
    """Passes the export options to `command` as one argument, `export`."""

    @functools.wraps(command)
    def with_export(*, quiet: bool, **values: Any) -> Any:
        given = _take(values, _EXPORT_KEYS)
        if "spool_size" in given and "spool_directory" not in given:
            raise InputError("--spool-size needs --spool-directory", "Name a directory for it.")
        return command(export=ExportSettings(waterfall=not quiet, **given), **values)

    return _with(_EXPORT_OPTIONS, with_export)


def trace_options(command: Command) -> Command:
    """Passes the options of a live trace to `command` as one argument, `options`."""

    @functools.wraps(command)
    def with_options(**values: Any) -> Any:
        events = parse_events(",".join(filter(None, values.pop("events"))))
        all_frames = values["export"].all_frames
        capture = CaptureSettings(
            events=events, all_frames=all_frames, **_take(values, _CAPTURE_KEYS)
        )
        options = TraceOptions(
            _triggers(values),
            consistent_capture(capture, _flag),
            **_take(values, ("export", "metrics_address", "count", "duration", "max_spans")),
        )
        return command(options=options, **values)

    return _with(_TRACE_OPTIONS, export_options(with_options))


def _triggers(values: dict[str, Any]) -> tuple[Trigger, ...]:
    specs, given = dict.fromkeys(values.pop("trigger")), _take(values, _TRIGGER_KEYS)
    if not specs and given.keys() & THRESHOLD_KEYS:
        specs = {AUTO_REQUEST: None}
    if given and not specs:
        raise InputError(
            f"{_flag(next(iter(given)))} needs --trigger",
            "Name the function to watch. List them: tailsnap symbols BINARY",
        )
    if len(specs) > MAX_TRIGGERS:
        raise InputError("too many triggers", f"Give {MAX_TRIGGERS} at most.")
    shared = {
        **asdict(given.pop("slower_than", Threshold())),
        "limits": Limits(given.pop("traces_per_minute", None), given.pop("overhead", None)),
        "arguments": given.pop("attribute", ()),
        "max_spans": values["max_spans"],
    }
    return tuple(
        consistent_trigger(Trigger(spec.text, spec, **shared, **given), _flag) for spec in specs
    )


def _take(values: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    """Removes `keys` from `values`, and returns those that the user gave."""
    return {key: value for key in keys if (value := values.pop(key)) not in (None, ())}


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _with(options: tuple[Callable[[Command], Command], ...], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command
