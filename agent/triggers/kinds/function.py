"""A function, timed from its entry to its return."""

from collections.abc import Iterator

from ....bpf.layout import SiteFlag
from ...config.settings import Trigger
from ...errors import InputError
from ..probes import Probe
from ..search import Search
from ..sites import ProbeOptions, entry_probe, entry_site, exit_probe, return_sites, site_probe
from .interface import Hooks, TriggerKind


class FunctionHooks(Hooks):
    ends_at_return = True

    def probes(self, options: ProbeOptions) -> Iterator[Probe]:
        flags = options.flags | SiteFlag.FRAMED
        # One that shares an entry's instruction stays, for it has to be the older of the two.
        entries = {
            (each.file, entry_site(each.placement, self.trigger.arguments).offset)
            for each in self.starts
        }
        for probe in self._ways_out(options, flags):
            is_shared = probe.program == "on_exit" and (probe.file, probe.offset) in entries
            if is_shared or not options.overdue:
                yield probe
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
            for site in start.placement.return_addresses:
                yield site_probe("on_return", start.file, site, options.index, flags=flags)
            for program, sites in (
                ("on_tail_call", start.placement.tail_calls),
                ("on_exit", return_sites(start.placement, self.trigger.arguments)),
            ):
                for site in sites:
                    yield exit_probe(program, start.file, site, options.index, flags)


class TimedFunction(TriggerKind):
    @staticmethod
    def accepts(trigger: Trigger) -> bool:
        return trigger.slower_than is not None

    async def resolve(self, search: Search) -> Hooks:
        return FunctionHooks(self.trigger, await search.find(self.trigger.spec))
