"""A stretch of code, timed from one probe to any of those that `--until` names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from ...config.settings import Trigger
from ...config.trigger_spec import TriggerSpec
from ...targets.mapped_file import MappedFile
from ..probes import Probe
from ..search import Placed, Search
from ..sites import ProbeOptions, entry_probe, site_probe
from .interface import Hooks, TriggerKind


@dataclass(frozen=True)
class StretchHooks(Hooks):
    ends: tuple[Placed, ...]

    def probes(self, options: ProbeOptions) -> Iterator[Probe]:
        for end in self.ends:
            site = end.placement.cheap_entry
            yield site_probe("on_exit", end.file, site, options.index, flags=options.flags)
        for start in self.starts:
            yield entry_probe(start, self.trigger.arguments, options, options.flags)

    @property
    def files(self) -> list[MappedFile]:
        return [each.file for each in (*self.starts, *self.ends)]

    def within(self, stays: Callable[[MappedFile], bool]) -> Self:
        """A stretch that cannot end must not start."""
        ends = tuple(each for each in self.ends if stays(each.file))
        return replace(self, starts=super().within(stays).starts if ends else (), ends=ends)


class TimedStretch(TriggerKind):
    @staticmethod
    def accepts(trigger: Trigger) -> bool:
        return bool(trigger.until)

    async def resolve(self, search: Search) -> Hooks:
        starts = await search.find(self.trigger.spec)
        ends = [end for spec in self.trigger.until for end in await search.find(spec)]
        return StretchHooks(self.trigger, starts, tuple(ends))

    @property
    def specs(self) -> tuple[TriggerSpec, ...]:
        return (self.trigger.spec, *self.trigger.until)
