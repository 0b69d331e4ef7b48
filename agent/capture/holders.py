"""The records of the threads that ended a call's long waits. See bpf/src/holders.c."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from ...bpf import layout
from ...bpf.descriptors import is_network, peer_of
from ...bpf.loading import ProgramType, attach_raw_tracepoint
from ...bpf.programs import Programs
from ...bpf.records import Prefix, StrandId, header_of, strand_id
from ...exporters.text import printable
from ..arch.abi import INSTRUCTION_POINTER, STACK_POINTER, dwarf_registers
from ..model.snapshot import Region, Wait, WakerSample, WakerState
from .records import stack_of

_MAX_BYTES = 4 << 20
_RETRY_GAP = 5_000_000
# The first is in Linux 6.16 and later. The second fires for threads that have registered rseq.
_RESUMING = ("sched_exit_tp", "rseq_update")


def attach_holder_programs(programs: Programs, stack: ExitStack) -> None:
    """Without a tracepoint for resuming, a holder is seen only while it runs."""
    waking = programs.load("on_holder", ProgramType.RAW_TRACEPOINT, layout.HolderEvent.WAKING)
    stack.callback(os.close, attach_raw_tracepoint(waking, "sched_waking"))
    resuming = programs.load("on_holder", ProgramType.RAW_TRACEPOINT, layout.HolderEvent.RESUMING)
    for tracepoint in _RESUMING:
        with suppress(FileNotFoundError):
            stack.callback(os.close, attach_raw_tracepoint(resuming, tracepoint))
            return


@dataclass(frozen=True, slots=True)
class HolderRecords:
    wakers: dict[int, StrandId] = field(default_factory=dict)  # by the start of each wait
    records: dict[StrandId, list[bytes]] = field(default_factory=dict)
    regions: tuple[Region, ...] = ()  # of the wakers in other processes

    @property
    def size(self) -> int:
        return sum(len(record) for each in self.records.values() for record in each)

    def added_to(self, waits: tuple[Wait, ...], kernel: bool) -> tuple[Wait, ...]:
        return tuple(
            replace(wait, waker_samples=self._samples(wait.start, wait.woken, kernel))
            if wait.start in self.wakers
            else wait
            for wait in waits
        )

    def _samples(self, start: int, woken: int, kernel: bool) -> tuple[WakerSample, ...]:
        """For one wait, each cut to its part within that."""
        samples, records = [], self.records.get(self.wakers[start], [])
        for record in records[bisect_right(records, start, key=_time) :]:
            header = header_of(record)
            if header.time - header.count > woken + _RETRY_GAP:
                break
            if header.count:
                length = min(header.time, woken) - max(header.time - header.count, start)
                is_wait = header.kind == layout.RecordKind.WAIT
                state = WakerState.WAITING if is_wait else WakerState.RUNNING
                is_within = length > 0
            else:  # the waker takes its own stack just before or after it notes the time
                length, state = 0, WakerState.WAKING
                is_within = abs(header.time - woken) < _RETRY_GAP
            if is_within and (stack := stack_of(record, kernel)):
                descriptor = header.target.descriptor
                has_peer = state is WakerState.WAITING and is_network(descriptor)
                peer = printable(peer_of(descriptor)) if has_peer else ""
                samples.append(
                    WakerSample(header.time, header.pid, header.tid, stack, state, length, peer)
                )
        return tuple(samples)


def holder_records(
    waits: Sequence[layout.RecordHeader],
    collect: Callable[[int, Callable[[Prefix], bool]], list[bytes]],
    regions_of: Callable[[int], Sequence[Region]],
) -> HolderRecords:
    """`waits` are one call's, the latest first."""
    wakers = _wakers(waits)
    if not wakers:
        return HolderRecords()
    wanted, room = set(wakers.values()), _MAX_BYTES
    found = collect(min(wakers), lambda prefix: prefix.strand in wanted)
    records = defaultdict(list)
    # The moments of waking come first, and then the records that stand for the most time.
    for record in sorted(found, key=lambda each: -(header_of(each).count or 2**64)):
        if (room := room - len(record)) < 0:
            break
        records[Prefix.of(record).strand].append(record)
    others = {Prefix.of(each[0]).pid for each in records.values()} - {waits[0].pid}
    regions = (replace(region, pid=pid) for pid in others for region in regions_of(pid))
    in_order = {strand: sorted(each, key=_time) for strand, each in records.items()}
    return HolderRecords(wakers, in_order, tuple(regions))


def _time(record: bytes) -> int:
    return Prefix.of(record).time


def _wakers(waits: Sequence[layout.RecordHeader]) -> dict[int, StrandId]:
    """A wait that timed out, and was begun again at once, has the waker of the next."""
    wakers: dict[int, StrandId] = {}
    later, preempted = None, 0
    for header in waits:
        wait = header.wait
        if not wait.blocked:
            preempted += header.time - wait.start
            continue
        if wait.waker_pid:
            wakers[wait.start] = strand_id(wait.waker_key)
        elif later and later.wait.start in wakers and _is_retried(header, later, preempted):
            wakers[wait.start] = wakers[later.wait.start]
        later, preempted = header, 0
    return wakers


def _is_retried(header: layout.RecordHeader, later: layout.RecordHeader, preempted: int) -> bool:
    timed_out = header.wait.waker.tid == layout.WOKEN_BY_INTERRUPT
    between = later.wait.start - header.time - preempted
    return bool(timed_out and between < _RETRY_GAP and _place(header) == _place(later))


def _place(header: layout.RecordHeader) -> tuple[int, int]:
    registers = dwarf_registers(header.regs[:])
    return registers[INSTRUCTION_POINTER], registers[STACK_POINTER]
