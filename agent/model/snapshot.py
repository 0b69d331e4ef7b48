"""What was recorded for a trace, as plain data, whether it was captured live or read from a file.

All times are nanoseconds on the snapshot's own clock.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from ...exporters.model import Attributes
from ...exporters.outcome import Outcome as Outcome
from ...exporters.wait_reason import WaitReason as WaitReason
from ...exporters.wait_reason import WakerState as WakerState
from .interpreter import LoadedInterpreter


class Mode(StrEnum):
    INTEL_PT = "intel_pt"
    SAMPLING = "sampling"


class CallgraphMode(StrEnum):
    LBR = "lbr"
    LBR_NO_STITCH = "lbr-no-stitch"
    DWARF = "dwarf"
    FP = "fp"

    @property
    def uses_lbr(self) -> bool:
        return self in (CallgraphMode.LBR, CallgraphMode.LBR_NO_STITCH)


@dataclass(frozen=True, slots=True)
class Region:
    """An executable mapping. From `time` on, it hides older ones at the same addresses."""

    pid: int
    start: int
    end: int
    offset: int
    path: str  # as the process sees it, or a name such as "[vdso]" or "//anon"
    time: int = 0
    device: int = 0
    inode: int = 0
    build_id: str = ""


@dataclass(frozen=True, slots=True)
class Thread:
    pid: int
    tid: int
    name: str


# Nothing changes this or a Sample, but freezing them would triple the cost of making one.
@dataclass(slots=True, unsafe_hash=True)
class Stack:
    """Whatever was recorded of one stack. Addresses run from the innermost frame outwards."""

    ip: int  # in user space; 0 when unknown
    callchain: tuple[int, ...] = ()  # from frame pointers, `ip` first
    kernel: tuple[int, ...] = ()
    registers: tuple[int, ...] = ()  # by DWARF number, the instruction pointer last
    memory: bytes = field(default=b"", repr=False)  # from the stack pointer up; may hold secrets
    branches: tuple[tuple[int, int], ...] = ()  # the LBR call stack, as (from, to)
    branch_index: int = -1  # the LBR's top-of-stack index
    section: bytes = field(
        default=b"", repr=False
    )  # from the program of the snapshot's interpreter


@dataclass(slots=True, unsafe_hash=True)
class Sample:
    """A clock tick, or an extra counter's overflow."""

    time: int
    pid: int
    tid: int
    stack: Stack
    # For a counter, how many events this stands for. For a tick, the nanoseconds of CPU time
    # that were meant to pass between ticks at this point; 0 when unknown.
    period: int
    event: str | None = None  # None for a tick
    cpu: int = 0


@dataclass(frozen=True, slots=True)
class WakerSample:
    """Where the thread that ended a wait was, for `length` of that wait."""

    time: int
    pid: int
    tid: int
    stack: Stack
    state: WakerState
    length: int  # 0 for the moment of waking
    peer: str = ""  # of the socket that it waited for itself


@dataclass(frozen=True, slots=True)
class Wait:
    """A stretch off the CPU: blocked from `start` to `woken`, then runnable until `end`."""

    pid: int
    tid: int
    start: int
    woken: int
    end: int
    stack: Stack | None = None
    syscall: str = ""
    waker: str = ""  # "name[tid]", or "interrupt"
    ran_instead: str = ""
    # Short waits since the previous recorded one. They were timed, but not recorded one by one.
    earlier_blocked: int = 0
    earlier_runnable: int = 0
    # Of the blocked part; None when it was not recorded. The system call's arguments are in the
    # stack's registers, at `abi.SYSCALL_ARGUMENTS`.
    reason: WaitReason | None = None
    peer: str = ""  # HOST:PORT, or a path
    throttled: bool = False  # its cgroup's CPU limit accounts for most of the runnable part
    waker_stack: str = ""  # a function a line, innermost first; the decoder works it out
    waker_state: WakerState | None = None
    held_up_as: str = ""  # of a request: [queued] or [other work], in place of [runnable]
    waker_samples: tuple[WakerSample, ...] = ()


