"""One watched process: keeps its probes in step with its triggers and its files."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ...exporters.model import Attributes
from ...exporters.text import printable
from ..config.settings import ExitProbe
from ..errors import TailsnapError
from ..targets.mapped_file import MappedFile
from .attachment import Attachment
from .entry_names import EntryNames
from .failures import AttachFailures
from .image import Image
from .interpreter import InterpreterFrames
from .overdue import return_program, why_not_overdue
from .probes import ProbeSet
from .return_addresses import ReturnAddresses
from .runtime import RuntimeProbes
from .search import Search
from .services import Services
from .start_up import StartUp
from .table import Definition
from .thread_context import ThreadContextSource

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class WatchRequest:
    pid: int
    triggers: Collection[str]
    resource: Callable[[], Attributes]
    lasting: bool = False  # it goes on across an exec, and without triggers
    measuring: bool = False  # the overhead budget leaves it alone

    @property
    def is_empty(self) -> bool:
        return not self.triggers and not self.lasting

    @property
    def whole(self) -> bool:
        """The whole process is recorded, and gives one snapshot when the watch ends."""
        return self.lasting and not self.triggers


class Watch:
    """`began` is when the process was seen to start its program."""

    def __init__(
        self, services: Services, image: Image, request: WatchRequest, began: float | None
    ) -> None:
        self.pid = image.pid
        self.image = image
        self.request = request
        self.has_coroutines = False
        self.execed = False  # and the watch does not go on
        self.ended = False
        self.failures = AttachFailures(image, services.metrics)
        self.runtime = RuntimeProbes(services, image)
        self.start_up = StartUp(
            services.planner, image, lambda: self.reconcile(quietly=True), began
        )
        self._services = services
        self._interpreter = InterpreterFrames(services, image)
        self._search = Search(image, services.planner)
        self._names = EntryNames(image.files)
        self._return_addresses = ReturnAddresses(services, image)
        self._thread_context = ThreadContextSource(services, image)
        self._attachments: dict[Definition, Attachment] = {}
        self._dropped: list[Attachment] = []
        self._lock = asyncio.Lock()
        services.programs.attachments.add_process(self.pid, awaits_exec=image.awaits_exec)

    @property
    def attachments(self) -> Mapping[Definition, Attachment]:
        return self._attachments

    @property
    def resource(self) -> Callable[[], Attributes]:
        return self.request.resource

    @property
    def needs_history(self) -> bool:
        return self.request.whole or any(
            not definition.kind.is_timed for definition in self._attachments
        )

    @property
    def follows_coroutines(self) -> bool:
        return any(each.on_coroutines and not each.paused for each in self._attachments.values())

    def renew(self, request: WatchRequest) -> None:
        defined = self._services.table.by_name
        self.request = request
        self.choose([defined[name] for name in request.triggers if name in defined])

    def choose(self, definitions: Collection[Definition]) -> None:
        """Triggers that are left out stop at once. The others start with `reconcile`."""
        for definition in [
            definition for definition in self._attachments if definition not in definitions
        ]:
            self._dropped.append(self._attachments.pop(definition))
            self._dropped[-1].withdraw()
            self.failures.clear(definition.trigger.name)
        for definition in definitions:
            if definition not in self._attachments:
                probes = ProbeSet(self._services.thread, self.image)
                self._attachments[definition] = Attachment(
                    self._services, definition, self.pid, probes
                )

    def note_exec(self) -> None:
        self.execed = not self.request.lasting
        self._interpreter.clear()
        self.image.note_exec()

    async def reconcile(self, *, quietly: bool = False) -> None:
        """`quietly` is for a process that was not asked for, and may well lack the function."""
        async with self._lock:
            if not self.ended:
                await self.image.refresh()
                await self._interpreter.place()
            for attachment in list(self._attachments.values()):
                if self.ended or not self.image.is_running():
                    break
                name, was_awaited = attachment.trigger.name, attachment.held
                try:
                    await self._place(attachment)
                    self.failures.clear(name)
                except TailsnapError as error:
                    if not attachment.is_withdrawn:
                        self.failures.note(name, error, quietly=quietly and not was_awaited)
                    await self._leave_gone_files(attachment)
            if not self.ended:
                await self.runtime.place(self._attachments.values(), list(self.image.loaded))
                if any(each.is_resolved for each in self._attachments.values()):
                    await self._thread_context.place()
                self.image.release_unused(self._probed())
            self._clear_dropped()

    def is_behind(self) -> bool:
        """Whether `reconcile` has something to do that no event will ask for."""
        if self.ended or self._lock.locked():
            return False
        waits = self.runtime.waits or self.failures.may_pass
        return waits or self.image.has_news_of(self._probed())

    def _probed(self) -> set[MappedFile]:
        return self.runtime.files.union(*(each.files for each in self._attachments.values()))

    def _forget_gone_files(self, attachment: Attachment) -> None:
        attachment.keep_within(self.image.holds)
        self._return_addresses.forget_unmapped()

    async def _leave_gone_files(self, attachment: Attachment) -> None:
        """After a failure to place it anew."""
        self._forget_gone_files(attachment)
        if attachment.since:
            with suppress(TailsnapError):
                await attachment.apply()

    async def _place(self, attachment: Attachment) -> None:
        is_new = not attachment.is_resolved
        await self.start_up.refuse_moved(attachment)
        hooks = await attachment.definition.kind.resolve(self._search)
        self._forget_gone_files(attachment)
        attachment.use(hooks)
        self._names.remember(attachment)
        attachment.hold(await self.start_up.holds_probes(hooks.files))
        if is_new and attachment.trigger.exit_probe is ExitProbe.OVERDUE:
            _begin_overdue(attachment)
        if attachment.may_end_unseen:
            return_program(self._services.programs, attachment.definition.index)
        if attachment.on_coroutines and not attachment.since:
            self.has_coroutines = True
            files = [start.file for start in hooks.starts]
            await self.runtime.place(self._attachments.values(), files)
        await attachment.apply()
        if attachment.definition.kind.is_automatic:
            _announce(attachment.definition, hooks.describe(self.image.path_of))

    async def probe_return_address(self, definition: Definition, address: int) -> None:
        async with self._lock:
            if attachment := self._attachments.get(definition):
                await self._return_addresses.probe(attachment, address)

    def function_at(self, attachment: Attachment, address: int, when: int) -> str:
        return self._names.at(attachment, address, when)

    def stop(self) -> None:
        self.ended = True
        self.start_up.stop()
        self._thread_context.stop()
        self.choose(())
        self._services.programs.attachments.remove_process(self.pid)

    async def close(self) -> None:
        """After `stop`. Waits for whatever is still being attached."""
        async with self._lock:
            self._clear_dropped()
            self.runtime.clear()
            self._interpreter.clear()
            self.image.__exit__()

    def _clear_dropped(self) -> None:
        while self._dropped:
            self._dropped.pop().clear()


def _announce(definition: Definition, choice: str) -> None:
    if choice not in definition.choices:
        definition.choices.add(choice)
        log.info("%s: timing %s", definition.trigger.name, printable(choice))


def _begin_overdue(attachment: Attachment) -> None:
    if not (reason := why_not_overdue(attachment)):
        attachment.set_overdue(True)
    elif reason not in attachment.definition.objections:
        attachment.definition.objections.add(reason)
        log.warning("%s: probing every return, because %s", attachment.trigger.name, reason)
