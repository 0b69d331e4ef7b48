"""Asks the worker where probes go, and remembers the answers by file."""

import logging
from collections import OrderedDict
from typing import Self, TypeVar, cast

from ...exporters.text import printable
from ..binaries import file_threads
from ..binaries.file_threads import MountHangingError
from ..config.trigger_spec import TriggerSpec
from ..errors import TailsnapError
from ..model.entry_point import KnownServer
from ..model.interpreter import Interpreter
from ..model.plan import Plan, RuntimeSites, Site
from ..sandbox.worker import Worker
from ..targets.mapped_file import MappedFile
from ..targets.regions import ProcessFiles
from .leases import changed

log = logging.getLogger(__name__)
T = TypeVar("T")

_REMEMBERED = 4096
_SECONDS = 30


class Planner:
    def __init__(self) -> None:
        self._worker = Worker("planning", idle_seconds=2)
        self._answers: OrderedDict[tuple[object, ...], object] = OrderedDict()
        self._warned: set[str] = set()

    def warm_up(self) -> None:
        self._worker.warm_up()

    async def plan(self, files: ProcessFiles, file: MappedFile, spec: TriggerSpec) -> Plan:
        plan = await self._ask("plan_probes", Plan, files, file, spec)
        self._warn(plan.warnings)
        return plan

    async def known_server(self, files: ProcessFiles, file: MappedFile) -> KnownServer:
        server = await self._ask("known_server", KnownServer, files, file)
        self._warn(server.warnings)
        return server

    def _warn(self, warnings: tuple[str, ...]) -> None:
        for warning in set(warnings) - self._warned:
            log.warning("%s", printable(warning))
        if len(self._warned) < _REMEMBERED:
            self._warned.update(warnings)

    async def runtime(self, files: ProcessFiles, file: MappedFile) -> RuntimeSites:
        return await self._ask("runtime_sites", RuntimeSites, files, file)

    async def recognise(self, files: ProcessFiles, file: MappedFile) -> Interpreter | None:
        found = await self._ask("recognise", tuple[Interpreter, ...], files, file)
        return found[0] if found else None

    def is_news(self, warning: str) -> bool:
        """True once for each, however many processes it applies to."""
        known = warning in self._warned
        if len(self._warned) < _REMEMBERED:
            self._warned.add(warning)
        return not known

    async def return_sites(
        self, files: ProcessFiles, file: MappedFile, offset: int
    ) -> tuple[Site, ...]:
        return await self._ask("return_sites", tuple[Site, ...], files, file, offset)

    async def interpreter(self, files: ProcessFiles, file: MappedFile) -> str:
        return await self._ask("interpreter", str, files, file)

    async def _ask(
        self, job: str, returns: type[T], files: ProcessFiles, file: MappedFile, *arguments: object
    ) -> T:
        if (path := files.paths.get(file)) is None or file.outdated:
            raise changed(path or "a file")
        key = (job, file.key, path, *arguments)

        def ask() -> object:
            if key in self._answers:  # asked for by another process while this one waited
                return self._answers[key]
            try:
                call = self._worker.call
                return call(job, returns, files, path, *arguments, fd=file.fd, seconds=_SECONDS)
            except TailsnapError as error:
                return error

        if key not in self._answers and file_threads.is_hanging(file.queue):
            raise MountHangingError(path)
        answer = self._answers[key] if key in self._answers else await self._worker.in_thread(ask)
        # A death may not be this file's doing. A hang is, and must not be sat through twice.
        if not (isinstance(answer, TailsnapError) and answer.reason == "worker_died"):
            self._answers[key] = answer
            self._answers.move_to_end(key)
            if len(self._answers) > _REMEMBERED:
                self._answers.popitem(last=False)
        if isinstance(answer, TailsnapError):
            raise type(answer)(answer.cause, answer.next_step, reason=answer.reason)
        return cast(T, answer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.__exit__()
