"""A function, timed from its entry to its return."""

from collections.abc import Iterator

from ....bpf.layout import SiteFlag
from ...config.settings import Trigger
from ...errors import InputError
from ..probes import Probe
from ..search import Search
from ..sites import ProbeOptions, entry_probe, site_probe
from .interface import Hooks, TriggerKind


class FunctionHooks(Hooks):
    ends_at_return = True

    def probes(self, options: ProbeOptions) -> Iterator[Probe]:
        flags = options.flags | SiteFlag.FRAMED
        if not options.overdue:
            yield from self._ways_out(options, flags)
        for start in self.starts:
            if not start.placement.is_function:
                raise InputError(
                    f"{self.trigger.spec.text} is a point inside a function, "
                    "with no return to time",
                    "Name the probe that ends the call with --until.",
                    reason="no_return",
                )
            yield entry_probe(start, self.trigger.arguments, options, flags)

    def _ways_out(self, options: ProbeOptions, flags: SiteFlag) -> Iterator[Probe]:
        for file, site in options.return_addresses:
            yield site_probe("on_return", file, site, options.index, flags=flags)
        for start in self.starts:
            for program, sites in (
                ("on_return", start.placement.return_addresses),
                ("on_tail_call", start.placement.tail_calls),
                ("on_exit", start.placement.returns),
            ):
                for site in sites:
                    yield site_probe(program, start.file, site, options.index, flags=flags)


class TimedFunction(TriggerKind):
    @staticmethod
    def accepts(trigger: Trigger) -> bool:
        return trigger.slower_than is not None

    async def resolve(self, search: Search) -> Hooks:
        return FunctionHooks(self.trigger, await search.find(self.trigger.spec))
