"""The round of checks that runs about once a second, and shows that the event loop is turning."""

import asyncio
import time
from collections.abc import Callable

from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from .blind_spots import BlindSpots
from .coroutines import AbandonedCoroutines
from .lifetimes import Lifetimes
from .overhead import Overhead

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 10.0
_REVIEWED_A_SECOND = 200
_STALLED_SECONDS = 30


class Review:
    def __init__(
        self,
        lifetimes: Lifetimes,
        overhead: Overhead,
        abandoned: AbandonedCoroutines,
        metrics: Metrics,
        ring_bytes: Callable[[], int],
    ) -> None:
        self._lifetimes = lifetimes
        self._overhead = overhead
        self._abandoned = abandoned
        self._metrics = metrics
        self._ring_bytes = ring_bytes
        self._heartbeat = time.monotonic()

    def is_recent(self) -> bool:
        return time.monotonic() - self._heartbeat < _STALLED_SECONDS

    async def run(self) -> None:
        """Until cancelled."""
        watches = self._lifetimes.watches
        blind_spots = BlindSpots()
        while True:
            self._heartbeat = time.monotonic()
            self._metrics.set(catalogue.RING_BYTES, self._ring_bytes())
            for watch in self._overhead.review(watches):
                self._lifetimes.reconcile(watch)
            self._abandoned.sweep()
            blind_spots.review(watches.values())
            seconds = sum(len(each.attachments) for each in watches.values()) / _REVIEWED_A_SECOND
            await asyncio.sleep(min(max(_SHORTEST_PAUSE, seconds), _LONGEST_PAUSE))
