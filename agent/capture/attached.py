"""All that capture knows of a trigger in a process. The `triggers` package provides it."""

from collections.abc import Callable
from typing import Protocol

from ...exporters.model import Attributes
from ..config.settings import Trigger
from ..perf.event import PerfEvent
from ..targets.regions import ProcessFiles


class AttachedTrigger(Protocol):
    @property
    def trigger(self) -> Trigger: ...

    @property
    def files(self) -> ProcessFiles: ...

    @property
    def resource(self) -> Callable[[], Attributes]: ...

    @property
    def since(self) -> int:
        """When its probes went live; 0 while they are not."""

    @property
    def overdue(self) -> bool:
        """Whether its returns have no probes, so that a call may be over long before we know."""

    def threshold_at(self, when: int) -> int | None:
        """None while it is being learned, and where calls are not timed."""

    def function_at(self, address: int, when: int) -> str:
        """The name of the function whose entry was at `address`."""

    def catch_return(self, tid: int, return_address: int) -> PerfEvent | None:
        """A breakpoint that ends the call, where no probe is sure to. May raise OSError."""

    def probe_return_address(self, address: int) -> None:
        """A tail call will return there. Later ones are timed once it has a probe."""

    def note_false_match(self) -> None:
        """Another function was called from the same place, and taken for this one."""


# By PID and the trigger's index. None once the trigger has left the process.
FindTrigger = Callable[[int, int], AttachedTrigger | None]
