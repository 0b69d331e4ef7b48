"""Python's view of src/layout.h, which explains the fields.

A test compares every structure, enum and constant here with what the compiler makes of the header.
It pairs them by name: `struct strand_key` is `StrandKey`, and `CALL_FRAMED` is `CallFlag.FRAMED`.
"""

from ctypes import (
    Structure,
    c_char,
    c_int8,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
)
from enum import IntEnum, IntFlag
from typing import Any

MAX_TRIGGERS = RUNTIME = 256
MAX_NESTED = 4
MAX_EVENTS = 8
MAX_ARGUMENTS = 5
MAX_LOADS = 4
MAX_OPERAND_SETS = 1024
ARGUMENT_BYTES = 512
BUCKETS = 27
STACK_BYTES = 32768
KERNEL_FRAMES = 48
SECTION_BYTES = 4096
MAX_INTERPRETERS = 1024
INTERPRETER_WORDS = 62
MAX_WALKERS = 4


NOTE_SETS = 2048
NOTE_WAYS = 4
NOTE_BYTES = 248
DESCRIPTOR_BYTES = 256
MAX_POLLED = 4
MINUTE = 60_000_000_000
LEARNING = 1 << 61
MAX_MEASURED_TRIGGERS = 64
LENGTH_UNIT = 16
LENGTH_BITS = 7
LENGTH_BUCKETS = 4096
WOKEN_BY_INTERRUPT = 0xFFFFFFFF
WOKEN_BY_SCHEDULER = 0xFFFFFFFE
CONSTANT_PLACEHOLDER = 0x7A11511A9C0457

CallFlag = IntFlag("CallFlag", "FRAMED END_HIDDEN TAIL_PROBED FOLLOWED LEFT INNER")
EndingFlag = IntFlag("EndingFlag", "ESTIMATED UNCONFIRMED SAMPLED")
SiteFlag = IntFlag(
    "SiteFlag",
    "EMULATED COROUTINE FRAMED LOOPS SNAPSHOT BREAKPOINT JOINS FROM_FRAME_POINTER",
    start=1 << 8,
)
RecordKind = IntEnum("RecordKind", "TICK WAIT CALLERS COUNTER", start=0)
RingFlag = IntFlag("RingFlag", "FOLLOWED HOLDERS HOLDERS_ONLY")
HolderEvent = IntEnum("HolderEvent", "RESUMING WAKING", start=0)
RecordData = IntEnum("RecordData", "MEMORY CALLCHAIN BRANCHES MEMORY_AND_BRANCHES", start=0)
SectionOf = IntEnum("SectionOf", "TICK WAIT", start=0)
DescriptorKind = IntEnum("DescriptorKind", "NONE SOCKET STORAGE OTHER", start=0)
TargetFlag = IntFlag("TargetFlag", "BLOCK_IO FAULT NOTHING SEVERAL EPOLL")
OperandKind = IntEnum("OperandKind", "NONE INTEGER STRING COUNTED COUNTED_AT REPLY", start=0)
OperandMoment = IntEnum("OperandMoment", "ENTRY END RESULT", start=0)
EventKind = IntEnum("EventKind", "NEARING ENDED ARGUMENTS TAIL_CALL REQUEST", start=0)
Verdict = IntEnum("Verdict", "FAST SLOW RATE_LIMITED", start=0)
EndReason = IntEnum("EndReason", "RETURNED UNWOUND EXITED SNAPSHOT", start=0)
Loss = IntEnum("Loss", "STRAND NESTED SLOT END EVENT UNCONFIRMED", start=0)

LOSS_REASONS = {
    Loss.STRAND: "thread_table_full",
    Loss.NESTED: "nested_too_deep",
    Loss.SLOT: "stack_slots_full",
    Loss.END: "end_unseen",
    Loss.EVENT: "notices_full",
    Loss.UNCONFIRMED: "call_unconfirmed",
}


def site_constant(
    trigger: int,
    flags: SiteFlag,
    *,
    distance: int = 0,
    condition: int | None = None,
    frame: int = 0,
    operands: int = 0,
    direct_calls: int = 0,
) -> int:
    """An entry has a distance, and an exit may have a condition. layout.h has the rest."""
    distance = distance if condition is None else 1 + condition
    return trigger | int(flags) | distance << 16 | frame << 24 | operands << 48 | direct_calls << 58


def _fields(**fields: Any) -> list[tuple[str, Any]]:
    return list(fields.items())


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint64) for name in names.split()]


class StrandKey(Structure):
    _fields_ = _words("coroutine id")


class Task(Structure):
    _fields_ = _fields(tid=c_uint32, name=c_char * 16)


class Totals(Structure):
    _fields_ = _words("blocked runnable records") + _fields(counts=c_uint64 * MAX_EVENTS)


class ThreadContext(Structure):
    _fields_ = _fields(trace_id=c_uint8 * 16, span_id=c_uint8 * 8) + _fields(
        valid=c_uint8, flags=c_uint8, samples_late=c_uint8
    )


class Polling(IntFlag):
    EPOLL = 1
    POLL = 2
    SHARED = 4


class TlsAccess(IntEnum):
    LOCAL_EXEC = 0
    INITIAL_EXEC = 1
    DESCRIPTOR = 2
    DYNAMIC = 3


class ContextSource(Structure):
    _fields_ = _fields(
        slot=c_uint64, offset=c_int64, model=c_uint16, module_bytes=c_uint16, samples_late=c_uint16
    )


