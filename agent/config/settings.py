"""What to trace and how, whether it came from flags or from the configuration file."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from ..model.snapshot import CallgraphMode
from .argument import Argument
from .choice import parse_choice
from .event_spec import EventSpec
from .number import parse_count
from .timer_resolution import TimerResolution
from .trigger_spec import TriggerSpec

MAX_TRIGGERS = 256
DEFAULT_MAX_SPANS = 200
THRESHOLD_KEYS = ("slower_than", "still_running_after")  # with no function, they time requests


class ExitProbe(StrEnum):
    AUTO = "auto"
    SITES = "sites"
    OVERDUE = "overdue"


@dataclass(frozen=True, slots=True)
class Limits:
    """Each applies to one trigger. None lifts the limit."""

    traces_per_minute: int | None = None
    overhead: float | None = None  # a share of one core, for each traced process


@dataclass(frozen=True, slots=True)
class Trigger:
    name: str
    spec: TriggerSpec
    slower_than: int | None = None  # nanoseconds; None makes every hit a snapshot
    until: tuple[TriggerSpec, ...] = ()
    still_running_after: int | None = None
    exit_probe: ExitProbe = ExitProbe.AUTO
    arguments: tuple[Argument, ...] = ()
    max_spans: int = DEFAULT_MAX_SPANS
    limits: Limits = field(default_factory=Limits)
    quantile: float | None = None  # the threshold follows it, down to `slower_than`


@dataclass(frozen=True, slots=True)
class CaptureSettings:
    sampling: bool = False
    callgraph_mode: CallgraphMode | None = None
    events: tuple[EventSpec, ...] = ()
    timer_resolution: TimerResolution = field(default_factory=TimerResolution)
    snapshot_size: int | None = None  # bytes; None when not given
    full_execution: bool = False
    include_kernel: bool = False
    all_frames: bool = False  # keep a runtime's own frames, such as an interpreter's
    debug_perf: bool = False
    working_directory: Path = Path()


def parse_exit_probe(text: str) -> ExitProbe:
    return ExitProbe(parse_choice(text, list(ExitProbe), "a kind of exit probe"))


def parse_max_spans(text: str) -> int:
    return parse_count(text, minimum=0)


def parse_otlp_protocol(text: str) -> str:
    return parse_choice(text, ("grpc", "http/protobuf"), "an OTLP protocol")
