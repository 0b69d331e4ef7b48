"""From a place in a file to its probe, with the constant that tells the program what it is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ...bpf.layout import SiteFlag, site_constant
from ..config.argument import RESULT, Argument
from ..model.plan import Placement, Site
from ..targets.mapped_file import MappedFile
from .arguments import OperandTable, registers_read
from .probes import Probe
from .search import Placed

_MAX_DISTANCE, _MAX_LEAD = 0xFF, 62  # what a constant has room for


@dataclass(frozen=True, slots=True)
class ProbeOptions:
    """What a trigger's probes in one process depend on, besides where they go."""

    index: int  # of the trigger, in the kernel's table
    operands: OperandTable
    flags: SiteFlag
    overdue: bool  # a hardware breakpoint catches the returns
    return_addresses: Sequence[tuple[MappedFile, Site]]  # learnt from calls
    has_other_callers: bool  # a call has come from a place that its file does not show


def site_probe(
    program: str, file: MappedFile, site: Site, trigger: int = 0, **site_is: int
) -> Probe:
    flags = SiteFlag(site_is.pop("flags", 0) | (SiteFlag.EMULATED if site.emulated else 0))
    constant = site_constant(trigger, flags, **site_is)
    return Probe(program, constant, file, site.offset, site.semaphore)


def exit_probe(program: str, file: MappedFile, site: Site, trigger: int, flags: SiteFlag) -> Probe:
    if site.from_frame_pointer:
        flags |= SiteFlag.FROM_FRAME_POINTER
    if site.emulated:
        flags |= SiteFlag.EMULATED
    constant = site_constant(trigger, flags, frame=site.frame, condition=site.condition)
    return Probe(program, constant, file, site.offset, site.semaphore)


def entry_site(placement: Placement, arguments: Collection[Argument]) -> Site:
    """The cheap entry, unless something that has to be read may have changed by then."""
    site = placement.cheap_entry
    read = [each for each in arguments if each.index != RESULT]
    is_near = 0 <= site.offset - placement.entry.offset <= _MAX_DISTANCE
    return site if is_near and _keeps(site, read, placement) else placement.entry


def return_sites(placement: Placement, arguments: Collection[Argument]) -> tuple[Site, ...]:
    """The cheap ones, unless something that is read at the end may not be final by then."""
    is_final = all(keeps_results(site, placement, arguments) for site in placement.cheap_returns)
    return placement.cheap_returns if is_final else placement.returns


def sites_after_calls(placement: Placement, arguments: Collection[Argument]) -> tuple[Site, ...]:
    """If there are any, they can take the place of every probe on the way out of the function."""
    sites = placement.after_calls if placement.lead <= _MAX_LEAD else ()
    return sites if all(keeps_results(site, placement, arguments) for site in sites) else ()


def single_steps(placement: Placement, arguments: Collection[Argument]) -> int:
    """The most that timing one call takes, with these arguments."""
    return replace(
        placement,
        cheap_entry=entry_site(placement, arguments),
        cheap_returns=return_sites(placement, arguments),
        after_calls=sites_after_calls(placement, arguments),
    ).steps


def return_probe(file: MappedFile, site: Site, trigger: int, flags: SiteFlag) -> Probe:
    return site_probe(
        "on_return", file, site, trigger, flags=flags, distance=site.distance, frame=site.frame
    )


def keeps_results(site: Site, placement: Placement, arguments: Collection[Argument]) -> bool:
    if site.stores and any(each.at_return for each in arguments):
        return False
    return _keeps(site, [each for each in arguments if each.index == RESULT], placement)


def _keeps(site: Site, arguments: Collection[Argument], placement: Placement) -> bool:
    if not placement.is_function or not arguments:
        return True
    registers = {number for each in arguments for number in registers_read(each, placement)}
    return not site.stores and registers.isdisjoint(site.clobbered)


def entry_probe(
    start: Placed,
    arguments: tuple[Argument, ...],
    options: ProbeOptions,
    flags: SiteFlag,
    *,
    ends_in_callers: bool = False,
) -> Probe:
    placement = start.placement
    site = entry_site(placement, arguments)
    if placement.loops_to_entry:
        flags |= SiteFlag.LOOPS
    return site_probe(
        "on_entry",
        start.file,
        site,
        options.index,
        flags=flags,
        distance=site.offset - placement.entry.offset,
        frame=site.frame,
        operands=options.operands.index(arguments, placement),
        direct_calls=1 + placement.lead if ends_in_callers else 0,
    )