class CallState(Structure):
    _fields_ = (
        _words("start follow_at last_seen")
        + _fields(position=c_int64, landed=c_int64)
        + _words("return_address function")
        + _fields(trigger=c_uint32, flags=c_uint32, before=Totals, context=ThreadContext)
    )


class CallKey(Structure):
    _fields_ = _fields(strand=StrandKey, start=c_uint64)


class WaitState(Structure):
    _fields_ = _words("start woken earlier_blocked earlier_runnable") + _fields(
        waker=Task,
        ran_instead=Task,
        blocked=c_uint32,
        slot=c_uint32,
        throttled_periods=c_uint32,
        throttled=c_uint32,
        waker_key=StrandKey,
        waker_pid=c_uint32,
        listed=c_uint32,
        long_at=c_uint64,
    )


class Descriptor(Structure):
    _fields_ = _fields(
        kind=c_uint8,
        is_cut=c_uint8,
        family=c_uint16,
        port=c_uint16,
        length=c_uint16,
        name=c_uint8 * DESCRIPTOR_BYTES,
    )


class WaitTarget(Structure):
    _fields_ = _fields(flags=c_uint64, files=c_uint64 * MAX_POLLED, descriptor=Descriptor)


class CounterState(Structure):
    _fields_ = _words("samples next records place")


class Strand(Structure):
    _fields_ = (
        _fields(key=StrandKey, pid=c_uint32, tid=c_uint32)
        + _words("coroutine cpus next_tick serving serving_for task_at entry_ip entry_sp")
        + _fields(
            totals=Totals,
            wait=WaitState,
            counters=CounterState * MAX_EVENTS,
            calls=CallState * MAX_NESTED,
            served_context=ThreadContext,
        )
    )


class RecordHeader(Structure):
    _fields_ = _fields(
        time=c_uint64,
        key=StrandKey,
        sequence=c_uint64,
        pid=c_uint32,
        tid=c_uint32,
        kind=c_uint16,
        data_kind=c_uint16,
        data_bytes=c_uint16,
        kernel_bytes=c_uint16,
        section_bytes=c_uint32,
        followed=c_uint32,
        period=c_uint64,
        count=c_uint64,
        branch_index=c_int64,
        task=c_uint64,
        wait=WaitState,
        target=WaitTarget,
        regs=c_uint64 * 21,
    )


class StackRecord(Structure):
    _fields_ = _fields(header=RecordHeader, data=c_uint8 * (KERNEL_FRAMES * 8 + STACK_BYTES + 4096))


class InterpreterEntry(Structure):
    _fields_ = _words("walker bias") + _fields(words=c_uint64 * INTERPRETER_WORDS)


class Note(Structure):
    _fields_ = _fields(pid=c_uint64, data=c_uint8 * NOTE_BYTES)


class NoteSet(Structure):
    _fields_ = _fields(keys=c_uint64 * NOTE_WAYS, used=c_uint64 * NOTE_WAYS, notes=Note * NOTE_WAYS)


class TriggerConfig(Structure):
    _fields_ = _words("threshold follow_after per_minute reports_hangs")


class Quota(Structure):
    _fields_ = _words("minute_start used drain unread")


class Statistics(Structure):
    _fields_ = _words("calls rate_limited queue_full total_duration") + _fields(
        buckets=c_uint64 * BUCKETS
    )


class CallLengths(Structure):
    _fields_ = _fields(longest=c_uint64, counts=c_uint32 * LENGTH_BUCKETS)


class NormalSampler(Structure):
    _fields_ = _words("since seen taken rate total")


class AttachmentKey(Structure):
    _fields_ = _fields(pid=c_uint32, trigger=c_uint32)


class AttachmentState(Structure):
    _fields_ = _words("since overdue")


class Hits(Structure):
    _fields_ = _words("calls slow_calls emulated stepped")


class ReturnKey(Structure):
    _fields_ = _fields(pid=c_uint32, trigger=c_uint32, address=c_uint64)


class ArgumentKey(Structure):
    _fields_ = _fields(strand=StrandKey, trigger=c_uint64)


class OperandFetch(Structure):
    _fields_ = _fields(
        offsets=c_int64 * (MAX_LOADS + 1),
        sizes=c_int8 * MAX_LOADS,
        word=c_int8,
        register_size=c_int8,
        loads=c_uint8,
        kind=c_uint8,
        length_word=c_int8,
        moment=c_uint8,
    )


class Operands(Structure):
    _fields_ = _fields(each=OperandFetch * MAX_ARGUMENTS)


class NearingEvent(Structure):
    _fields_ = _fields(kind=c_uint64, key=StrandKey)


class TailCallEvent(Structure):
    _fields_ = _fields(kind=c_uint64, place=ReturnKey)


class Ending(Structure):
    request: bytes = b""  # a struct request_event, which the kernel sends apart
    arguments: "Arguments | None" = None  # the kernel sends them apart
    _fields_ = _fields(
        kind=c_uint64,
        key=StrandKey,
        time=c_uint64,
        cpus=c_uint64,
        sent=c_uint64,
        pid=c_uint32,
        thread=Task,
        outcome=c_uint16,
        verdict=c_uint16,
        flags=c_uint32,
        call=CallState,
        after=Totals,
    )


class Arguments(Structure):
    _fields_ = _fields(
        kind=c_uint64,
        strand=StrandKey,
        trigger=c_uint64,
        unfinished=c_uint64,
        sp=c_uint64,
        stack_base=c_uint64,
        lengths=c_int64 * MAX_ARGUMENTS,
        values=c_uint8 * ARGUMENT_BYTES * MAX_ARGUMENTS,
    )
