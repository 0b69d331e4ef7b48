"""What the call tracker is told."""

from dataclasses import dataclass

from ....bpf.layout import Verdict


@dataclass(frozen=True, slots=True)
class CallId:
    pid: int
    task: tuple[int, int]  # the kernel's key for whatever made the call
    trigger: int  # its index
    start: int
    inner: bool = False  # it may be only the recursion of another


@dataclass(frozen=True, slots=True, eq=False)
class Report:
    """One trace in the making. A call has two when it is reported while it still runs."""

    call: CallId | None = None  # None for a snapshot of a whole process


@dataclass(frozen=True, slots=True)
class TriggerAdded:
    """A trigger that replaces one of the same name carries on its metrics."""

    index: int
    name: str
    traces_per_minute: int | None = None


@dataclass(frozen=True, slots=True)
class TriggerRemoved:
    name: str


@dataclass(frozen=True, slots=True)
class Nearing:
    call: CallId


@dataclass(frozen=True, slots=True)
class Deadline:
    """The call has lasted for `--still-running-after`."""

    call: CallId
    time: int
    certain: bool = True  # else it may have returned unseen, and only its stacks can tell


@dataclass(frozen=True, slots=True)
class Ended:
    call: CallId
    time: int
    verdict: Verdict = Verdict.SLOW
    certain: bool = True
    attached: bool = True  # whether the trigger is still in the process


@dataclass(frozen=True, slots=True)
class Vanished:
    """The kernel has forgotten the call. Word of its end may yet come."""

    call: CallId


@dataclass(frozen=True, slots=True)
class ProcessGone:
    pid: int


@dataclass(frozen=True, slots=True)
class Collected:
    """Answers `Collect`. A snapshot of a whole process starts here."""

    report: Report
    size: int


@dataclass(frozen=True, slots=True)
class DecoderIdle:
    pass


@dataclass(frozen=True, slots=True)
class Checked:
    """Answers `Check`. A check that could not be made confirms nothing."""

    report: Report
    confirmed: bool


@dataclass(frozen=True, slots=True)
class Decoded:
    """Answers `Decode`. After a failure there is still a root span to export."""

    report: Report
    failed: bool = False


@dataclass(frozen=True, slots=True)
class Exported:
    """Answers `Export`, with the worst of the outputs' results."""

    report: Report
    result: str = "exported"


@dataclass(frozen=True, slots=True)
class Failed:
    """A fault of our own has lost the report, at whatever step."""

    report: Report


Event = (
    TriggerAdded
    | TriggerRemoved
    | Nearing
    | Deadline
    | Ended
    | Vanished
    | ProcessGone
    | Collected
    | DecoderIdle
    | Checked
    | Decoded
    | Exported
    | Failed
)