@dataclass(frozen=True, slots=True)
class Call:
    """The call that a trigger reported. Everything here was measured, not sampled."""

    trigger: str
    function: str  # demangled; the root span's name
    thread: Thread
    start: int
    end: int
    outcome: Outcome
    threshold: int | None = None
    return_address: int = 0  # 0 when the trigger is not a function's entry
    stack_pointer: int = 0  # where the return address lay
    blocked: int = 0
    runnable: int = 0
    callers: Stack | None = None  # taken during the call, and deep enough to show who made it
    counts: Mapping[str, int] = field(default_factory=dict)  # of each extra event that was open
    attributes: Attributes = field(default_factory=dict)
    end_estimated: bool = False  # the end was not seen, so `end` is the last sign of life
    function_address: int = 0
    # The first bytes of an HTTP/1 request and of its reply. They may hold secrets, and only the
    # sandbox parses them.
    request: bytes = field(default=b"", repr=False)
    response: bytes = field(default=b"", repr=False)
    thread_context: str = ""  # the span that the program published as current, as a traceparent
    thread_context_lacks_flags: bool = False  # its publisher does not say what is sampled
    # As read at a known entry point, by RequestField. Only the sandbox parses these too.
    request_fields: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    # The ends of a request's turns, in which its loop may have gone on to another's timers.
    shared_stretches: tuple[tuple[int, int], ...] = ()


def thread_call(thread: Thread, start: int, end: int) -> Call:
    """Stands in for a call where the whole thread is the trace."""
    return Call("", thread.name or f"thread {thread.tid}", thread, start, end, Outcome.SNAPSHOT)


@dataclass(frozen=True, slots=True)
class PtBuffer:
    """Intel PT bytes, oldest first, of one thread or of one CPU."""

    data: bytes = field(repr=False)
    tid: int = -1
    cpu: int = -1


@dataclass(frozen=True, slots=True)
class Switch:
    """From `time` on, `cpu` runs this thread. Both ids are -1 when it runs none of interest."""

    time: int
    cpu: int
    pid: int
    tid: int


@dataclass(frozen=True, slots=True)
class PtRecording:
    buffers: tuple[PtBuffer, ...]
    pmu_type: int
    config: int  # perf_event_attr.config
    cpu_model: tuple[int, int, int]  # family, model, stepping; zeros when unknown
    # From TSC to the snapshot's clock, as in perf_event_mmap_page.
    time_shift: int
    time_mult: int
    time_zero: int
    reference: int  # a full TSC value from near the end; packets hold only the low 56 bits
    tsc_ctc_ratio: tuple[int, int] = (0, 0)  # CPUID leaf 0x15: numerator, denominator
    max_nonturbo_ratio: int = 0
    kernel: bool = False  # whether kernel code was traced too
    switches: tuple[Switch, ...] = ()  # for per-CPU buffers
    turn_start: int = 0  # of a request's last turn; what came before may be another request's


@dataclass(frozen=True, slots=True)
class Snapshot:
    """With `call`, the samples and waits are that call's alone, in order of time.

    A coroutine's may come from several threads. Without `call`, each thread is a trace.
    """

    mode: Mode
    callgraph: CallgraphMode
    regions: tuple[Region, ...] = ()
    threads: tuple[Thread, ...] = ()
    samples: Sequence[Sample] = ()
    waits: tuple[Wait, ...] = ()
    pt: PtRecording | None = None
    call: Call | None = None
    gaps: tuple[tuple[int, int], ...] = ()  # (start, end) of stretches whose records were lost
    epoch_offset: int = 0  # add it to a time here for nanoseconds since the epoch
    lbr_depth: int = 0
    interpreter: LoadedInterpreter | None = None
    estimated_events: tuple[str, ...] = ()  # those that shared a register, and were scaled up
