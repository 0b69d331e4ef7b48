"""Intel PT rings for threads, within one budget of memory."""

import errno
import logging
import mmap
import resource
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Self

from ..config.settings import CaptureSettings
from ..hardware.intel_pt import PtSetup
from ..model.snapshot import PtBuffer, PtRecording
from ..perf.pt_clock import TscClock
from ..perf.pt_event import AuxEvent, KernelAuxEvent, OpenAuxEvent
from ..perf.pt_ring import latest, take
from ..targets.procfs import thread_ids

BUDGET = 256 << 20  # for all the rings together
DEFAULT_RING = 4 << 20
DEFAULT_FULL_RING = 64 << 20  # a busy thread writes some 20 MB between two drains
SMALLEST_RING = 64 << 10
MAX_HISTORY = 1 << 30  # kept outside the rings, under --full-execution
LINGER = 2.0  # seconds for which a removed thread can still be read
_DESCRIPTORS_PER_RING = 3  # the event's, and a copy inside each mmap object

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class _Thread:
    pid: int
    tid: int
    event: AuxEvent | None = None
    size: int = 0
    history: list[bytearray] = field(default_factory=lambda: [bytearray()])  # unbroken stretches
    removed: bool = False
    expires: float = float("inf")


class PtRecorder:
    """Any thread may call it."""

    def __init__(
        self, setup: PtSetup, settings: CaptureSettings, open_event: OpenAuxEvent = KernelAuxEvent
    ) -> None:
        self._setup, self._open_event = setup, open_event
        self._kernel, self._full = settings.include_kernel, settings.full_execution
        self._clock = TscClock(whole_run=self._full)
        self._lock = threading.RLock()
        self._threads: dict[int, _Thread] = {}
        self._warned: set[str] = set()
        self._kept = 0
        # The other half of the descriptors is for everything else.
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._max_rings = min(BUDGET // SMALLEST_RING, limit // 2 // _DESCRIPTORS_PER_RING)
        asked = settings.snapshot_size or (DEFAULT_FULL_RING if self._full else DEFAULT_RING)
        self._largest = min(max(1 << (asked - 1).bit_length(), SMALLEST_RING), BUDGET)
        if self._largest != asked:
            self._warn(
                f"using a --snapshot-size of {self._largest >> 10}K: it is a power of two "
                f"from {SMALLEST_RING >> 10}K to {BUDGET >> 20}M"
            )
        self.ring_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            for thread in list(self._threads.values()):
                self._forget(thread)

    @property
    def uncovered(self) -> frozenset[int]:
        """The threads that got no ring."""
        with self._lock:
            return frozenset(t.tid for t in self._threads.values() if not (t.event or t.removed))

    @property
    def is_full(self) -> bool:
        """Whether one more ring would make others shrink, or be refused."""
        with self._lock:
            return self._in_use() >= min(BUDGET // self._largest, self._max_rings)

    def has_ring(self, tid: int) -> bool:
        with self._lock:
            return bool((thread := self._threads.get(tid)) and thread.event and not thread.removed)

    def drop(self, tid: int) -> None:
        """Frees a thread's ring at once."""
        with self._lock:
            if thread := self._threads.get(tid):
                self._forget(thread)

    def add_process(self, pid: int) -> None:
        if tids := thread_ids(pid):
            self._add(pid, sorted(tids))

    def add_thread(self, pid: int, tid: int) -> None:
        self._add(pid, [tid])

    def remove_thread(self, tid: int) -> None:
        with self._lock:
            if (thread := self._threads.get(tid)) and not thread.removed:
                thread.removed = True
                if self._full:  # its history lasts as long as its process
                    self._close(thread)
                    return
                thread.expires = time.monotonic() + LINGER
                if thread.event:
                    thread.event.disable()

    def remove_process(self, pid: int) -> None:
        with self._lock:
            for thread in self._of(pid):
                self.remove_thread(thread.tid)
                thread.expires = min(thread.expires, time.monotonic() + LINGER)

    def snapshot(self, pid: int, tid: int | None = None) -> PtRecording | None:
        """None when there is no trace of that thread, or of any thread of that process."""
        with self._lock:
            one = self._threads.get(tid or 0)
            threads = self._of(pid) if tid is None else [one] if one and one.pid == pid else []
            with ExitStack() as resume:
                for thread in threads:
                    if thread.event and not thread.removed:
                        thread.event.disable()
                        resume.callback(thread.event.enable)
                copies = [(t.tid, latest(t.event)) for t in threads if t.event and not self._full]
                for thread in threads if self._full else ():
                    self._drain(thread)
            copies += ((t.tid, bytes(stretch)) for t in threads for stretch in t.history)
            clock = self._clock.conversion()
        if not (buffers := tuple(PtBuffer(data, tid) for tid, data in copies if data)):
            return None
        return PtRecording(
            buffers,
            self._setup.pmu_type,
            self._setup.config,
            self._setup.cpu_model,
            clock.shift,
            clock.mult,
            clock.zero,
            clock.reference,
            self._setup.tsc_ctc_ratio,
            self._setup.max_nonturbo_ratio,
            self._kernel,
        )

    def drain(self) -> None:
        """Frees removed threads; under --full-execution, also empties the rings."""
        with self._lock:
            self._expire(time.monotonic())
            for thread in self._threads.values() if self._full else ():
                if thread.event:
                    self._drain(thread)
                    thread.event.enable()  # the kernel disables an event whose ring filled

    def _of(self, pid: int) -> list[_Thread]:
        return [thread for thread in self._threads.values() if thread.pid == pid]

    def _in_use(self) -> int:
        return sum(1 for thread in self._threads.values() if thread.event and not thread.removed)

    def _add(self, pid: int, tids: list[int]) -> None:
        with self._lock:
            self._expire(time.monotonic())
            new = []
            for tid in tids:
                known = self._threads.get(tid)
                if known and known.pid == pid and not known.removed:
                    continue
                if known:  # a thread can have only one PT event
                    self._forget(known)
                new.append(_Thread(pid, tid))
            wanted = len(new) + self._in_use()
            share = 1 << (BUDGET // max(wanted, 1)).bit_length() >> 1
            size = min(self._largest, max(share, SMALLEST_RING))
            for thread in new:
                self._threads[thread.tid] = thread
                if self._make_room(size):
                    self._open(thread, size)
                else:
                    self._warn(f"only {self._max_rings} threads get Intel PT; the rest are sampled")

    def _make_room(self, size: int) -> bool:
        rings = [thread for thread in self._threads.values() if thread.event]
        count = len(rings)
        for thread in sorted(rings, key=lambda thread: (not thread.removed, -thread.size)):
            if self.ring_bytes + size <= BUDGET and count < self._max_rings:
                return True
            if thread.removed:
                self._forget(thread)
                count -= 1
            elif count < self._max_rings and thread.size > size:
                # A ring cannot be resized. Samples explain what its history held.
                self._close(thread)
                self._open(thread, size)
        return self.ring_bytes + size <= BUDGET and count < self._max_rings

    def _open(self, thread: _Thread, size: int) -> None:
        attr = self._setup.attr(self._kernel)
        # The driver fills the ring in steps of this size, and stops when it lacks a whole step.
        attr.aux_watermark = size // 8 if self._full else 0
        records = mmap.PAGESIZE * (16 if self._full else 1)
        try:
            thread.event = self._open_event(attr, thread.tid, records, size, not self._full)
        except OSError as error:
            if error.errno == errno.ESRCH:
                self.remove_thread(thread.tid)
            elif error.errno in (errno.EPERM, errno.ENOMEM) and size > SMALLEST_RING:
                self._warn("shrinking Intel PT's history: memory is short, or CAP_IPC_LOCK absent")
                self._open(thread, size // 2)
            else:
                why = "another tracer holds it" if error.errno == errno.EBUSY else error.strerror
                self._warn(f"some threads get no Intel PT and are sampled instead: {why}")
            return
        thread.size = size
        self.ring_bytes += size
        thread.event.enable()

    def _close(self, thread: _Thread) -> None:
        if thread.event:
            if self._full:
                thread.event.disable()
                self._drain(thread)
                thread.history.append(bytearray())
            thread.event.close()
            self.ring_bytes -= thread.size
            thread.event, thread.size = None, 0

    def _forget(self, thread: _Thread) -> None:
        self._close(thread)
        self._kept -= sum(map(len, thread.history))
        del self._threads[thread.tid]

    def _expire(self, now: float) -> None:
        for thread in [thread for thread in self._threads.values() if thread.expires <= now]:
            self._forget(thread)

    def _drain(self, thread: _Thread) -> None:
        if not thread.event:
            return
        first, *later = take(thread.event)
        thread.history[-1] += first
        thread.history += map(bytearray, later)
        if later:
            self._warn("Intel PT outran its reader, so the trace has gaps: raise --snapshot-size")
        self._kept += len(first) + sum(map(len, later))
        while self._kept > MAX_HISTORY:
            self._warn(f"keeping only the latest {MAX_HISTORY >> 20} MB of Intel PT")
            history = max(
                (t.history for t in self._threads.values()), key=lambda h: sum(map(len, h))
            )
            excess = min(len(history[0]), self._kept - MAX_HISTORY)
            del history[0][:excess]
            self._kept -= excess
            if not history[0] and len(history) > 1:
                del history[0]

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)
