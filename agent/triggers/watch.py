"""One watched process: keeps its probes in step with its triggers and its files."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Collection
from contextlib import suppress
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass

from ...bpf import layout
from ...bpf.programs import Programs
from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ...exporters.model import Attributes
from ..binaries.file_threads import HANGING
from ..config.settings import ExitProbe
from ..errors import TailsnapError
from ..model.plan import RuntimeSites
from ..model.snapshot import Region
from ..targets.mapped_file import MappedFile
from .arguments import OperandTable
from .attachment import MAX_RETURN_ADDRESSES, Attachment
from .image import Image
from .leases import BEING_WRITTEN, CHANGED
from .overdue import return_program, why_not_overdue
from .planner import Planner
from .probes import ProbeSet, ProbeThread
from .runtime import runtime_probes
from .start_up import StartUp
from .table import Slot, TriggerTable

log = logging.getLogger(__name__)

_REMEMBERED = 4096
_PASSING = (BEING_WRITTEN, CHANGED, HANGING)
_ALWAYS_TOLD = (BEING_WRITTEN, HANGING, "code_differs")  # none comes of lacking the function


@dataclass(frozen=True, slots=True)
class Probing:
    """What every watch works with."""

    programs: Programs
    thread: ProbeThread
    planner: Planner
    operands: OperandTable
    table: TriggerTable
    metrics: Metrics


class Watch:
    def __init__(self, probing: Probing, image: Image, resource: Callable[[], Attributes]) -> None:
        self.pid = image.pid
        self.image = image
        self.resource = resource
        self.attachments: dict[Slot, Attachment] = {}
        self.failures: dict[str, TailsnapError] = {}
        self.runtime_key = layout.AttachmentKey(self.pid, layout.RUNTIME)
        self.lasting = False  # it goes on across an exec
        self.whole = False  # it has no trigger, and gives one snapshot when it ends
        self.measuring = False
        self.has_goroutines = False
        self.execed = False
        self.ended = False
        self.start_up = StartUp(probing.planner, image, lambda: self.reconcile(quietly=True))
        self._probing = probing
        self._runtime = self._probe_set()
        self._dropped: list[Attachment] = []
        self._runtime_files: set[MappedFile] = set()
        self._runtime_waits = False  # for a writer or a mount
        self._names: OrderedDict[tuple[Slot, MappedFile, int], str] = OrderedDict()  # by entry
        self._return_keys: list[tuple[layout.ReturnKey, Region]] = []  # told to the kernel
        self._lock = asyncio.Lock()
        probing.programs.probe_hits[self.runtime_key] = layout.Hits()
        if image.awaits_exec:
            probing.programs.held_child[c_uint32(0)] = c_uint32(self.pid)

    def _probe_set(self) -> ProbeSet:
        return ProbeSet(self._probing.thread, self.image)

    def choose(self, slots: Collection[Slot]) -> None:
        """Triggers that are left out stop at once. The others start with `reconcile`."""
        for slot in [slot for slot in self.attachments if slot not in slots]:
            self._dropped.append(self.attachments.pop(slot))
            self._dropped[-1].pause()
            self.failures.pop(slot.trigger.name, None)
        for slot in slots:
            if slot not in self.attachments:
                programs, operands = self._probing.programs, self._probing.operands
                attachment = Attachment(programs, operands, slot, self.pid, self._probe_set())
                self.attachments[slot] = attachment

    async def reconcile(self, *, quietly: bool = False) -> None:
        """`quietly` is for a process that was not asked for, and may well lack the function."""
        async with self._lock:
            if not self.ended:
                await self.image.refresh()
            for slot, attachment in list(self.attachments.items()):
                if self.ended or not self.image.is_running():
                    break
                was_awaited = attachment.held
                try:
                    await self._place(attachment)
                    self.failures.pop(slot.trigger.name, None)
                except TailsnapError as error:
                    self._failed(slot, error, quietly and not was_awaited)
                    await self._leave_gone_files(attachment)
            if not self.ended:
                await self._place_runtime(list(self.image.loaded))
                self.image.release_unused(self._probed())
            while self._dropped:
                self._dropped.pop().clear()

    def is_behind(self) -> bool:
        """Whether `reconcile` has something to do that no event will ask for."""
        if self.ended or self._lock.locked():
            return False
        waits = self._runtime_waits or any(e.reason in _PASSING for e in self.failures.values())
        return waits or self.image.has_news_of(self._probed())

    def _probed(self) -> set[MappedFile]:
        files = set(self._runtime_files)
        for attachment in self.attachments.values():
            files.update(placed.file for placed in (*attachment.starts, *attachment.ends))
            files.update(file for file, _ in attachment.return_addresses)
        return files

    def _forget_gone_files(self, attachment: Attachment) -> None:
        holds, files = self.image.holds, self.image.files
        attachment.starts = [placed for placed in attachment.starts if holds(placed.file)]
        attachment.ends = [placed for placed in attachment.ends if holds(placed.file)]
        learnt = attachment.return_addresses
        attachment.return_addresses = [(file, site) for file, site in learnt if holds(file)]
        told, self._return_keys = self._return_keys, []
        for key, region in told:
            if (
                files.region_at(key.address) == region
                and files.file_of(region) in self.image.loaded
            ):
                self._return_keys.append((key, region))
            else:
                self._probing.programs.return_probes.discard(key)

    async def _leave_gone_files(self, attachment: Attachment) -> None:
        """After a failure to place it anew."""
        self._forget_gone_files(attachment)
        if attachment.slot.trigger.until and not attachment.ends:
            attachment.starts = []
        if attachment.since:
            with suppress(TailsnapError):
                await attachment.apply()

    async def _place(self, attachment: Attachment) -> None:
        trigger, planner = attachment.slot.trigger, self._probing.planner
        is_new = not attachment.starts
        await self.start_up.refuse_moved(attachment)
        starts = await self.image.find(planner, trigger.spec)
        ends = [end for spec in trigger.until for end in await self.image.find(planner, spec)]
        self._forget_gone_files(attachment)
        attachment.starts, attachment.ends = starts, ends
        for start in starts:
            entry = (attachment.slot, start.file, start.placement.entry.offset)
            self._names[entry] = start.placement.name
            self._names.move_to_end(entry)
        while len(self._names) > _REMEMBERED:
            self._names.popitem(last=False)
        attachment.held = await self.start_up.holds_probes(each.file for each in (*starts, *ends))
        if is_new and trigger.exit_probe is ExitProbe.OVERDUE:
            if not (reason := why_not_overdue(attachment)):
                self.set_overdue(attachment, True)
            elif reason not in attachment.slot.objections:
                attachment.slot.objections.add(reason)
                log.warning("%s: probing every return, because %s", trigger.name, reason)
        if attachment.may_end_unseen:
            return_program(self._probing.programs, attachment.slot.index)
        if attachment.on_coroutines and not attachment.since:
            self.has_goroutines = True
            await self._place_runtime([start.file for start in starts])
        await attachment.apply()

    def set_overdue(self, attachment: Attachment, overdue: bool) -> None:
        attachment.overdue = overdue
        attachment.slot.overdue |= overdue
        self._probing.table.write(attachment.slot)

    async def _place_runtime(self, files: list[MappedFile]) -> None:
        timed = [
            attachment
            for slot, attachment in self.attachments.items()
            if attachment.starts and slot.trigger.slower_than is not None
            if not attachment.paused and not attachment.held
        ]
        sites: dict[MappedFile, RuntimeSites] = {}
        for file in files if timed else ():
            with suppress(TailsnapError):  # a broken library must not stop the tracing of the rest
                sites[file] = await self._probing.planner.runtime(self.image.files, file)
        probes = list(runtime_probes(sites, timed))
        self._runtime_files = {probe.file for probe in probes}
        waited, self._runtime_waits = self._runtime_waits, False
        try:
            await self._runtime.become(probes)
        except TailsnapError as error:
            self._runtime_waits = error.reason in _PASSING
            self._runtime.keep_only(self._runtime_files)
            if not waited:
                log.warning("process %d: unwinding may go unseen: %s", self.pid, error.cause)

    def _failed(self, slot: Slot, error: TailsnapError, quietly: bool) -> None:
        name = slot.trigger.name
        known = self.failures.get(name)
        if slot not in self.attachments or (known and known.reason == error.reason):
            return
        self.failures[name] = error
        is_news = known or not quietly or error.reason in _ALWAYS_TOLD
        if is_news and self.image.is_running():
            self._probing.metrics.add(catalogue.ATTACH_ERRORS, trigger=name, reason=error.reason)
            fields = {"trigger": name, "pid": self.pid, "attach_error": error.reason}
            log.warning("%s is not attached to %d: %s", name, self.pid, error, extra=fields)

    async def probe_return_address(self, slot: Slot, key: layout.ReturnKey) -> None:
        """So that the next tail call which returns there is timed, however short it is."""
        async with self._lock:
            files, attachment = self.image.files, self.attachments.get(slot)
            region = files.region_at(key.address)
            if not attachment or not region or not (file := files.file_of(region)):
                return
            offset = key.address - region.start + region.offset
            if not attachment.probes_return_address(file, offset):
                if len(attachment.return_addresses) >= MAX_RETURN_ADDRESSES:
                    return
                try:
                    sites = await self._probing.planner.return_sites(files, file, offset)
                except TailsnapError:
                    return
                if not sites or self.ended or slot not in self.attachments:
                    return
                attachment.return_addresses.append((file, sites[0]))
                try:
                    await attachment.apply()
                except TailsnapError:
                    attachment.return_addresses.pop()
                    with suppress(TailsnapError):
                        await attachment.apply()
                    return
            self._probing.programs.return_probes[key] = c_uint64(attachment.since + 1)
            self._return_keys.append((key, region))
            if len(self._return_keys) > _REMEMBERED:
                self._probing.programs.return_probes.discard(self._return_keys.pop(0)[0])

    def function_at(self, attachment: Attachment, address: int, when: int) -> str:
        """The name of the placement whose entry is at `address`."""
        files = self.image.files
        for region in reversed(files.regions):
            if region.start <= address < region.end and region.time <= when:
                file, offset = files.file_of(region), address - region.start + region.offset
                if file and (name := self._names.get((attachment.slot, file, offset))):
                    return name
        starts = attachment.starts
        return starts[0].placement.name if starts else attachment.slot.trigger.spec.name

    @property
    def follows_goroutines(self) -> bool:
        return any(each.on_coroutines and not each.paused for each in self.attachments.values())

    def stop(self) -> None:
        self.ended = True
        self.start_up.stop()
        self.choose(())
        self._probing.programs.probe_hits.discard(self.runtime_key)

    async def close(self) -> None:
        """After `stop`. Waits for whatever is still being attached."""
        async with self._lock:
            while self._dropped:
                self._dropped.pop().clear()
            self._runtime.clear()
            self.image.__exit__()
