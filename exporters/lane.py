"""A queue bounded in bytes and the thread that empties it. Each output has its own."""

import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable

from .delivery import FAILED, QUEUE_FULL, SPOOLED, Job
from .metrics import EXPORT_QUEUE_BYTES, Metrics
from .trouble import Trouble

logger = logging.getLogger(__name__)

PATIENCE = 5.0  # at exit, how long an output may go without finishing a trace
_SLOWEST_BYTES_PER_SECOND = 500_000  # a huge trace earns more time


class Lane:
    """`deliver` finishes each job or passes it on. It may block for as long as it likes.

    It is given the lane too, to tell it of progress within a job, or of being stuck.
    """

    def __init__(
        self,
        deliver: Callable[[Job, "Lane"], None],
        trouble: Trouble,
        metrics: Metrics,
        limit: int,
        lossless: bool,
    ) -> None:
        self._deliver = deliver
        self._trouble = trouble
        self._metrics = metrics
        self._limit = limit
        self._lossless = lossless
        self._changed = threading.Condition()
        self._jobs: deque[tuple[Job, int]] = deque()  # the first is being delivered
        self._held: Counter[str | None] = Counter()  # bytes by trigger
        self._progress = -math.inf
        self._stuck = False
        self._closed = False
        metrics.add(EXPORT_QUEUE_BYTES, 0)
        self._thread = threading.Thread(target=self._run, name="export", daemon=True)
        self._thread.start()

    def put(self, job: Job) -> None:
        size = len(job.payload)
        with self._changed:
            if self._lossless:
                self._changed.wait_for(lambda: self._fits(size) or self._stuck or self._closed)
            closed = self._closed
            dropped = [] if closed else self._admit(job, size)
        if closed:
            _give_up(job)
        for each in dropped:
            self._trouble.report("queue_full", "dropping traces, because too many are waiting")
            each.finish(QUEUE_FULL)

    def set_stuck(self, stuck: bool) -> None:
        """While the output is stuck, not even a lossless source waits for it."""
        with self._changed:
            self._stuck = stuck
            self._changed.notify_all()

    def note_progress(self) -> None:
        self._progress = time.monotonic()

    def drain(self, since: float, patience: float = PATIENCE, limit: float = math.inf) -> None:
        """Waits while the output makes progress, and until `limit` seconds after `since`."""
        with self._changed:
            while self._jobs:
                allowance = self._jobs[0][1] / _SLOWEST_BYTES_PER_SECOND
                due = min(max(since, self._progress) + patience, since + limit) + allowance
                if time.monotonic() >= due:
                    return
                self._changed.wait(min(due - time.monotonic(), 60))

    def close(self) -> None:
        """Gives up on what is still waiting. A thread that is stuck is left behind."""
        with self._changed:
            self._closed = True
            abandoned = [self._remove(0) for _ in range(len(self._jobs))]
            self._changed.notify_all()
        for job in abandoned:
            _give_up(job)
        if not abandoned:
            self._thread.join(PATIENCE)

    def _fits(self, size: int) -> bool:
        # A trace larger than the whole queue may still pass through alone.
        held = self._held.total()
        return not size or not held or held + size <= self._limit

    def _admit(self, job: Job, size: int) -> list[Job]:
        """Queues `job` if it can, and returns the jobs that there is no room for."""
        dropped: list[Job] = []
        while not self._fits(size):
            # The trigger that holds the most makes way, so that a storm cannot starve the others.
            greediest, share = self._held.most_common(1)[0]
            if share <= self._held[job.trigger] + size:
                return [*dropped, job]
            for back, (queued, held) in enumerate(reversed(self._jobs), 1):
                if held and queued.trigger == greediest and back < len(self._jobs):
                    break
            else:
                return [*dropped, job]
            dropped.append(self._remove(-back))
        self._jobs.append((job, size))
        self._account(job, size)
        return dropped

    def _remove(self, index: int) -> Job:
        job, size = self._jobs[index]
        del self._jobs[index]
        self._account(job, -size)
        return job

    def _account(self, job: Job, size: int) -> None:
        self._held += Counter({job.trigger: size})  # which also drops the triggers at zero
        self._metrics.add(EXPORT_QUEUE_BYTES, size)
        self._changed.notify_all()

    def _run(self) -> None:
        while self._deliver_next():
            pass

    def _deliver_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if self._closed:
                return False
            job = self._jobs[0][0]
        try:
            self._deliver(job, self)
        except Exception as error:  # one bad trace must not stop those behind it
            logger.debug("an output failed", exc_info=True)
            if not self._closed:  # else its output was closed under it, and the job given up
                self._trouble.report("internal_error", f"dropped a trace: {error!r}")
            job.finish(FAILED)
        with self._changed:
            self.note_progress()
            if not self._closed:
                self._remove(0)
        return True


def _give_up(job: Job) -> None:
    job.finish(SPOOLED if job.spooled else FAILED)
