"""What a kind of trigger is asked: whether a trigger is its own, and how to hook a process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from ....bpf.programs import Programs
from ...config.settings import Trigger
from ...config.threshold import percentile_name
from ...config.trigger_spec import TriggerSpec
from ...targets.mapped_file import MappedFile
from ..probes import Probe
from ..search import Placed, Search
from ..sites import ProbeOptions
from ..tracepoints import Tracepoint


@dataclass(frozen=True)
class Hooks(ABC):
    """What a trigger has resolved to in one process."""

    ends_at_return: ClassVar[bool] = False  # a call ends with its function's frame
    at_sockets: ClassVar[bool] = False  # its calls are requests, seen in system calls

    trigger: Trigger  # as it applies to this process
    starts: tuple[Placed, ...]

    @abstractmethod
    def probes(self, options: ProbeOptions) -> Iterable[Probe]:
        """Ways out come first: of two probes at one address, the kernel runs the newer first."""

    @property
    def tracepoints(self) -> tuple[Tracepoint, ...]:
        """Held while the trigger is attached. Ways out come first here too."""
        return ()

    @property
    def is_empty(self) -> bool:
        return not self.starts and not self.tracepoints

    @property
    def files(self) -> list[MappedFile]:
        return [start.file for start in self.starts]

    def within(self, stays: Callable[[MappedFile], bool]) -> Self:
        """What is left when the other files are gone."""
        return replace(self, starts=tuple(each for each in self.starts if stays(each.file)))

    def blind_spot(self, programs: Programs, pid: int, since: int) -> str:
        """What it has turned out not to time, for the user. Asked about once a second."""
        return ""

    def describe(self, path_of: Callable[[MappedFile], str]) -> str:
        """What was chosen, for the user."""
        places = (f"{each.placement.name} in {path_of(each.file)}" for each in self.starts)
        return ", ".join(dict.fromkeys(places))


class TriggerKind(ABC):
    """An instance serves one trigger, in all of its processes."""

    is_timed: ClassVar[bool] = True  # else a hit reports its thread's recent history
    is_automatic: ClassVar[bool] = False  # it chooses its hooks, so the log says which, once

    def __init__(self, trigger: Trigger) -> None:
        self.trigger = trigger

    @staticmethod
    @abstractmethod
    def accepts(trigger: Trigger) -> bool: ...

    @abstractmethod
    async def resolve(self, search: Search) -> Hooks:
        """Raises TailsnapError with the reason. Asked again when the process's files change."""

    @property
    def specs(self) -> tuple[TriggerSpec, ...]:
        """The code that it names, which the process must not have moved."""
        return (self.trigger.spec,)

    @property
    def condition(self) -> str:
        """When it reports, for the user."""
        if self.trigger.quantile:
            return f"slower than its own {percentile_name(self.trigger.quantile)}"
        return f"slower than {(self.trigger.slower_than or 0) / 1e6:g} ms"
