"""`traces_per_minute`.

The kernel applies the same rule to the calls that it knows to be slow, so that a storm does not
wake Python. This one also sees the reports that start or are confirmed here.
"""

from dataclasses import dataclass

from ....bpf.layout import MINUTE


@dataclass(slots=True)
class RateLimit:
    per_minute: int | None
    _minute_start: int | None = None
    _used: int = 0

    def take(self, now: int) -> bool:
        if not self.per_minute:
            return True
        if self._minute_start is None or now - self._minute_start >= MINUTE:
            self._minute_start, self._used = now, 0
        self._used += 1
        return self._used <= self.per_minute
