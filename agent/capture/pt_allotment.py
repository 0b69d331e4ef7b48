"""Which threads get Intel PT's rings.

A ring is of use only at full size: split among 512 threads, the budget holds a millisecond of each.
So the rings go where the slow calls are, and move when those do.
"""

import time
from collections.abc import Callable
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING

from ..targets.procfs import thread_ids

if TYPE_CHECKING:
    from .pt_recorder import PtRecorder

# Moving a ring holds up the event loop, while the kernel frees and clears its pages.
MOVES_A_SECOND = 20


class PtScope(Enum):
    """What a process needs traced."""

    NOTHING = auto()
    CALLS = auto()
    EVERY_THREAD = auto()  # any may be in a snapshot, so they share what there is


class _Claim(IntEnum):
    SPARE = 0  # it has entered no trigger, but its first call may be slow
    ENTERED = 1
    WAS_FOLLOWED = 2
    FOLLOWED = 3


class PtAllotment:
    def __init__(self, rings: "PtRecorder", clock: Callable[[], float] = time.monotonic) -> None:
        self._rings = rings
        self._clock = clock
        self._scopes: dict[int, PtScope] = {}
        self._claims: dict[int, tuple[int, _Claim]] = {}  # pid and claim by tid, the oldest first
        self._moves: list[float] = []
        self._crowded: set[int] = set()  # processes of which a thread was turned away

    @property
    def is_short(self) -> bool:
        """Whether it matters which threads have entered a trigger."""
        return bool(self._crowded)

    def set_scope(self, pid: int, scope: PtScope) -> None:
        if (before := self._scopes.get(pid, PtScope.NOTHING)) is scope:
            return
        self._scopes[pid] = scope
        self._crowded.discard(pid)
        self._claims = {tid: each for tid, each in self._claims.items() if each[0] != pid}
        if scope is PtScope.EVERY_THREAD:
            self._rings.add_process(pid)
            return
        if before is not PtScope.NOTHING:
            self._rings.remove_process(pid)
        if scope is PtScope.NOTHING:
            del self._scopes[pid]
            return
        for tid in sorted(thread_ids(pid)):
            self.add_thread(pid, tid)

    def add_thread(self, pid: int, tid: int) -> None:
        if self._scopes.get(pid) is PtScope.EVERY_THREAD:
            self._rings.add_thread(pid, tid)
        else:
            self._give(pid, tid, _Claim.SPARE)

    def remove_thread(self, tid: int) -> None:
        self._claims.pop(tid, None)
        self._rings.remove_thread(tid)

    def entered(self, pid: int, tid: int) -> None:
        """The thread has begun a call."""
        self._give(pid, tid, _Claim.ENTERED)

    def follow(self, pid: int, tid: int) -> bool:
        """It keeps its ring until `unfollow`. False when it needs one and there is none."""
        return self._give(pid, tid, _Claim.FOLLOWED)

    def unfollow(self, tid: int) -> None:
        if known := self._claims.pop(tid, None):
            self._claims[tid] = known[0], _Claim.WAS_FOLLOWED

    def _give(self, pid: int, tid: int, claim: _Claim) -> bool:
        if self._scopes.get(pid) is not PtScope.CALLS:
            return True
        if known := self._claims.get(tid):
            self._claims[tid] = pid, max(known[1], claim)
            return True
        if self._rings.is_full and not self._take_from_weaker(claim):
            self._crowded.add(pid)
            return False
        self._rings.add_thread(pid, tid)
        if self._rings.has_ring(tid):
            self._claims[tid] = pid, claim
        return True  # a refusal by the kernel is the recorder's to report

    def _take_from_weaker(self, claim: _Claim) -> bool:
        weakest = min(self._claims, key=lambda tid: self._claims[tid][1], default=None)
        if weakest is None or self._claims[weakest][1] >= claim:
            return False
        # A spare ring moves only once, so those moves end by themselves.
        if self._claims[weakest][1] is not _Claim.SPARE:
            now = self._clock()
            self._moves = [when for when in self._moves if when > now - 1]
            if len(self._moves) >= MOVES_A_SECOND:
                return False
            self._moves.append(now)
        del self._claims[weakest]
        self._rings.drop(weakest)
        return True
