"""One trigger in one process: where it was found, and the probes that follow from that."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ...bpf.layout import SiteFlag
from ..config.settings import Trigger
from ..errors import InputError, TailsnapError
from ..model.plan import Site
from ..targets.mapped_file import MappedFile
from .kinds.interface import Hooks
from .probes import ProbeSet
from .search import Placed
from .services import Services
from .sites import ProbeOptions
from .table import Definition

MAX_PROBES = 256


class Attachment:
    def __init__(
        self, services: Services, definition: Definition, pid: int, probes: ProbeSet
    ) -> None:
        self.definition = definition
        self.pid = pid
        self.return_addresses: list[tuple[MappedFile, Site]] = []
        self.overdue = False
        self.paused = False
        self.is_withdrawn = False
        self.held = False  # the process may copy its code, or has
        self.has_false_matches = False
        self._has_other_callers = False
        self.since = 0  # when the probes went live; 0 while they are not
        self._hooks: Hooks | None = None
        self._services = services
        self._kernel = services.programs.attachments
        self._probes = probes

    @property
    def trigger(self) -> Trigger:
        return self._hooks.trigger if self._hooks else self.definition.trigger

    @property
    def is_resolved(self) -> bool:
        return self._hooks is not None and not self._hooks.is_empty

    @property
    def starts(self) -> tuple[Placed, ...]:
        return self._hooks.starts if self._hooks else ()

    @property
    def files(self) -> list[MappedFile]:
        learnt = [file for file, _ in self.return_addresses]
        return [*self._hooks.files, *learnt] if self._hooks else learnt

    @property
    def ends_at_return(self) -> bool:
        return self._hooks is not None and self._hooks.ends_at_return

    @property
    def on_coroutines(self) -> bool:
        timed = self.definition.kind.is_timed
        return timed and any(start.placement.convention.on_coroutines for start in self.starts)

    @property
    def may_end_unseen(self) -> bool:
        in_callers = any(s.placement.tail_calls or s.placement.after_calls for s in self.starts)
        return self.overdue or (self.ends_at_return and in_callers and not self.on_coroutines)

    def blind_spot(self) -> str:
        if not self._hooks or not self.since:
            return ""
        return self._hooks.blind_spot(self._services.programs, self.pid, self.since)

    def use(self, hooks: Hooks) -> None:
        """Like the other changes, it reaches the probes with `apply`."""
        self._hooks = hooks

    def keep_within(self, stays: Callable[[MappedFile], bool]) -> None:
        self._hooks = self._hooks.within(stays) if self._hooks else None
        self.return_addresses = [each for each in self.return_addresses if stays(each[0])]

    def hold(self, held: bool) -> None:
        self.held = held

    def set_overdue(self, overdue: bool) -> None:
        self.overdue = overdue
        self.definition.overdue |= overdue
        self._services.table.write(self.definition)

    def note_false_match(self) -> None:
        """Another function was called from the same place, and taken for ours."""
        self.has_false_matches = True

    def probes_return_address(self, file: MappedFile, offset: int) -> bool:
        planned = [(s.file, site) for s in self.starts for site in s.placement.return_addresses]
        known = (*planned, *self.return_addresses)
        return any(each is file and site.offset == offset for each, site in known)

    async def add_return_address(self, file: MappedFile, site: Site) -> None:
        """Raises TailsnapError, with the other probes put back, when it cannot be probed."""
        self.return_addresses.append((file, site))
        try:
            await self.apply()
        except TailsnapError:
            self.return_addresses.pop()
            with suppress(TailsnapError):
                await self.apply()
            raise

    async def allow_other_callers(self) -> None:
        """From now on its calls are seen to end in the function, not after each known call."""
        self._has_other_callers = True
        await self.apply()

    async def apply(self) -> None:
        """Makes the kernel match. Raises TailsnapError, with no probe left, when it cannot."""
        if self.paused or self.held or not self._hooks or self._hooks.is_empty:
            self.clear()
            return
        if self.overdue and self.since:
            self._activate()  # before the probes at the returns go
        try:
            probes = list(self._hooks.probes(self._options()))
            tracepoints = [each.of(self.definition.index) for each in self._hooks.tracepoints]
            if len(probes) > MAX_PROBES:
                raise InputError(
                    f"{self.trigger.spec.text} needs {len(probes)} probes",
                    f"The limit is {MAX_PROBES}. Trigger on its caller.",
                    reason="too_many",
                )
            if self._hooks.at_sockets:
                await self._services.servers.prepare(self.pid, self.definition.index)
            if any(start.placement.after_calls for start in self.starts):
                # So that a call from elsewhere gets them while it is still going on.
                spare = self._hooks.probes(replace(self._options(), has_other_callers=True))
                await self._probes.prepare(list(spare))
            await self._probes.become(probes)
            await self._services.tracepoints.hold(self, tracepoints)
        except BaseException:
            self.clear()
            raise
        if self.paused:  # meanwhile
            self.clear()
        else:
            self._activate()

    def _options(self) -> ProbeOptions:
        flags = SiteFlag.COROUTINE if self.on_coroutines else SiteFlag(0)
        return ProbeOptions(
            *(self.definition.index, self._services.operands, flags, self.overdue),
            *(self.return_addresses, self._has_other_callers),
        )

    def _activate(self) -> None:
        if not self.since:
            self.since = time.monotonic_ns() & ~1
        self._kernel.activate(self.pid, self.definition.index, self.since, overdue=self.overdue)
        if self._hooks and self._hooks.at_sockets:
            self._services.servers.add(self.pid, self.definition.index, self.trigger.name)
        else:
            self._services.servers.remove(self.pid, self.definition.index)

    def pause(self) -> None:
        self.paused = True
        self._deactivate()

    def resume(self) -> None:
        self.paused = False

    def withdraw(self) -> None:
        self.is_withdrawn = True
        self.pause()

    def _deactivate(self) -> None:
        """At once, although the probes take a while to close."""
        if self.since:
            self.since = 0
            self._services.servers.remove(self.pid, self.definition.index)
            self._kernel.deactivate(self.pid, self.definition.index)

    def clear(self) -> None:
        self._deactivate()
        self._probes.clear()
        self._services.tracepoints.release(self)
