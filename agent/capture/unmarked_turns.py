"""Fetches the records by which shared_loops.py tells whose a stretch of time was."""

import logging
from collections.abc import Callable
from functools import cache, partial

from ...bpf.socket_layout import RequestEvent, Turn
from ...bpf.sockets import Sockets
from .record_set import RecordSet
from .recorder import ALL_CPUS, Recorder
from .shared_loops import Sighting, awaited_jobs, by_task, job_start, task_runs, with_turn
from .turns import OPEN

log = logging.getLogger(__name__)


class UnmarkedTurns:
    def __init__(self, sockets: Callable[[], Sockets], recorder: Recorder) -> None:
        self._sockets = sockets
        self._recorder = recorder

    def with_turns(
        self, records: RecordSet, turns: list[Turn], pid: int, start: int, event: RequestEvent
    ) -> list[Turn]:
        """Adds the records of the turns that it adds to `records`."""
        jobs = cache(partial(self._sockets().jobs, pid, start))  # most requests need none
        for since, until, job in list(awaited_jobs(turns, jobs, start)):
            if not job.end_record:
                if self._sockets().record_pool(pid):
                    log.info("process %d hands work to a pool, which is recorded from now on", pid)
                continue
            end = min(job.end, until)
            seen = self._sightings(records, job.thread, since, end)
            if (began := job_start(job, seen, since, until)) is not None and began < end:
                # The wait for work ends at `began`, and is not the request's.
                turn = Turn(began + 1, end, began, end_record=OPEN, thread=job.thread)
                turns = with_turn(turns, turn)
        if event.task:
            seen = self._sightings(records, event.thread, start, turns[-1].end)
            turns = by_task(turns, list(task_runs(seen, event.task)), event.thread)
        return turns

    def _sightings(self, records: RecordSet, thread: int, start: int, end: int) -> list[Sighting]:
        records.add(
            self._recorder.collect(
                ALL_CPUS, start, lambda record: record.strand == (0, thread) and record.time <= end
            )
        )
        return records.only((0, thread), end, start).sightings()
