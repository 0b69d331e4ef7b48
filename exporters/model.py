"""A finished trace, as every exporter takes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Attributes = Mapping[str, str | bool | int | float]


@dataclass(frozen=True, slots=True)
class Span:
    name: str
    start: int  # nanoseconds since the epoch
    end: int
    parent: int  # index into Trace.spans; -1 for the root
    attributes: Attributes = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Trace:
    # The root, then its descendants depth first. A flat list keeps deep stacks out of recursion.
    spans: tuple[Span, ...]
    resource: Attributes = field(default_factory=dict)
    error: str = ""  # when set, the root has error status with this description
    traceparent: str = ""  # a W3C context to parent the root under, as the program supplied it
    # For each extra event, its (time, count) samples.
    counters: Mapping[str, tuple[tuple[int, int], ...]] = field(default_factory=dict)
    link: str = ""  # a W3C context that is not sampled, so that the root only links to it

    @property
    def root(self) -> Span:
        return self.spans[0]
