"""A function, timed from its entry to its return."""

from collections.abc import Iterator

from ....bpf.layout import SiteFlag
from ...config.settings import Trigger
from ...errors import InputError
from ...model.plan import Site
from ...targets.mapped_file import MappedFile
from ..probes import Probe
from ..search import Search
from ..sites import (
    ProbeOptions,
    entry_probe,
    entry_site,
    exit_probe,
    keeps_results,
    return_probe,
    return_sites,
    sites_after_calls,
)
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
            arguments = self.trigger.arguments
            # It is the same whatever the ways out are. Two at once would each count a call.
            after_calls = sites_after_calls(start.placement, arguments)
            yield entry_probe(start, arguments, options, flags, ends_in_callers=bool(after_calls))

    def _ways_out(self, options: ProbeOptions, flags: SiteFlag) -> Iterator[Probe]:
        arguments = self.trigger.arguments

        def at_return_address(file: MappedFile, site: Site) -> Probe:
            cheap = site.stand_in or site
            is_final = all(keeps_results(cheap, each.placement, arguments) for each in self.starts)
            return return_probe(file, cheap if is_final else site, options.index, flags)

        for file, site in options.return_addresses:
            yield at_return_address(file, site)
        for start in self.starts:
            after_calls = sites_after_calls(start.placement, arguments)
            if after_calls and not options.has_other_callers and not options.overdue:
                for site in after_calls:
                    yield return_probe(start.file, site, options.index, flags)
                continue
            for site in start.placement.return_addresses:
                yield at_return_address(start.file, site)
            for program, sites in (
                ("on_tail_call", start.placement.tail_calls),
                ("on_exit", return_sites(start.placement, arguments)),
            ):
                for site in sites:
                    yield exit_probe(program, start.file, site, options.index, flags)


class TimedFunction(TriggerKind):
    @staticmethod
    def accepts(trigger: Trigger) -> bool:
        return trigger.slower_than is not None

    async def resolve(self, search: Search) -> Hooks:
        return FunctionHooks(self.trigger, await search.find(self.trigger.spec))
