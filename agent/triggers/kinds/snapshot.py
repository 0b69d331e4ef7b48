"""A probe whose every hit takes a snapshot of what its thread did before."""

from collections.abc import Iterator

from ....bpf.layout import SiteFlag
from ...config.settings import Trigger
from ..probes import Probe
from ..search import Search
from ..sites import ProbeOptions, entry_probe
from .interface import Hooks, TriggerKind


class SnapshotHooks(Hooks):
    def probes(self, options: ProbeOptions) -> Iterator[Probe]:
        for start in self.starts:
            yield entry_probe(start, self.trigger.arguments, options, SiteFlag.SNAPSHOT)


class SnapshotAtHit(TriggerKind):
    is_timed = False

    @staticmethod
    def accepts(trigger: Trigger) -> bool:
        return trigger.slower_than is None

    async def resolve(self, search: Search) -> Hooks:
        return SnapshotHooks(self.trigger, await search.find(self.trigger.spec))

    @property
    def condition(self) -> str:
        return "a snapshot at each hit"
