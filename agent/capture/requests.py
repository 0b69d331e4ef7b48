"""Requests timed at the socket. Their records are those of the threads that serve them."""

import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from ...bpf import layout
from ...bpf.descriptors import peer_of
from ...bpf.programs import Programs
from ...bpf.records import Prefix
from ...bpf.socket_layout import PeerName, RequestEvent, RequestFate, Turn, TurnCause, TurnFlag
from ...bpf.sockets import Sockets
from ...exporters import attributes as names
from ...exporters.text import printable
from ..hardware.choice import Choice
from ..model.snapshot import Call, Outcome, Region, Sample, Snapshot, Wait, WaitReason
from .capture import Capture
from .record_set import RecordSet
from .recorder import ALL_CPUS, Recorder
from .shared_loops import own_turns, revised
from .turns import OPEN, Doing, Interval, between, in_order, is_inferred
from .unmarked_turns import UnmarkedTurns

if TYPE_CHECKING:
    from .following import FollowedCall

_FATES = {RequestFate.HUNG_UP: Outcome.HUNG_UP, RequestFate.CUT_SHORT: Outcome.CUT_SHORT}
_STATES = {Doing.QUEUED: names.QUEUED, Doing.OTHER_WORK: names.OTHER_WORK}
_EVENT_BYTES = len(bytes(RequestEvent()))
_ADDRESS_BYTES: dict[int, int] = {socket.AF_INET: 4, socket.AF_INET6: 16}
_WORTH_KEEPING = 5_000_000  # a stretch that is nobody's yet, once it is this long


@dataclass(frozen=True, slots=True)
class RequestCapture(Capture):
    turns: Sequence[Turn] = ()  # those whose stacks are its own
    pauses: Sequence[Wait] = ()
    unknown: Sequence[tuple[int, int]] = ()

    def snapshot(
        self, choice: Choice, include_kernel: bool, regions: tuple[Region, ...]
    ) -> tuple[Snapshot, int]:
        empty = replace(self, records=RecordSet(0))
        snapshot, _ = Capture.snapshot(empty, choice, include_kernel, regions)
        events = [counter.name for counter in choice.counters]
        samples: list[Sample] = []
        waits, lost = list(self.pauses), []
        for turn in self.turns:
            strand = (0, turn.thread)
            records = self.records.only(strand, turn.end, turn.start)
            records.holders = self.records.holders
            samples += records.samples(events, include_kernel)
            waits += (_from(turn.start, wait) for wait in records.waits(include_kernel))
            if turn.end_record != OPEN:
                bounds = {turn.first_record - 1: turn.start, turn.end_record: turn.end}
                holes = self.records.only(strand, OPEN).gaps(bounds)
                lost += [hole for hole in holes if turn.start <= hole[0] < hole[1] <= turn.end]
        waits.sort(key=lambda wait: wait.start)
        assert snapshot.call
        call = replace(
            snapshot.call,
            blocked=sum(wait.woken - wait.start + wait.earlier_blocked for wait in waits),
            runnable=sum(wait.end - wait.woken + wait.earlier_runnable for wait in waits),
            counts={name: sum(s.period for s in samples if s.event == name) for name in events},
        )
        gaps = (*self.unknown, *((start, end) for start, end, _ in lost))
        whole = replace(snapshot, samples=samples, waits=tuple(waits), gaps=gaps, call=call)
        return whole, sum(count for _, _, count in lost)


