"""What the programs write to: perf rings for records, and one BPF ring buffer for events."""

from ctypes import c_uint32, c_uint64
from enum import Enum

from .layout import Arguments, Ending, EventKind, NearingEvent, TailCallEvent
from .maps import Maps, RingBuffer
from .records import StrandId, strand_id

KernelEvent = NearingEvent | TailCallEvent | Ending


class RingKind(Enum):
    """Each CPU has all three, so that fast calls cannot overwrite the records of the others."""

    RECENT = "recent_ring"
    FOLLOWED = "followed_ring"
    HOLDERS = "holder_ring"


class RecordRings:
    def __init__(self, maps: Maps) -> None:
        self._outputs = {kind: maps.open(kind.value, c_uint32, c_uint32) for kind in RingKind}

    def connect(self, kind: RingKind, cpu: int, perf_event: int) -> None:
        """It takes the place of the one before, and no record falls between them."""
        self._outputs[kind][c_uint32(cpu)] = c_uint32(perf_event)


class EventRing:
    """Poll `fd` to learn when it has something."""

    def __init__(self, maps: Maps) -> None:
        self._ring = RingBuffer(maps.fd("events"))
        self._drains = maps.open("drains", c_uint32, c_uint64)
        self._times_drained = 0
        self._arguments: dict[tuple[StrandId, int], Arguments] = {}  # sent ahead of their ending
        self._requests: dict[bytes, bytes] = {}  # likewise, by strand_key
        self.fd = self._ring.fd

    def read(self) -> list[KernelEvent]:
        """One batch, oldest first."""
        messages = self._ring.read()
        if messages and self._ring.was_emptied:
            self._times_drained += 1
            self._drains[c_uint32(0)] = c_uint64(self._times_drained)
        events: list[KernelEvent] = []
        for message in messages:
            match message[0]:
                case EventKind.ENDED:
                    ending = Ending.from_buffer_copy(message)
                    call = strand_id(ending.key), ending.call.trigger
                    ending.arguments = self._arguments.pop(call, None)
                    ending.request = self._requests.pop(bytes(ending.key), b"")
                    events.append(ending)
                case EventKind.REQUEST:
                    self._requests[bytes(NearingEvent.from_buffer_copy(message).key)] = message
                case EventKind.NEARING:
                    events.append(NearingEvent.from_buffer_copy(message))
                case EventKind.TAIL_CALL:
                    events.append(TailCallEvent.from_buffer_copy(message))
                case EventKind.ARGUMENTS:
                    arguments = Arguments.from_buffer_copy(message)
                    self._arguments[strand_id(arguments.strand), arguments.trigger] = arguments
        return events

    def close(self) -> None:
        self._ring.close()
