"""Extra counters, ready to open."""

from dataclasses import dataclass

from ..config.event_spec import EventSpec
from ..perf.event import Attr, EventType, Flag
from ..perf.event_names import generic_name
from .events import Attrs, resolve
from .node import NodePmus

# A hardware event's rate spans six orders of magnitude between programs, so no period is safe
# for all. The kernel adjusts the period to hold this rate.
DEFAULT_FREQUENCY = 1000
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
        if spec.period:
            attr.sample_period = spec.period
        elif attr.type == EventType.SOFTWARE and not spec.frequency:
            name = generic_name(attr.type, attr.config) or ""
            attr.sample_period = _SOFTWARE_PERIODS.get(name, 1)
        else:
            set_frequency(attr, spec.frequency or DEFAULT_FREQUENCY, node.max_sample_rate())
    return CountedEvent(spec.name, attrs)


def set_frequency(attr: Attr, frequency: int, limit: int) -> None:
    attr.flags |= Flag.FREQ
    attr.sample_period = min(frequency, limit)
