"""Version 1 of Tailsnap's section of a perf.data, as JSON, and its conversion to a `Snapshot`.

These classes are the format on disk. No field here is ever renamed, removed or given another
meaning, whatever becomes of the classes in memory. Enums go by their values.

To store a new field, add it at the end of its class here, with a default that means "not
recorded", and to both `of` and `load`. Earlier releases skip it, and earlier files get the
default. A change that earlier releases would misread needs a module for version 2 beside this one.
"""

from typing import Annotated, Self

import msgspec

from ...model import snapshot as model
from ...model.interpreter import Interpreter, LoadedInterpreter, Query
from ...model.snapshot import CallgraphMode

VERSION = 1

_Word = Annotated[int, msgspec.Meta(ge=0)]


class RegionV1(msgspec.Struct, frozen=True):
    pid: int
    start: int
    end: int
    offset: int
    path: str
    time: int = 0
    device: int = 0
    inode: int = 0
    build_id: str = ""

    @classmethod
    def of(cls, region: model.Region) -> Self:
        return cls(
            pid=region.pid,
            start=region.start,
            end=region.end,
            offset=region.offset,
            path=region.path,
            time=region.time,
            device=region.device,
            inode=region.inode,
            build_id=region.build_id,
        )

    def load(self) -> model.Region:
        return model.Region(
            pid=self.pid,
            start=self.start,
            end=self.end,
            offset=self.offset,
            path=self.path,
            time=self.time,
            device=self.device,
            inode=self.inode,
            build_id=self.build_id,
        )


class ThreadV1(msgspec.Struct, frozen=True):
    pid: int
    tid: int
    name: str

    @classmethod
    def of(cls, thread: model.Thread) -> Self:
        return cls(pid=thread.pid, tid=thread.tid, name=thread.name)

    def load(self) -> model.Thread:
        return model.Thread(pid=self.pid, tid=self.tid, name=self.name)


class WakerSampleV1(msgspec.Struct, frozen=True):
    """With its stack, since earlier releases would refuse more samples in perf's records."""

    time: _Word
    pid: int
    tid: int
    state: str
    length: _Word
    peer: str
    ip: _Word
    callchain: tuple[_Word, ...]
    registers: tuple[_Word, ...]
    memory: bytes
    section: bytes

    @classmethod
    def of(cls, sample: model.WakerSample) -> Self:
        return cls(
            time=sample.time,
            pid=sample.pid,
            tid=sample.tid,
            state=sample.state.value,
            length=sample.length,
            peer=sample.peer,
            ip=sample.stack.ip,
            callchain=sample.stack.callchain,
            registers=sample.stack.registers,
            memory=sample.stack.memory,
            section=sample.stack.section,
        )

    def load(self) -> model.WakerSample:
        stack = model.Stack(
            self.ip, self.callchain, (), self.registers, self.memory, section=self.section
        )
        state = model.WakerState(self.state)
        return model.WakerSample(
            self.time, self.pid, self.tid, stack, state, self.length, self.peer
        )


class WaitV1(msgspec.Struct, frozen=True):
    pid: int
    tid: int
    start: int
    woken: int
    end: int
    stack: None = None  # in perf's records
    syscall: str = ""
    waker: str = ""
    ran_instead: str = ""
    earlier_blocked: int = 0
    earlier_runnable: int = 0
    reason: str = ""
    peer: str = ""
    throttled: bool = False
    waker_stack: str = ""
    waker_state: str = ""
    waker_samples: tuple[WakerSampleV1, ...] = ()
    held_up_as: str = ""

    @classmethod
    def of(cls, wait: model.Wait) -> Self:
        return cls(
            pid=wait.pid,
            tid=wait.tid,
            start=wait.start,
            woken=wait.woken,
            end=wait.end,
            syscall=wait.syscall,
            waker=wait.waker,
            ran_instead=wait.ran_instead,
            earlier_blocked=wait.earlier_blocked,
            earlier_runnable=wait.earlier_runnable,
            reason=wait.reason or "",
            peer=wait.peer,
            held_up_as=wait.held_up_as,
            throttled=wait.throttled,
            waker_stack=wait.waker_stack,
            waker_state=wait.waker_state or "",
            waker_samples=tuple(map(WakerSampleV1.of, wait.waker_samples)),
        )

    def load(self) -> model.Wait:
        return model.Wait(
            pid=self.pid,
            tid=self.tid,
            start=self.start,
            woken=self.woken,
            end=self.end,
            syscall=self.syscall,
            waker=self.waker,
            ran_instead=self.ran_instead,
            earlier_blocked=self.earlier_blocked,
            earlier_runnable=self.earlier_runnable,
            reason=model.WaitReason(self.reason) if self.reason else None,
            peer=self.peer,
            held_up_as=self.held_up_as,
            throttled=self.throttled,
            waker_stack=self.waker_stack,
            waker_state=model.WakerState(self.waker_state) if self.waker_state else None,
            waker_samples=tuple(each.load() for each in self.waker_samples),
        )