class Requests:
    def __init__(self, programs: Programs, recorder: Recorder) -> None:
        self._programs = programs
        self._recorder = recorder
        self._unmarked = UnmarkedTurns(lambda: self._sockets, recorder)

    @property
    def _sockets(self) -> Sockets:
        assert self._programs.sockets
        return self._programs.sockets

    def unanswered(self, pid: int) -> list[layout.Strand]:
        sockets = self._programs.sockets
        return [request.strand for request in sockets.requests_of(pid)] if sockets else []

    def copy_records(self, followed: "FollowedCall") -> bool:
        """Of a request that is going on. Returns whether a thread may be working for it."""
        now = time.monotonic_ns()
        if not (request := self._sockets.request(followed.key)):
            return False
        turns = _turns(request.event)
        stretch = self._sockets.stretch(request.event.thread)
        if stretch and not stretch.is_polling:
            may_claim = not stretch.request and now - stretch.turn.start > _WORTH_KEEPING
            if may_claim or stretch.request == followed.key.coroutine:
                turns.append(_left_open(stretch.turn, OPEN))
        is_busy = any(turn.end > followed.copied_to for turn in turns)
        self._copy(followed, turns)
        return is_busy

    def _copy(self, followed: "FollowedCall", turns: Sequence[Turn]) -> None:
        records, starts = followed.records, []
        for turn in turns:
            strand, number = (0, turn.thread), turn.first_record
            start = max(turn.start, followed.id.start)
            while number < turn.end_record and (known := records.time_of(strand, number)):
                start, number = max(start, known), number + 1
            may_be_in_ring = number < turn.end_record and turn.end >= followed.copied_to
            if may_be_in_ring and not turn.flags & TurnFlag.DOUBTFUL:
                starts.append((turn, start))

        def wanted(record: Prefix) -> bool:
            return not record.coroutine and any(
                turn.thread == record.id and turn.first_record <= record.sequence < turn.end_record
                for turn, _ in starts
            )

        if starts:
            records.add(self._recorder.collect(ALL_CPUS, min(at for _, at in starts), wanted))
        followed.copied_to = max([followed.copied_to, *(t.end for t in turns if t.end != OPEN)])

    def so_far(self, followed: "FollowedCall", now: int) -> bytes:
        """What the kernel would send if the request ended now."""
        if not (request := self._sockets.request(followed.key)):
            return b""
        event, stretch = request.event, self._sockets.stretch(request.event.thread)
        if stretch and stretch.request == followed.key.coroutine:
            last = _left_open(stretch.turn, now)
            thread = self._programs.strands.get(layout.StrandKey(0, last.thread))
            if thread and thread.wait.start:
                followed.records.add([self._programs.strands.current_wait(thread, now)])
        else:
            cause = TurnCause.SERVICE if event.awaited else TurnCause.UNKNOWN
            last = Turn(now, now, now, event.awaited, thread=event.thread, cause=cause)
        if event.turn_count == len(event.turns):
            event.turn_count -= 1
            last.flags |= TurnFlag.AFTER_GAP
        event.turns[event.turn_count] = last
        event.turn_count += 1
        return bytes(event)

    def capture(
        self,
        followed: "FollowedCall",
        ending: layout.Ending,
        outcome: Outcome,
    ) -> Capture:
        start, end = followed.id.start, ending.time
        event = RequestEvent.from_buffer_copy(ending.request.ljust(_EVENT_BYTES, b"\0"))
        if not ending.request:  # the ring had no room for it
            event.turn_count = 1
            event.turns[0] = Turn(start, end, flags=TurnFlag.DOUBTFUL)
        self._copy(followed, _turns(event))
        turns = in_order(_turns(event), start, end)
        if not turns or turns[-1].end < end:  # it was pipelined, or another thread ended it
            turns.append(Turn(end, end))
        parts = list(between(turns, start, partial(self._sockets.exchanges, ending.pid)))
        turns = self._unmarked.with_turns(followed.records, turns, ending.pid, start, event)
        parts = revised(parts, turns)
        records = followed.records.only(None, OPEN)
        outcome = _FATES.get(RequestFate(event.fate), outcome)
        plain = RequestCapture.of_call(followed.attached, ending, outcome, records, None)
        assert plain.call
        call = _described(plain.call, event, is_inferred(turns))
        return replace(
            plain,
            call=call if event.task else replace(call, shared_stretches=_shared_ends(turns)),
            turns=own_turns(turns),
            pauses=[self._wait(call, event, p) for p in parts if p.doing is not Doing.UNKNOWN],
            unknown=[(part.start, part.end) for part in parts if part.doing is Doing.UNKNOWN],
        )

    def _wait(self, call: Call, event: RequestEvent, part: Interval) -> Wait:
        wait = Wait(call.thread.pid, call.thread.tid, part.start, part.end, part.end)
        if part.doing in _STATES:
            return replace(wait, woken=part.start, held_up_as=_STATES[part.doing])
        if part.doing is Doing.WAITING:
            return replace(wait, reason=WaitReason.OTHER)
        peer = event.client if part.doing is Doing.ON_CLIENT else self._sockets.peer(part.peer)
        return replace(wait, reason=WaitReason.NETWORK, peer=_text(peer) if peer else "")


def _turns(event: RequestEvent) -> list[Turn]:
    return list(event.turns[: event.turn_count])


def _shared_ends(turns: Sequence[Turn]) -> tuple[tuple[int, int], ...]:
    """From each one's first use of a socket. What led up to a reply is taken for its own."""
    shared = (turn for turn in turns if turn.flags & TurnFlag.SHARED)
    return tuple((turn.first_event, turn.end) for turn in shared if turn.first_event < turn.end)


def _left_open(turn: Turn, end: int) -> Turn:
    turn.end, turn.end_record = end, OPEN
    return turn


def _from(start: int, wait: Wait) -> Wait:
    """A thread may have begun to wait before the turn was the request's."""
    return replace(wait, start=max(wait.start, start), woken=max(wait.woken, start))


def _described(call: Call, event: RequestEvent, inferred: bool) -> Call:
    header = bytes(event.traceparent).partition(b"\n") if event.traceparents else ()
    line = bytes(event.line[: event.line_bytes])
    known = {
        names.PEER_ADDRESS: _host(event.client),
        names.SERVER_PORT: event.server_port,
        names.INFERRED: inferred,
    }
    # Of several such headers none is to be trusted, and only a whole line can be.
    has_header = event.traceparents == 1 and header and header[1] and line.endswith(b"\n")
    return replace(
        call,
        function="request",
        attributes={**call.attributes, **{name: value for name, value in known.items() if value}},
        request=line + (b"".join(header[:2]) + b"\r\n" if has_header else b""),
        response=bytes(event.status).rstrip(b"\0"),
    )


def _text(peer: PeerName) -> str:
    """HOST:PORT, or a path."""
    length = _ADDRESS_BYTES.get(peer.family, len(peer.address))
    kind = layout.DescriptorKind.SOCKET
    described = layout.Descriptor(kind, 0, peer.family, peer.port, length, tuple(peer.address))
    return printable(peer_of(described)) if any(peer.address) else ""


def _host(peer: PeerName) -> str:
    text = _text(peer)
    return text.rpartition(":")[0].strip("[]") if peer.family in _ADDRESS_BYTES else text
