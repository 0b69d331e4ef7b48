"""From a place in a file to its probe, with the constant that tells the program what it is."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...bpf.layout import SiteFlag, site_constant
from ..config.argument import Argument, Form
from ..model.plan import Site
from ..targets.mapped_file import MappedFile
from .arguments import OperandTable
from .probes import Probe
from .search import Placed

_MAX_DISTANCE = 0xFF
_MAX_FRAME = 0xFFFFFF


@dataclass(frozen=True, slots=True)
class ProbeOptions:
    """What a trigger's probes in one process depend on, besides where they go."""

    index: int  # of the trigger, in the kernel's table
    operands: OperandTable
    flags: SiteFlag
    overdue: bool  # a hardware breakpoint catches the returns
    return_addresses: Sequence[tuple[MappedFile, Site]]  # learnt from calls


def site_probe(
    program: str, file: MappedFile, site: Site, trigger: int = 0, **site_is: int
) -> Probe:
    flags = SiteFlag(site_is.pop("flags", 0) | (SiteFlag.EMULATED if site.emulated else 0))
    constant = site_constant(trigger, flags, **site_is)
    return Probe(program, constant, file, site.offset, site.semaphore)


def entry_probe(
    start: Placed, arguments: tuple[Argument, ...], options: ProbeOptions, flags: SiteFlag
) -> Probe:
    """At the cheap entry, unless arguments have to be read."""
    placement = start.placement
    site = placement.cheap_entry
    distance = site.offset - placement.entry.offset
    reads = any(each.form is not Form.NOTHING for each in arguments)
    if reads or not 0 <= distance <= _MAX_DISTANCE or site.frame > _MAX_FRAME:
        site, distance = placement.entry, 0
    if placement.loops_to_entry:
        flags |= SiteFlag.LOOPS
    return site_probe(
        "on_entry",
        start.file,
        site,
        options.index,
        flags=flags,
        distance=distance,
        frame=site.frame,
        operands=options.operands.index(arguments, placement),
    )
