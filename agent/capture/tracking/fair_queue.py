"""Reports that wait for the decoder. The queue is bounded, and triggers take turns in it."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field

from .events import Report

QUEUE_BYTES = 32 << 20
# These were in memory while their processes ran, and each is all that its process gives.
WHOLE_PROCESS_BYTES = 1 << 30


@dataclass(slots=True)
class _Share:
    reports: deque[tuple[Report, int]] = field(default_factory=deque)
    size: int = 0


class FairQueue:
    """The trigger None stands for snapshots of whole processes."""

    def __init__(self, limit: int = QUEUE_BYTES, whole_limit: int = WHOLE_PROCESS_BYTES) -> None:
        self._limit = limit
        self._whole_limit = min(whole_limit, WHOLE_PROCESS_BYTES)
        self._shares: OrderedDict[str | None, _Share] = OrderedDict()

    def has_room(self, trigger: str | None) -> bool:
        """A trigger with nothing queued always has, so a storm elsewhere cannot shut it out."""
        if not (share := self._shares.get(trigger)):
            return True
        limit = self._whole_limit if trigger is None else self._limit // len(self._shares)
        return share.size < limit

    def put(self, trigger: str | None, report: Report, size: int) -> None:
        share = self._shares.setdefault(trigger, _Share())
        share.reports.append((report, size))
        share.size += size

    def take(self) -> Report | None:
        if not self._shares:
            return None
        trigger, share = self._shares.popitem(last=False)
        report, size = share.reports.popleft()
        share.size -= size
        if share.reports:
            self._shares[trigger] = share
        return report
