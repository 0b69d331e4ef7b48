"""What a request was doing between its turns. Pure."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ...bpf.socket_layout import ServiceExchange, Turn, TurnCause, TurnFlag

OPEN = 2**63 - 1  # as a turn's end, or as the end of its records where those are not numbered
# Less than this between two turns is the loop's own bookkeeping, and joins the wait beside it.
_BRIEF = 100_000
# An answer that another thread read has this long, or a tenth of the wait, to reach the request.
_HAND_OVER = 5_000_000


class Doing(Enum):
    QUEUED = auto()
    WAITING = auto()  # for nothing that is known
    ON_CLIENT = auto()
    ON_SERVICE = auto()
    OTHER_WORK = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Interval:
    start: int
    end: int
    doing: Doing
    peer: int = 0


# The exchanges of the process between two times that no request is known to have asked for.
FindExchanges = Callable[[int, int], Sequence[ServiceExchange]]


def in_order(turns: Iterable[Turn], start: int, end: int) -> list[Turn]:
    """Copies that lie between the two times and do not overlap."""
    ordered = []
    for turn in sorted(turns, key=lambda turn: turn.end):
        copy = Turn.from_buffer_copy(turn)
        copy.start = min(max(turn.start, start), end)
        copy.end = start = min(max(turn.end, copy.start), end)
        ordered.append(copy)
    return ordered


def is_inferred(turns: Sequence[Turn]) -> bool:
    """One turn from the read to the reply is the request's for certain."""
    return len(turns) != 1 or bool(turns[0].flags & ~(TurnFlag.IN_LOOP | TurnFlag.SHARED))


def between(turns: Sequence[Turn], start: int, exchanges: FindExchanges) -> Iterator[Interval]:
    """All of the time up to the last turn's end that the request's own records do not cover."""
    for turn in turns:
        parts = _before(turn, start, exchanges)
        if turn.flags & TurnFlag.DOUBTFUL:
            parts.append(Interval(turn.start, turn.end, Doing.UNKNOWN))
        yield from (part for part in parts if part.start < part.end)
        start = turn.end


def _before(turn: Turn, start: int, exchanges: FindExchanges) -> list[Interval]:
    end = turn.start
    if turn.flags & TurnFlag.AFTER_GAP:
        return [Interval(start, end, Doing.UNKNOWN)]
    if turn.cause == TurnCause.ARRIVAL:
        return [Interval(start, end, Doing.QUEUED)]
    ready = min(max(turn.ready, start), end)
    if end - ready < _BRIEF and ready > start:
        ready = end
    held_up = Interval(ready, end, Doing.OTHER_WORK)
    if turn.cause == TurnCause.SERVICE:
        return [Interval(start, ready, Doing.ON_SERVICE, turn.peer), held_up]
    if turn.cause == TurnCause.CLIENT:
        return [Interval(start, ready, Doing.ON_CLIENT), held_up]
    parts = [Interval(start, ready, Doing.WAITING), held_up]
    # Nobody's long stretch may have been this request's own work.
    parts = _overlaid(parts, Interval(turn.unclaimed_start, turn.unclaimed_end, Doing.UNKNOWN))
    if end - start > _BRIEF:
        for each in _chain(turn, start, exchanges(start, end)):
            answered = max(each.start, each.answered)
            parts = _overlaid(parts, Interval(each.start, answered, Doing.ON_SERVICE, each.peer))
    return parts


def _chain(turn: Turn, start: int, exchanges: Sequence[ServiceExchange]) -> list[ServiceExchange]:
    """Exchanges that follow one another up to the turn, and fill most of the wait before it."""
    chain: list[ServiceExchange] = []
    end, woke, thread = turn.start, turn.ready, turn.thread
    slack = max(_HAND_OVER, (end - start) // 10)
    while candidates := [
        each
        for each in exchanges
        # A loop does not sleep between reading an answer and going on with its request.
        if each.start < each.read <= end
        and (each.read >= woke if each.thread == thread else end - each.read < slack)
    ]:
        best = max(candidates, key=lambda each: each.read - each.start)
        if any(e.peer != best.peer and abs(e.start - best.start) < _HAND_OVER for e in candidates):
            break  # it may as well have been the other service
        chain.append(best)
        end, woke, thread = best.start, best.woke, best.thread
    # One that began long after the request's last turn, with the loop asleep between, is another's.
    is_own = woke <= start + slack or end - start < slack or turn.unclaimed_end > start
    covered = sum(each.read - each.start for each in chain)
    return chain if is_own and 4 * covered >= turn.start - start else []


def _overlaid(parts: list[Interval], top: Interval) -> list[Interval]:
    start, end = max(top.start, parts[0].start), min(top.end, parts[-1].end)
    if start >= end:
        return parts
    before = [replace(part, end=min(part.end, start)) for part in parts if part.start < start]
    after = [replace(part, start=max(part.start, end)) for part in parts if part.end > end]
    return [*before, replace(top, start=start, end=end), *after]
