"""Clears the kernel's state of coroutines whose probes are gone. Nothing else would end them."""

import time
from collections.abc import Mapping

from .services import Services
from .watch import Watch

_CLOSING_SECONDS = 3


class AbandonedCoroutines:
    def __init__(self, services: Services, watches: Mapping[int, Watch]) -> None:
        self._services = services
        self._watches = watches
        self._since: dict[int, float] = {}  # when each process lost its probes

    def note(self, pid: int) -> None:
        self._since[pid] = time.monotonic()

    def sweep(self) -> None:
        """Waits until the probes have closed."""
        for pid, when in list(self._since.items()):
            if time.monotonic() - when > _CLOSING_SECONDS and not self._services.thread.backlog:
                del self._since[pid]
                if not (pid in self._watches and self._watches[pid].follows_coroutines):
                    self._services.programs.strands.forget_coroutines(pid)