class CallV1(msgspec.Struct, frozen=True):
    trigger: str
    function: str
    thread: ThreadV1
    start: int
    end: int
    outcome: str
    threshold: int | None = None
    return_address: int = 0
    stack_pointer: int = 0
    blocked: int = 0
    runnable: int = 0
    callers: None = None  # in perf's records
    counts: dict[str, int] = msgspec.field(default_factory=dict)
    attributes: dict[str, str | bool | int | float] = msgspec.field(default_factory=dict)
    end_estimated: bool = False
    function_address: int = 0
    request: bytes = b""
    response: bytes = b""
    thread_context: str = ""
    thread_context_lacks_flags: bool = False
    request_fields: dict[str, bytes] = {}
    shared_stretches: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, call: model.Call) -> Self:
        return cls(
            trigger=call.trigger,
            function=call.function,
            thread=ThreadV1.of(call.thread),
            start=call.start,
            end=call.end,
            outcome=call.outcome.value,
            threshold=call.threshold,
            return_address=call.return_address,
            stack_pointer=call.stack_pointer,
            blocked=call.blocked,
            runnable=call.runnable,
            counts=dict(call.counts),
            attributes=dict(call.attributes),
            end_estimated=call.end_estimated,
            function_address=call.function_address,
            request=call.request,
            response=call.response,
            thread_context=call.thread_context,
            thread_context_lacks_flags=call.thread_context_lacks_flags,
            request_fields=dict(call.request_fields),
            shared_stretches=call.shared_stretches,
        )

    def load(self) -> model.Call:
        return model.Call(
            trigger=self.trigger,
            function=self.function,
            thread=self.thread.load(),
            start=self.start,
            end=self.end,
            outcome=model.Outcome(self.outcome),
            threshold=self.threshold,
            return_address=self.return_address,
            stack_pointer=self.stack_pointer,
            blocked=self.blocked,
            runnable=self.runnable,
            counts=self.counts,
            attributes=self.attributes,
            end_estimated=self.end_estimated,
            function_address=self.function_address,
            request=self.request,
            response=self.response,
            thread_context=self.thread_context,
            thread_context_lacks_flags=self.thread_context_lacks_flags,
            request_fields=self.request_fields,
            shared_stretches=self.shared_stretches,
        )


class PtBufferV1(msgspec.Struct, frozen=True):
    data: str  # empty: the bytes are in perf's records
    tid: int = -1
    cpu: int = -1

    @classmethod
    def of(cls, buffer: model.PtBuffer) -> Self:
        return cls(data="", tid=buffer.tid, cpu=buffer.cpu)

    def load(self) -> model.PtBuffer:
        return model.PtBuffer(data=b"", tid=self.tid, cpu=self.cpu)


class SwitchV1(msgspec.Struct, frozen=True):
    time: int
    cpu: int
    pid: int
    tid: int

    @classmethod
    def of(cls, switch: model.Switch) -> Self:
        return cls(time=switch.time, cpu=switch.cpu, pid=switch.pid, tid=switch.tid)

    def load(self) -> model.Switch:
        return model.Switch(time=self.time, cpu=self.cpu, pid=self.pid, tid=self.tid)


class PtRecordingV1(msgspec.Struct, frozen=True):
    buffers: tuple[PtBufferV1, ...]
    pmu_type: int
    config: int
    cpu_model: tuple[int, int, int]
    time_shift: int
    time_mult: int
    time_zero: int
    reference: int
    tsc_ctc_ratio: tuple[int, int] = (0, 0)
    max_nonturbo_ratio: int = 0
    kernel: bool = False
    switches: tuple[SwitchV1, ...] = ()
    turn_start: int = 0

    @classmethod
    def of(cls, pt: model.PtRecording) -> Self:
        return cls(
            buffers=tuple(map(PtBufferV1.of, pt.buffers)),
            pmu_type=pt.pmu_type,
            config=pt.config,
            cpu_model=pt.cpu_model,
            time_shift=pt.time_shift,
            time_mult=pt.time_mult,
            time_zero=pt.time_zero,
            reference=pt.reference,
            tsc_ctc_ratio=pt.tsc_ctc_ratio,
            max_nonturbo_ratio=pt.max_nonturbo_ratio,
            kernel=pt.kernel,
            switches=tuple(map(SwitchV1.of, pt.switches)),
            turn_start=pt.turn_start,
        )

    def load(self) -> model.PtRecording:
        return model.PtRecording(
            buffers=tuple(each.load() for each in self.buffers),
            pmu_type=self.pmu_type,
            config=self.config,
            cpu_model=self.cpu_model,
            time_shift=self.time_shift,
            time_mult=self.time_mult,
            time_zero=self.time_zero,
            reference=self.reference,
            tsc_ctc_ratio=self.tsc_ctc_ratio,
            max_nonturbo_ratio=self.max_nonturbo_ratio,
            kernel=self.kernel,
            switches=tuple(each.load() for each in self.switches),
            turn_start=self.turn_start,
        )


