"""Intel PT in perf.data: one AUXTRACE_INFO record, and the trace in AUXTRACE records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from struct import Struct, unpack_from

from ...model.snapshot import PtBuffer, PtRecording, Switch
from ...perf.event import Flag
from ...perf.format import AUX, AUX_TRUNCATED, AUXTRACE, AUXTRACE_INTEL_PT, Malformed
from .container import too_large
from .events import Event

MAX_PT_BYTES = 8 << 30
_PSB = b"\x02\x82" * 8
_INFO = Struct("<I4x17Q")
# Where the intel_pt PMU has kept these terms in every kernel.
_TSC, _NORETCOMP, _MTC, _MTC_PERIOD, _CYC = 1 << 10, 1 << 11, 1 << 9, 0xF << 14, 1 << 1
_SWITCH_RECORDS = 2  # have_sched_switch: from PERF_RECORD_SWITCH


def info_body(pt: PtRecording) -> bytes:
    per_cpu = any(buffer.cpu >= 0 for buffer in pt.buffers)
    clock = (pt.time_shift, pt.time_mult, pt.time_zero % 2**64, bool(pt.time_mult))
    layout = (_SWITCH_RECORDS if per_cpu else 0, False, per_cpu)
    timing = (_MTC, _MTC_PERIOD, *pt.tsc_ctc_ratio, _CYC, pt.max_nonturbo_ratio)
    return _INFO.pack(AUXTRACE_INTEL_PT, pt.pmu_type, *clock, _TSC, _NORETCOMP, *layout, *timing, 0)


@dataclass(frozen=True, slots=True)
class Chunk:
    data: bytes  # padded with zeros to a multiple of eight
    offset: int  # in the stream of its queue
    reference: int
    queue: int
    tid: int
    cpu: int


class AuxTrace:
    def __init__(self) -> None:
        self.kind = 0  # which hardware wrote it
        self.chunks: list[Chunk] = []
        self.losses: set[tuple[int, int, int]] = set()  # tid, cpu, offset
        self._info: tuple[int, ...] = ()
        self._size = 0

    def add_info(self, body: bytes) -> None:
        (self.kind,) = unpack_from("<I", body)
        self._info = _INFO.unpack_from(body.ljust(_INFO.size, b"\0"))[1:]  # older ones are shorter
        if self.kind == AUXTRACE_INTEL_PT and (self._info[1] > 63 or self._info[2] >> 32):
            self.kind = 0
            raise Malformed

    def add_chunk(self, body: bytes) -> None:
        self._size += len(body)
        if self._size > MAX_PT_BYTES:
            raise too_large(f"{MAX_PT_BYTES >> 30} GB of Intel PT")
        self.chunks.append(Chunk(body[AUXTRACE.size :], *AUXTRACE.unpack_from(body)[1:]))

    def add_aux(self, body: bytes, tid: int, cpu: int) -> None:
        offset, size, flags = AUX.unpack_from(body)
        if flags & AUX_TRUNCATED:
            self.losses.add((tid, cpu, offset + size))

    def recording(
        self, events: Sequence[Event], cpu_model: tuple[int, int, int], switches: tuple[Switch, ...]
    ) -> PtRecording | None:
        if self.kind != AUXTRACE_INTEL_PT or not self.chunks:
            return None
        pmu_type, shift, mult, zero = self._info[:4]
        attr = next((event.attr for event in events if event.attr.type == pmu_type), None)
        if attr is None:
            return None
        buffers = tuple(self._buffers())
        return PtRecording(
            buffers,
            pmu_type,
            attr.config,
            cpu_model,
            shift,
            mult,
            zero,
            reference=max(chunk.reference for chunk in self.chunks),
            tsc_ctc_ratio=(self._info[12] % 2**32, self._info[13] % 2**32),
            max_nonturbo_ratio=self._info[15] % 256,
            kernel=not attr.flags & Flag.EXCLUDE_KERNEL,
            switches=switches if any(buffer.cpu >= 0 for buffer in buffers) else (),
        )

    def _buffers(self) -> Iterator[PtBuffer]:
        """One for each unbroken stretch of each queue."""
        queues: dict[tuple[int, int], list[Chunk]] = {}
        for chunk in self.chunks:
            queues.setdefault(_owner(chunk.tid, chunk.cpu), []).append(chunk)
        lost = {(-1, cpu, at) for _, cpu, at in self.losses}
        lost |= {(tid, -1, at) for tid, _, at in self.losses}
        for owner, chunks in queues.items():
            stretch, end = bytearray(), 0
            for chunk in chunks:
                padding = end - chunk.offset
                if 0 <= padding < 8 and (*owner, chunk.offset) not in lost:
                    del stretch[max(0, len(stretch) - padding) :]
                elif (repeat := _overlap(stretch, chunk.data)) is not None:
                    del stretch[repeat:]
                elif stretch:
                    yield PtBuffer(bytes(stretch), *owner)
                    stretch.clear()
                stretch += chunk.data
                end = chunk.offset + len(chunk.data)
            yield PtBuffer(bytes(stretch), *owner)


def _owner(tid: int, cpu: int) -> tuple[int, int]:
    return (tid, -1) if cpu < 0 else (-1, cpu)


def _overlap(old: bytearray, new: bytes) -> int | None:
    """Where in `old` a later snapshot of the same ring begins, if it begins inside it."""
    first = new.find(_PSB)
    if first < 0:
        return None
    # The timestamp after a PSB makes these bytes unique.
    at = old.find(new[first : first + 48], max(0, len(old) - len(new)))
    if at < first or not new.startswith(old[at:].rstrip(b"\0"), first):
        return None
    return at - first
