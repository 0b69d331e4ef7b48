"""Gives each submitted trace exactly one result, however many outputs it has."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .metrics import LAST_EXPORT_TIMESTAMP_SECONDS, Metrics

logger = logging.getLogger(__name__)

DELIVERED = "exported"
SPOOLED = "spooled"
PARTIAL = "partially_exported"
FAILED = "export_failed"
QUEUE_FULL = "queue_full"
_BEST_TO_WORST = (DELIVERED, SPOOLED, PARTIAL, FAILED, QUEUE_FULL)


@dataclass(eq=False, slots=True)
class Job:
    """One trace on its way to one output."""

    trigger: str | None
    payload: bytes  # empty once it is in the spool
    finish: Callable[[str], None]  # only the first call counts
    spooled: Path | None = None


class Deliveries:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._lock = threading.Lock()
        self.results: Counter[str] = Counter()
        metrics.add(LAST_EXPORT_TIMESTAMP_SECONDS, 0)

    def open(self, outputs: int, done: Callable[[str], None] | None) -> list[Callable[[str], None]]:
        """A function for each output to report to. The worst result is the trace's."""
        results: dict[int, str] = {}

        def reporter(output: int) -> Callable[[str], None]:
            def finish(result: str) -> None:
                with self._lock:
                    if output in results:
                        return
                    results[output] = result
                    if len(results) < outputs:
                        return
                    worst = max(results.values(), key=_BEST_TO_WORST.index)
                    self.results[worst] += 1
                if worst == DELIVERED:
                    self._metrics.set(LAST_EXPORT_TIMESTAMP_SECONDS, time.time())
                try:
                    if done:
                        done(worst)
                except Exception:  # the output must go on
                    logger.debug("a trace's callback failed", exc_info=True)

            return finish

        return [reporter(output) for output in range(outputs)]
