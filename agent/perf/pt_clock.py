"""From the TSC, which stamps Intel PT, to CLOCK_MONOTONIC, which stamps everything else.

An event's own page cannot give this. Its time_zero leads to the scheduler's clock, which NTP
does not steer, and the kernel withholds it from an event that asks for another clock.
"""

import time
from dataclasses import dataclass

from ._tsc import read_clocks

_SHIFT = 31  # leaves `mult` within 32 bits for a TSC faster than 500 MHz
_SHORTEST_BASELINE = 10_000_000
_RENEWAL = 1_000_000_000


@dataclass(frozen=True, slots=True)
class Conversion:
    """time = (zero + (tsc * mult >> shift)) mod 2**64"""

    shift: int
    mult: int
    zero: int
    reference: int  # the TSC at which it is exact


class TscClock:
    def __init__(self, *, whole_run: bool) -> None:
        self._whole_run = whole_run
        self._older = self._newer = read_clocks()

    def conversion(self) -> Conversion:
        """Exact now, at the rate of the recent past or of the whole run."""
        time.sleep(max(0, self._older[1] + _SHORTEST_BASELINE - time.monotonic_ns()) / 1e9)
        tsc, now = read_clocks()
        if not self._whole_run and now - self._newer[1] >= _RENEWAL:
            self._older, self._newer = self._newer, (tsc, now)
        mult = ((now - self._older[1]) << _SHIFT) // (tsc - self._older[0])
        return Conversion(_SHIFT, mult, (now - (tsc * mult >> _SHIFT)) % 2**64, tsc)
