"""One trigger in one process: where it was found, and the probes that follow from that."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from ...bpf import layout
from ...bpf.layout import SiteFlag, site_constant
from ...bpf.programs import Programs
from ..errors import InputError
from ..model.plan import Placement, Site
from ..targets.mapped_file import MappedFile
from .arguments import OperandTable
from .probes import Probe, ProbeSet
from .table import Slot

MAX_PROBES = 256
MAX_RETURN_ADDRESSES = 16
_MAX_DISTANCE = 0xFF
_MAX_FRAME = 0xFFFFFF


@dataclass(frozen=True, slots=True)
class Placed:
    file: MappedFile
    placement: Placement


def site_probe(
    program: str, file: MappedFile, site: Site, trigger: int = 0, **site_is: int
) -> Probe:
    flags = SiteFlag(site_is.pop("flags", 0) | (SiteFlag.EMULATED if site.emulated else 0))
    constant = site_constant(trigger, flags, **site_is)
    return Probe(program, constant, file, site.offset, site.semaphore)


class Attachment:
    def __init__(
        self, programs: Programs, operands: OperandTable, slot: Slot, pid: int, probes: ProbeSet
    ) -> None:
        self.slot = slot
        self.key = layout.AttachmentKey(pid, slot.index)
        self.starts: list[Placed] = []
        self.ends: list[Placed] = []  # of --until
        self.return_addresses: list[tuple[MappedFile, Site]] = []
        self.overdue = False
        self.paused = False
        self.held = False  # the process may copy its code, or has
        self.has_false_matches = False
        self.since = 0  # when the probes went live; 0 while they are not
        self._programs = programs
        self._operands = operands
        self._probes = probes

    @property
    def framed(self) -> bool:
        """Whether a call ends with its function's frame."""
        return self.slot.trigger.slower_than is not None and not self.slot.trigger.until

    @property
    def on_coroutines(self) -> bool:
        timed = self.slot.trigger.slower_than is not None
        return timed and any(start.placement.convention.on_coroutines for start in self.starts)

    @property
    def may_end_unseen(self) -> bool:
        tail_calls = any(start.placement.tail_calls for start in self.starts)
        return self.overdue or (self.framed and tail_calls and not self.on_coroutines)

    def note_false_match(self) -> None:
        """Another function was called from the same place, and taken for ours."""
        self.has_false_matches = True

    def probes_return_address(self, file: MappedFile, offset: int) -> bool:
        planned = [(s.file, site) for s in self.starts for site in s.placement.return_addresses]
        known = (*planned, *self.return_addresses)
        return any(each is file and site.offset == offset for each, site in known)

    async def apply(self) -> None:
        """Makes the kernel match. Raises TailsnapError, with no probe left, when it cannot."""
        if self.paused or self.held or not self.starts:
            self.clear()
            return
        if self.overdue and self.since:
            self._activate()  # before the probes at the returns go
        try:
            probes = list(self._wanted())
            if len(probes) > MAX_PROBES:
                raise InputError(
                    f"{self.slot.trigger.spec.text} needs {len(probes)} probes",
                    f"The limit is {MAX_PROBES}. Trigger on its caller.",
                    reason="too_many",
                )
            await self._probes.become(probes)
        except BaseException:
            self.clear()
            raise
        if self.paused:  # meanwhile
            self.clear()
        else:
            self._activate()

    def _activate(self) -> None:
        if not self.since:
            self.since = time.monotonic_ns() & ~1
            self._programs.probe_hits[self.key] = layout.Hits()
        self._programs.attachments[self.key] = layout.Attachment(self.since, self.overdue)

    def pause(self) -> None:
        self.paused = True
        self._deactivate()

    def _deactivate(self) -> None:
        """At once, although the probes take a while to close."""
        if self.since:
            self.since = 0
            self._programs.attachments.discard(self.key)
            self._programs.probe_hits.discard(self.key)

    def clear(self) -> None:
        self._deactivate()
        self._probes.clear()

    def _wanted(self) -> Iterator[Probe]:
        """Ways out come first: of two probes at one address, the kernel runs the newer first."""
        index = self.slot.index
        flags = SiteFlag(0)
        if self.on_coroutines:
            flags |= SiteFlag.GO
        if self.framed:
            flags |= SiteFlag.FRAMED
        for end in self.ends:
            yield site_probe("on_exit", end.file, end.placement.cheap_entry, index, flags=flags)
        if self.framed and not self.overdue:
            for file, site in self.return_addresses:
                yield site_probe("on_return", file, site, index, flags=flags)
            for start in self.starts:
                for program, sites in (
                    ("on_return", start.placement.return_addresses),
                    ("on_tail_call", start.placement.tail_calls),
                    ("on_exit", start.placement.returns),
                ):
                    for site in sites:
                        yield site_probe(program, start.file, site, index, flags=flags)
        for start in self.starts:
            yield self._entry(start, flags)

    def _entry(self, start: Placed, flags: SiteFlag) -> Probe:
        trigger, placement = self.slot.trigger, start.placement
        if self.framed and not placement.is_function:
            raise InputError(
                f"{trigger.spec.text} is a point inside a function, with no return to time",
                "Name the probe that ends the call with --until.",
                reason="no_return",
            )
        site = placement.cheap_entry
        distance = site.offset - placement.entry.offset
        if trigger.arguments or not 0 <= distance <= _MAX_DISTANCE or site.frame > _MAX_FRAME:
            site, distance = placement.entry, 0
        if trigger.slower_than is None:
            flags |= SiteFlag.SNAPSHOT
        if placement.loops_to_entry:
            flags |= SiteFlag.LOOPS
        return site_probe(
            "on_entry",
            start.file,
            site,
            self.slot.index,
            flags=flags,
            distance=distance,
            frame=site.frame,
            operands=self._operands.index(trigger.arguments, placement),
        )
