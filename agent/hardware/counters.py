"""Extra counters, ready to open."""

from dataclasses import dataclass

from ..config.event_spec import EventSpec
from ..perf.event import Attr, EventType, Flag
from ..perf.event_names import generic_name
from .events import Attrs, resolve
from .node import NodePmus

# A frequency would restart the scheduler's tick on every `nohz_full` CPU, so each event has a
# period. These keep a busy core to a few thousand samples a second, and are prime so as not to
# fall in step with a loop. By how the generic name ends, the first that fits.
_HARDWARE_PERIODS = {
    "branch-misses": 20_011,
    "L1-dcache-load-misses": 100_003,
    "misses": 10_007,
    "cache-references": 100_003,
    "LLC-loads": 100_003,
    "LLC-stores": 100_003,
    "": 2_000_003,
}
_OTHER_PERIOD = 200_003
# Each of these costs the program far more than its sample does. The rest are rare: period 1.
_SOFTWARE_PERIODS = {
    "cpu-clock": 1_000_000,
    "task-clock": 1_000_000,
    "page-faults": 97,
    "minor-faults": 97,
    "context-switches": 11,
}


@dataclass(frozen=True, slots=True)
class CountedEvent:
    name: str
    attrs: Attrs


def counter(spec: EventSpec, node: NodePmus) -> CountedEvent:
    attrs = resolve(spec.name, node)
    for attr, _ in attrs:
        # No PERF_SAMPLE_PERIOD: with it, a software event overflows each time, whatever its period.
        if spec.frequency and not spec.period:
            attr.flags |= Flag.FREQ
            attr.sample_period = min(spec.frequency, node.max_sample_rate())
        else:
            attr.sample_period = spec.period or _default_period(attr)
    return CountedEvent(spec.name, attrs)


def _default_period(attr: Attr) -> int:
    name = generic_name(attr.type, attr.config)
    if attr.type == EventType.SOFTWARE:
        return _SOFTWARE_PERIODS.get(name or "", 1)
    if not name:
        return _OTHER_PERIOD
    return next(period for end, period in _HARDWARE_PERIODS.items() if name.endswith(end))
