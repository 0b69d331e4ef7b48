"""The kinds of trigger. A new one is a file here, and a line in `KINDS`."""

from ...config.settings import Trigger
from .function import TimedFunction
from .interface import TriggerKind
from .request import TimedRequest
from .snapshot import SnapshotAtHit
from .stall import TimedStall
from .stretch import TimedStretch

# The first that accepts a trigger has it.
KINDS: tuple[type[TriggerKind], ...] = (
    TimedRequest,
    TimedStall,
    SnapshotAtHit,
    TimedStretch,
    TimedFunction,
)


def kind_of(trigger: Trigger) -> TriggerKind:
    return next(kind(trigger) for kind in KINDS if kind.accepts(trigger))
