"""The kernel's state of threads and coroutines, while their calls are going on."""

from collections.abc import Callable, Iterator
from ctypes import c_uint32

from . import layout
from .layout import Strand, StrandKey
from .maps import Maps
from .records import without_stack
from .slots import Slots
from .socket_layout import Request, is_request


class Strands:
    def __init__(
        self, maps: Maps, slots: Slots, find_request: Callable[[StrandKey], Request | None]
    ) -> None:
        self._slots = slots
        self._find_request = find_request
        self._strands = maps.open("strands", StrandKey, Strand)
        self._always_recorded = maps.open("always_recorded", c_uint32, c_uint32)
        self._arguments = maps.open("call_arguments", layout.ArgumentKey, layout.Arguments)
        self._counted_calls = maps.open("counted_calls", layout.CallKey, c_uint32)

    def get(self, key: StrandKey) -> Strand | None:
        if is_request(key):
            request = self._find_request(key)
            return request.strand if request else None
        return self._strands.get(key)

    def of_process(self, pid: int) -> Iterator[Strand]:
        for key in {bytes(key): key for key in self._strands}.values():
            if (strand := self._strands.get(key)) and strand.pid == pid:
                yield strand

    def __iter__(self) -> Iterator[StrandKey]:
        """Some may repeat, if others end meanwhile."""
        return iter(self._strands)

    def coroutines(self, pid: int) -> Iterator[Strand]:
        return (strand for strand in self.of_process(pid) if strand.key.coroutine)

    def forget(self, coroutine: Strand) -> None:
        """Only once no probe can fire for it, or its slot could be released twice."""
        self._strands.discard(coroutine.key)
        if coroutine.wait.slot:
            self._slots.release(coroutine.wait.slot)

    def forget_coroutines(self, pid: int) -> None:
        for coroutine in self.coroutines(pid):
            self.forget(coroutine)

    def record_always(self, pid: int, wanted: bool) -> None:
        """Whether the process's threads are recorded outside calls too."""
        if wanted:
            self._always_recorded[c_uint32(pid)] = c_uint32(1)
        else:
            self._always_recorded.discard(c_uint32(pid))

    def claim_call(self, key: StrandKey, start: int) -> bool:
        """Takes over the counting of a call. False when the kernel has counted it already."""
        return self._counted_calls.insert(layout.CallKey(key, start), c_uint32(1))

    def arguments(self, key: StrandKey, trigger: int) -> layout.Arguments | None:
        """Those of the strand's latest call of the trigger."""
        if not self._arguments.exists:
            return None
        return self._arguments.get(layout.ArgumentKey(key, trigger))

    def current_wait(self, strand: Strand, now: int) -> bytes:
        """The record that the strand's wait would get if it ended now."""
        wait = strand.wait
        slot = self._slots.record(wait.slot)
        # If it woke meanwhile, the slot may hold another thread's stack.
        again = self._strands.get(strand.key)
        has_stack = slot is not None and again is not None and again.wait.start == wait.start
        record = slot if slot and has_stack else layout.StackRecord()
        header = record.header
        header.time, header.key, header.sequence = now, strand.key, strand.totals.records
        header.pid, header.tid, header.kind = strand.pid, strand.tid, layout.RecordKind.WAIT
        header.wait = wait
        if not wait.blocked:
            header.wait.woken = wait.start
        elif wait.woken < wait.start:
            header.wait.woken, header.wait.waker = now, layout.Task()
        if has_stack:
            return bytes(record)
        header.regs[:] = [2**64 - 1] * len(header.regs)
        return without_stack(bytes(record))
