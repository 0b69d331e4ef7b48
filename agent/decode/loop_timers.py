"""An event loop goes on from one request's read to any request's timers, with no system call."""

from collections.abc import Sequence
from dataclasses import replace

from ..model.call_events import Frame
from .paths import Path
from .thread_samples import ThreadSamples

_DISPATCHERS = frozenset(
    (
        *("uv__run_timers", "uv__run_check", "ngx_event_expire_timers"),
        *("node::Environment::RunTimers", "node::Environment::CheckImmediate"),
    )
)


def without_timers(
    samples: ThreadSamples, shared: Sequence[tuple[int, int]], frames: Sequence[Frame]
) -> ThreadSamples:
    """Leaves out what timers did in the `shared` stretches, whose time is then untraced."""
    timers = {at for at, frame in enumerate(frames) if frame.name.split("(")[0] in _DISPATCHERS}

    def is_own(time: int, path: Path | None) -> bool:
        return timers.isdisjoint(path or ()) or not any(a <= time <= b for a, b in shared)

    return replace(
        samples,
        ticks=[each for each in samples.ticks if is_own(each.time, each.path)],
        counts=[each for each in samples.counts if is_own(each.time, each.path)],
        waits=[(wait, path if is_own(wait.start, path) else ()) for wait, path in samples.waits],
    )
