"""Time by call path, of one call or of the average fast one."""

from dataclasses import dataclass

MIN_NORMAL_CALLS = 5  # for a comparison
MAX_NORMAL_PATHS = 1000


@dataclass(slots=True)
class PathTime:
    """A node of a call tree. In a list, the call itself is first, and parents precede children."""

    parent: int
    name: str
    kind: str  # of the time in it, as a cause's kind
    own: bool  # one of the program's own functions
    time: float = 0  # nanoseconds, without its callees
    ticks: float = 0  # the samples behind that time


@dataclass(frozen=True, slots=True)
class NormalCall:
    calls: int = 0  # how many the average rests on
    paths: tuple[PathTime, ...] = ()

    @property
    def is_known(self) -> bool:
        return self.calls >= MIN_NORMAL_CALLS
