"""The one owner of a call's life: it counts each slow call once, and settles it once.

A call is slow from the moment that one of its reports is certain. That report owns its place in
the ledger, and its fate is the call's outcome. Until then the call uses up no limit but the queue.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import assert_never

from ....bpf.layout import Verdict
from . import events, steps
from .events import CallId, Event, Report
from .fair_queue import QUEUE_BYTES, WHOLE_PROCESS_BYTES, FairQueue
from .rate_limit import RateLimit
from .steps import CaptureOutcome, Loss, Step

# Calls that are no longer followed. Late word of one must not count it again.
_REMEMBERED = 4096


@dataclass(slots=True)
class _Series:
    """A trigger's metrics. They outlast a change of its settings, but not its removal."""

    name: str
    removed: bool = False


@dataclass(slots=True)
class _TrackedCall:
    id: CallId
    series: _Series
    rate_limit: RateLimit
    past_deadline: bool = False
    ended: bool = False
    slow: bool = False
    doubted: bool = False  # counted as unconfirmed


@dataclass(slots=True)
class _TrackedReport:
    call: _TrackedCall | None
    time: int = 0
    certain: bool = True
    owns_outcome: bool = False
    failed: bool = False


class CallTracker:
    def __init__(
        self,
        count: int | None = None,
        queue_bytes: int = QUEUE_BYTES,
        whole_bytes: int = WHOLE_PROCESS_BYTES,
    ) -> None:
        self._traces_left = count
        self._queue = FairQueue(queue_bytes, whole_bytes)
        self._series: dict[str, _Series] = {}
        self._triggers: dict[int, tuple[_Series, RateLimit]] = {}
        self._followed: dict[CallId, _TrackedCall] = {}
        self._past: OrderedDict[CallId, _TrackedCall] = OrderedDict()
        self._reports: dict[Report, _TrackedReport] = {}

    def on(self, event: Event) -> list[Step]:
        return list(self._steps(event))

    def _steps(self, event: Event) -> Iterator[Step]:
        match event:
            case events.Ended():
                yield from self._ended(event)
            case events.Nearing(call):
                if call not in self._followed and (state := self._call(call)) and not state.ended:
                    self._followed[call] = self._past.pop(call, state)
                    yield steps.Follow(call)
            case events.Deadline(call, time, certain):
                if (state := self._followed.get(call)) and not state.past_deadline:
                    state.past_deadline = True
                    yield from self._open(_TrackedReport(state, time, certain), None)
            case events.Vanished(call):
                yield from self._unfollow(call)
            case events.ProcessGone(pid):
                for call in [call for call in self._followed if call.pid == pid]:
                    yield from self._unfollow(call)
            case events.Collected(report, size):
                yield from self._enqueue(report, size)
            case events.DecoderIdle():
                yield from self._next()
            case events.Checked(report, confirmed):
                yield from self._checked(report, confirmed)
            case events.Decoded(report, failed):
                yield from self._decoded(report, failed)
            case events.Exported(report, result):
                yield from self._exported(report, CaptureOutcome(result))
            case events.Failed(report):
                yield from self._exported(report, CaptureOutcome.DECODE_FAILED)
            case events.TriggerAdded(index, name, per_minute):
                series = self._series.setdefault(name, _Series(name))
                self._triggers[index] = series, RateLimit(per_minute)
            case events.TriggerRemoved(name):
                self._series.pop(name, _Series(name)).removed = True
                yield steps.ForgetTrigger(name)
            case _:
                assert_never(event)

    def _call(self, call: CallId) -> _TrackedCall | None:
        if known := self._followed.get(call) or self._past.get(call):
            return known
        trigger = self._triggers.get(call.trigger)
        return _TrackedCall(call, *trigger) if trigger else None

    def _remember(self, state: _TrackedCall) -> None:
        if state.ended or state.past_deadline:
            self._past[state.id] = state
        if len(self._past) > _REMEMBERED:
            self._past.popitem(last=False)

    def _unfollow(self, call: CallId) -> Iterator[Step]:
        if state := self._followed.pop(call, None):
            self._remember(state)
            yield steps.Unfollow(call)

    def _ended(self, event: events.Ended) -> Iterator[Step]:
        if not (state := self._call(event.call)) or state.ended:
            return
        state.ended = True
        if event.verdict is not Verdict.FAST:
            refusal = None if event.attached else CaptureOutcome.DETACHED
            if event.verdict is Verdict.RATE_LIMITED:
                refusal = CaptureOutcome.RATE_LIMITED
            yield from self._open(_TrackedReport(state, event.time, event.certain), refusal)
        self._remember(state)
        yield from self._unfollow(event.call)

    def _open(self, state: _TrackedReport, refusal: CaptureOutcome | None) -> Iterator[Step]:
        assert state.call
        if state.certain:
            yield from _count_slow(state)
        refusal = refusal or self._over_limit(state)
        if not refusal and not self._queue.has_room(state.call.series.name):
            refusal = CaptureOutcome.QUEUE_FULL
        if refusal:
            yield from _close(state, refusal)
        else:
            self._reports[report := Report(state.call.id)] = state
            yield steps.Collect(report)

    def _over_limit(self, state: _TrackedReport) -> CaptureOutcome | None:
        if self._traces_left == 0:
            return CaptureOutcome.COUNT_REACHED
        if state.certain and state.call and not state.call.rate_limit.take(state.time):
            return CaptureOutcome.RATE_LIMITED
        return None

    def _enqueue(self, report: Report, size: int) -> Iterator[Step]:
        call = self._reports.setdefault(report, _TrackedReport(None)).call
        if call or self._queue.has_room(None):
            self._queue.put(call.series.name if call else None, report, size)
        else:
            yield from self._discard(report, CaptureOutcome.QUEUE_FULL)

    def _next(self) -> Iterator[Step]:
        while report := self._queue.take():
            if self._traces_left != 0:
                yield (steps.Decode if self._reports[report].certain else steps.Check)(report)
                return
            yield from self._discard(report, CaptureOutcome.COUNT_REACHED)

    def _checked(self, report: Report, confirmed: bool) -> Iterator[Step]:
        state = self._reports[report]
        state.certain = confirmed
        if confirmed:
            yield from _count_slow(state)
        refusal = self._over_limit(state)
        if confirmed and not refusal:
            yield steps.Decode(report)
        else:
            yield from self._discard(report, refusal)

    def _decoded(self, report: Report, failed: bool) -> Iterator[Step]:
        state = self._reports[report]
        state.failed = failed
        if not state.owns_outcome:
            del self._reports[report]
        series = state.call.series if state.call and state.owns_outcome else None
        yield steps.Export(report, series.name if series and not series.removed else None)
        if self._traces_left:
            self._traces_left -= 1
            if not self._traces_left:
                yield steps.Stop()

    def _exported(self, report: Report, outcome: CaptureOutcome) -> Iterator[Step]:
        if state := self._reports.pop(report, None):
            bare = state.failed and outcome is CaptureOutcome.EXPORTED
            yield from _close(state, CaptureOutcome.DECODE_FAILED if bare else outcome)

    def _discard(self, report: Report, outcome: CaptureOutcome | None) -> Iterator[Step]:
        yield steps.Discard(report)
        yield from _close(self._reports.pop(report), outcome)


def _count_slow(state: _TrackedReport) -> Iterator[Step]:
    if (call := state.call) and not call.slow:
        call.slow = state.owns_outcome = True
        if not call.series.removed:
            yield steps.CountSlow(call.id, call.series.name)


def _close(state: _TrackedReport, outcome: CaptureOutcome | None) -> Iterator[Step]:
    """Accounts for a report that goes no further. Only an unconfirmed one has no outcome."""
    call = state.call
    if call and state.owns_outcome:
        assert outcome
        if not call.series.removed:
            yield steps.Settle(call.id, call.series.name, outcome)
    elif call and not call.slow:
        if not call.doubted and not call.id.inner:
            call.doubted = True
            yield steps.CountLoss(Loss.CALL_UNCONFIRMED)
    elif outcome is not CaptureOutcome.COUNT_REACHED:
        yield steps.CountLoss(Loss.SECOND_REPORT if call else Loss.SNAPSHOT)
