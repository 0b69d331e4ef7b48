"""A request's work where no use of a socket marks it: in a loop's tasks, and in a pool. Pure."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from ...bpf.socket_layout import PoolJob, Turn, TurnCause, TurnFlag
from .turns import OPEN, Doing, Interval

ANOTHERS = 1 << 15  # beside the kernel's flags: a part of a turn in which another task ran
# Handing a job to a pool, or its result back, may take this long, or a tenth of the wait.
_HAND_OVER = 10_000_000
_SHORTEST_WAIT = 2_000_000


class Sighting(NamedTuple):
    """The time that one of a thread's records stands for."""

    start: int
    end: int
    task: int  # of an interpreter's loop; 0 where none ran, or none is known
    is_wait: bool


class TaskRun(NamedTuple):
    start: int
    end: int
    is_own: bool


def task_runs(sightings: Sequence[Sighting], own: int) -> Iterator[TaskRun]:
    """The stretches in which the loop ran the request's task, and those in which it ran others."""
    reached = 0
    for (has_task, is_own), group in groupby(sightings, lambda s: (bool(s.task), s.task == own)):
        for start, end in _unbroken(list(group)) if has_task else ():
            if max(start, reached) < end:
                yield TaskRun(max(start, reached), end, is_own)
                reached = end


def _unbroken(sightings: list[Sighting]) -> Iterator[tuple[int, int]]:
    """Nothing is recorded of a loop while it polls, so a long silence parts two runs."""
    start = sightings[0].start
    for earlier, later in pairwise(sightings):
        if later.start - earlier.end > _SHORTEST_WAIT:
            yield start, earlier.end
            start = later.start
    yield start, sightings[-1].end


def by_task(turns: Sequence[Turn], runs: Sequence[TaskRun], thread: int) -> list[Turn]:
    """The turns, with the runs of the request's own task in them and those of other tasks not."""
    first, last = turns[0].end, turns[-1].end  # its task is made in the first
    result = list(turns)
    for start, end, is_own in runs:
        if is_own:
            start, end = max(start, first), min(end, last)
        covered = [t for t in result if t.thread == thread and t.start < end and start < t.end]
        for turn in covered:
            is_shared = turn.flags & TurnFlag.SHARED and not turn.flags & TurnFlag.DOUBTFUL
            if turn.flags & TurnFlag.DOUBTFUL if is_own else is_shared:
                at = result.index(turn)
                result[at : at + 1] = _split(turn, start, end, 0 if is_own else ANOTHERS)
        for gap in _outside(result, start, end) if is_own else ():
            result = with_turn(result, Turn(*gap, gap[0], end_record=OPEN, thread=thread))
    return result


def with_turn(turns: Sequence[Turn], new: Turn) -> list[Turn]:
    return sorted([*turns, new], key=lambda turn: turn.end)


def own_turns(turns: Sequence[Turn]) -> list[Turn]:
    return [turn for turn in turns if not turn.flags & (TurnFlag.DOUBTFUL | ANOTHERS)]


def revised(parts: Iterable[Interval], turns: Sequence[Turn]) -> list[Interval]:
    """`parts` is what lay between the turns that sockets marked, and `turns` has the others too."""
    own = own_turns(turns)
    left = [
        replace(part, start=start, end=end)
        for part in parts
        for start, end in _outside(own, part.start, part.end)
    ]
    others = (turn for turn in turns if turn.flags & ANOTHERS)
    return left + [Interval(turn.start, turn.end, Doing.OTHER_WORK) for turn in others]


def _split(turn: Turn, start: int, end: int, flags: int) -> list[Turn]:
    """In up to three, of which the one between those times has these flags."""
    edges = turn.start, max(start, turn.start), min(end, turn.end), turn.end
    parts = []
    for (begin, finish), own in zip(pairwise(edges), (turn.flags, flags, turn.flags), strict=True):
        if begin < finish:
            parts.append(part := Turn.from_buffer_copy(turn))
            part.start, part.end, part.end_record = begin, finish, OPEN
            part.flags = own
    return parts


def _outside(turns: Sequence[Turn], start: int, end: int) -> list[tuple[int, int]]:
    """The parts of that time which no turn covers."""
    parts = []
    for turn in turns:
        if start < min(turn.start, end):
            parts.append((start, min(turn.start, end)))
        start = max(start, turn.end)
    return [*parts, (start, end)] if start < end else parts


def awaited_jobs(
    turns: Sequence[Turn], jobs: Callable[[], Sequence[PoolJob]], start: int
) -> Iterator[tuple[int, int, PoolJob]]:
    """For each unexplained wait between turns that just one job fits: its times, and that job.

    `jobs` also gives the other requests' resumptions, and `start` is this request's own.
    """
    for before, turn in pairwise(turns):
        if turn.cause != TurnCause.UNKNOWN or turn.start - before.end < _SHORTEST_WAIT:
            continue
        slack = _slack(before.end, turn.start)
        # Its thread may be preempted by the loop that it wakes, or lose the interpreter's lock.
        near = [
            job
            for job in jobs()
            if max(before.end, turn.start - slack) < job.end < turn.first_event + slack
        ]
        ended = [job for job in near if job.thread and job.end <= turn.first_event]
        rivals = [
            job
            for job in near
            if not job.thread and job.start != start and job.start < before.end + slack
        ]
        if len(ended) == 1 and not rivals:
            yield before.end, turn.start, ended[0]


def job_start(job: PoolJob, sightings: Sequence[Sighting], since: int, until: int) -> int | None:
    """When its thread left off waiting for work, if that was as the request began to wait."""
    idle = (each.end for each in sightings if each.is_wait and each.start <= since < each.end)
    start = job.start if job.start >= since else next(idle, None)
    return start if start is not None and start - since < _slack(since, until) else None


def _slack(start: int, end: int) -> int:
    return max(_HAND_OVER, (end - start) // 10)
