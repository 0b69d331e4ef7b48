"""Perfetto's protobuf format, with times in nanoseconds since the epoch."""

import hashlib
import os
from collections.abc import Iterator
from itertools import islice
from typing import Any

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as proto  # type: ignore
from perfetto.trace_builder.proto_builder import TraceProtoBuilder  # type: ignore

from . import attributes as names
from .envelope import Envelope
from .model import Span, Trace
from .pacing import paced

_PACKETS_A_WRITE = 1024
_MAX_THREADS = 4096
_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


class PerfettoEncoder:
    """Each trace describes its own tracks, so a file stays readable when rotated or added to."""

    def __init__(self) -> None:
        self._ends: dict[int, list[int]] = {}  # by thread, where each of its rows is free from

    def encode(self, envelope: Envelope) -> Iterator[bytes]:
        sequence = 2 + int.from_bytes(os.urandom(3))
        packets = paced(self._packets(envelope))
        while batch := list(islice(packets, _PACKETS_A_WRITE)):
            builder = TraceProtoBuilder()
            for packet in batch:
                packet.trusted_packet_sequence_id = sequence
            builder.trace.packet.extend(batch)
            yield builder.serialize()

    def _packets(self, envelope: Envelope) -> Iterator[Any]:
        trace = envelope.trace
        pid = _id(trace.resource.get("process.pid"), 1)
        tid = _id(trace.root.attributes.get(names.THREAD_ID), pid)
        name = trace.resource.get("process.executable.name", trace.resource.get("service.name", ""))
        thread_name = str(trace.root.attributes.get(names.THREAD_NAME, name))
        process, thread = _uuid(pid), _uuid(pid, tid)
        yield _track(uuid=process, process={"pid": pid, "process_name": str(name)})
        yield _track(uuid=thread, thread={"pid": pid, "tid": tid, "thread_name": thread_name})

        label = f"{thread_name} {tid}"
        track = thread
        if row := self._free_row(thread, trace.root):
            track = _uuid(pid, tid, row)
            yield _track(uuid=track, parent_uuid=process, name=f"{label} ({row + 1})")
        yield from _slices(envelope, track)

        for event, samples in trace.counters.items():
            counter = _uuid(pid, tid, row, event)
            unit = {"unit": proto.CounterDescriptor.UNIT_COUNT}
            yield _track(uuid=counter, parent_uuid=process, name=f"{label} {event}", counter=unit)
            for time, total in _running_total(trace, samples):
                yield _event(time, counter, proto.TrackEvent.TYPE_COUNTER, counter_value=total)

    def _free_row(self, thread: int, root: Span) -> int:
        """Slices on one track must nest, but two triggers or two coroutines can overlap."""
        ends = self._ends.pop(thread, [])
        self._ends[thread] = ends
        if len(self._ends) > _MAX_THREADS:
            del self._ends[next(iter(self._ends))]
        row = next((row for row, end in enumerate(ends) if end <= root.start), len(ends))
        ends[row : row + 1] = [root.end]
        return row


def _slices(envelope: Envelope, track: int) -> Iterator[Any]:
    spans = envelope.trace.spans
    entered: list[int] = []
    for index, span in enumerate(spans):
        while entered and entered[-1] != span.parent:
            yield _event(spans[entered.pop()].end, track, proto.TrackEvent.TYPE_SLICE_END)
        entered.append(index)
        packet = _event(span.start, track, proto.TrackEvent.TYPE_SLICE_BEGIN, name=span.name)
        attributes = dict(span.attributes)
        attributes.pop(names.DURATION, None)  # Perfetto shows nanoseconds by itself
        if index == 0:
            attributes["trace_id"] = envelope.trace_id.hex()
            if envelope.trace.error:
                attributes["error"] = envelope.trace.error
        for key, value in attributes.items():
            packet.track_event.debug_annotations.add(name=key, **{_FIELDS[type(value)]: value})
        yield packet
    for index in reversed(entered):
        yield _event(spans[index].end, track, proto.TrackEvent.TYPE_SLICE_END)


def _running_total(trace: Trace, samples: tuple[tuple[int, int], ...]) -> Iterator[tuple[int, int]]:
    """Rises from zero through the call, so that the slope shows where the events happened."""
    ordered = sorted(samples)
    times = [trace.root.start, trace.root.end, *(time for time, _ in ordered[:1] + ordered[-1:])]
    total = 0
    yield min(times), 0
    for time, count in ordered:
        total += count
        yield time, total
    yield max(times) + 1, 0


def _track(**fields: Any) -> Any:
    return proto.TracePacket(track_descriptor=fields)


def _event(time: int, track: int, kind: int, **fields: Any) -> Any:
    packet = proto.TracePacket(timestamp=time)
    packet.track_event.CopyFrom(proto.TrackEvent(type=kind, track_uuid=track, **fields))
    return packet


def _uuid(*key: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest()) + 1


def _id(value: object, default: int) -> int:
    return value if isinstance(value, int) and 0 <= value < 1 << 31 else default