class InterpreterV1(msgspec.Struct, frozen=True):
    pid: int
    runtime: str
    version: str
    program: str
    words: tuple[int, ...]
    facts: bytes
    text_shift: int
    bias: int
    answers: tuple[tuple[int, int, bytes], ...]  # place, size, answer

    @classmethod
    def of(cls, loaded: LoadedInterpreter) -> Self:
        return cls(
            pid=loaded.pid,
            runtime=loaded.interpreter.runtime,
            version=loaded.interpreter.version,
            program=loaded.interpreter.program,
            words=loaded.interpreter.words,
            facts=loaded.interpreter.facts,
            text_shift=loaded.interpreter.text_shift,
            bias=loaded.bias,
            answers=tuple((query.place, query.size, answer) for query, answer in loaded.answers),
        )

    def load(self) -> LoadedInterpreter:
        interpreter = Interpreter(
            self.runtime, self.version, self.program, self.words, self.facts, self.text_shift
        )
        answers = tuple((Query(place, size), answer) for place, size, answer in self.answers)
        return LoadedInterpreter(self.pid, interpreter, self.bias, answers)


class SnapshotV1(msgspec.Struct, frozen=True):
    mode: str
    callgraph: str
    regions: tuple[RegionV1, ...] = ()
    threads: tuple[ThreadV1, ...] = ()
    samples: tuple[()] = ()  # in perf's records
    waits: tuple[WaitV1, ...] = ()
    pt: PtRecordingV1 | None = None
    call: CallV1 | None = None
    gaps: tuple[tuple[int, int], ...] = ()
    epoch_offset: int = 0
    lbr_depth: int = 0
    interpreter: InterpreterV1 | None = None
    estimated_events: tuple[str, ...] = ()

    @classmethod
    def of(cls, snapshot: model.Snapshot) -> Self:
        return cls(
            mode=snapshot.mode.value,
            callgraph=snapshot.callgraph.value,
            regions=tuple(map(RegionV1.of, snapshot.regions)),
            threads=tuple(map(ThreadV1.of, snapshot.threads)),
            waits=tuple(map(WaitV1.of, snapshot.waits)),
            pt=PtRecordingV1.of(snapshot.pt) if snapshot.pt else None,
            call=CallV1.of(snapshot.call) if snapshot.call else None,
            gaps=snapshot.gaps,
            epoch_offset=snapshot.epoch_offset,
            lbr_depth=snapshot.lbr_depth,
            interpreter=InterpreterV1.of(snapshot.interpreter) if snapshot.interpreter else None,
            estimated_events=snapshot.estimated_events,
        )

    def load(self) -> model.Snapshot:
        """Raises ValueError for a mode or an outcome that this release does not know."""
        return model.Snapshot(
            mode=model.Mode(self.mode),
            callgraph=CallgraphMode(self.callgraph),
            regions=tuple(each.load() for each in self.regions),
            threads=tuple(each.load() for each in self.threads),
            waits=tuple(each.load() for each in self.waits),
            pt=self.pt.load() if self.pt else None,
            call=self.call.load() if self.call else None,
            gaps=self.gaps,
            epoch_offset=self.epoch_offset,
            lbr_depth=self.lbr_depth,
            interpreter=self.interpreter.load() if self.interpreter else None,
            estimated_events=self.estimated_events,
        )


class SectionV1(msgspec.Struct, frozen=True):
    version: int
    snapshot: SnapshotV1
    counters: tuple[str | None, ...]
    samples: int
    wait_stacks: tuple[int | None, ...]
    callers: int | None
    pt_sizes: tuple[int, ...]
    sections: tuple[bytes, ...] = ()  # of each sample's stack, or of none
