"""Opening and closing uprobes, away from the event loop.

The kernel takes tens of milliseconds to close one. For a perf event it holds a lock meanwhile that
every open needs too, so one thread does both, and opens go first. Links close side by side.
"""

import asyncio
import errno
import itertools
import os
import queue
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from ...bpf.errors import BpfError
from ...bpf.loading import ProgramType
from ...bpf.programs import Programs
from ...bpf.uprobes import attach_uprobe, has_links
from ..arch.abi import LONGEST_INSTRUCTION, is_direct_call
from ..errors import TailsnapError
from ..targets.mapped_file import MappedFile
from .leases import Leases, changed

T = TypeVar("T")

# Past this many closes, opens wait for them. It bounds how long the agent takes to exit.
MAX_BACKLOG = 150
_CLOSERS = 32
_URGENT, _OPEN, _CLOSE_LIVE, _CLOSE_DEAD, _STOP = range(5)


@dataclass(frozen=True, slots=True)
class Probe:
    program: str
    constant: int
    file: MappedFile
    offset: int
    semaphore: int = 0


class ProbeThread:
    def __init__(self, programs: Programs) -> None:
        self.programs = programs
        self.leases = Leases()
        self._queue: queue.PriorityQueue[tuple[int, int, Callable[[], Any], Future[Any]]]
        self._queue = queue.PriorityQueue()
        self._order = itertools.count()
        self._closers = ThreadPoolExecutor(_CLOSERS, "closer") if has_links() else None
        self._thread = threading.Thread(target=self._serve, name="probes", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        return self._queue.qsize()

    def _serve(self) -> None:
        while (job := self._queue.get())[0] != _STOP:
            _, _, function, future = job
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

    def _submit(self, priority: int, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._queue.put((priority, next(self._order), function, future))
        return future

    async def run(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._submit(_OPEN, function))

    def run_soon(self, function: Callable[[], None]) -> None:
        """In turn with what `run` is given."""
        self._submit(_OPEN, function)

    def close(self, fd: int, *, live: bool) -> Future[None]:
        """A probe in a live process still costs it time, so it goes before those of dead ones."""
        if self._closers:
            return self._closers.submit(os.close, fd)
        priority = _CLOSE_LIVE if live else _CLOSE_DEAD
        priority = _URGENT if self.backlog > MAX_BACKLOG else priority
        return self._submit(priority, lambda: os.close(fd))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._submit(_STOP, lambda: None)
        self._thread.join()
        if self._closers:
            self._closers.shutdown()
        self.leases.__exit__()


class Host(Protocol):
    """The process that probes go into."""

    pid: int
    leaders: int  # how many threads have been its main one

    def is_running(self) -> bool: ...

    def path_of(self, file: MappedFile) -> str: ...

    async def check_code(self, file: MappedFile, offsets: Collection[int]) -> None: ...


class ProbeSet:
    """The probes that serve one purpose in one process. Those in an outdated file close at once."""

    def __init__(self, thread: ProbeThread, host: Host) -> None:
        self._thread = thread
        self._host = host
        self._is_alive = host.is_running
        self._leaders = host.leaders
        self._open: dict[Probe, int] = {}
        self._leased: Counter[MappedFile] = Counter()  # by each probe, until it is closed

    def __bool__(self) -> bool:
        return bool(self._open)

    async def become(self, wanted: Iterable[Probe]) -> None:
        """Opens what is missing, in order, and closes the rest. Calls must not overlap."""
        probes = dict.fromkeys(wanted)
        if self._leaders != self._host.leaders:
            # The kernel ties a probe to the main thread, and puts none in its successor's code.
            # The old ones would still fire beside new ones, so they go first.
            self._leaders = self._host.leaders
            await asyncio.gather(*self._close(list(self._open)))
        if missing := [probe for probe in probes if probe not in self._open]:
            await self._add(missing)
        self._close([probe for probe in self._open if probe not in probes])

    async def prepare(self, probes: list[Probe]) -> None:
        """Has the verifier see their programs, which takes far longer than to open them."""

        def load_all() -> None:
            for probe in probes:
                with suppress(BpfError):  # opening it will tell
                    self._thread.programs.load(probe.program, ProgramType.UPROBE, probe.constant)

        await self._thread.run(load_all)

    async def _add(self, probes: list[Probe]) -> None:
        held, opened = [], dict[Probe, int]()
        try:
            for file in dict.fromkeys(probe.file for probe in probes):
                if not self._leased[file]:
                    await self._thread.leases.take(file, self._host.path_of(file), self._evict)
                self._leased[file] += 1
                held.append(file)
                await self._host.check_code(file, {p.offset for p in probes if p.file is file})
            await self._thread.run(lambda: self._open_all(probes, opened))
        finally:
            self._open |= opened
            self._leased.update(probe.file for probe in opened)
            for file in held:
                self._let_go(file)
            self._evict()
        if outdated := next((file for file in held if file.outdated), None):
            raise changed(self._host.path_of(outdated))

    def _open_all(self, probes: list[Probe], opened: dict[Probe, int]) -> None:
        for probe in probes:
            try:
                program = self._thread.programs.load(
                    probe.program, ProgramType.UPROBE, probe.constant
                )
                # Its PID may be another process's by now.
                if not self._is_alive() or probe.file.outdated:
                    return
                self._spare_lbr(probe)
                opened[probe] = attach_uprobe(
                    program, probe.file.fd, probe.offset, self._host.pid, probe.semaphore
                )
            except BpfError as error:
                raise TailsnapError(str(error), reason="program_refused") from error
            except OSError as error:
                if self._is_alive():
                    raise _refused(probe, error) from error

    def _spare_lbr(self, probe: Probe) -> None:
        """The kernel emulates a probed call, so the LBR misses it and still pops at its return."""
        processes, pid = self._thread.programs.lbr_processes, self._host.pid
        if pid in processes:
            code = os.pread(probe.file.fd, LONGEST_INSTRUCTION, probe.offset)
            if is_direct_call(code):
                processes.discard(pid)

    def _evict(self) -> None:
        self._close([probe for probe in self._open if probe.file.outdated])

    def _close(self, probes: list[Probe]) -> list[asyncio.Future[None]]:
        live = bool(probes) and self._is_alive()
        closings = []
        for probe in reversed(probes):
            closing = self._thread.close(self._open.pop(probe), live=live)
            closings.append(asyncio.wrap_future(closing))
            closings[-1].add_done_callback(partial(self._let_go, probe.file))
        return closings

    def _let_go(self, file: MappedFile, *_: object) -> None:
        self._leased[file] -= 1
        if not self._leased[file]:
            del self._leased[file]
            self._thread.leases.give_back(file, self._evict)

    def keep_only(self, files: Collection[MappedFile]) -> None:
        self._close([probe for probe in self._open if probe.file not in files])

    def clear(self) -> None:
        self._close(list(self._open))


def _refused(probe: Probe, error: OSError) -> TailsnapError:
    if error.errno == errno.EMFILE:
        return TailsnapError("out of file descriptors", "Raise ulimit -n.", reason="no_descriptors")
    return TailsnapError(
        f"the kernel refused a uprobe at file offset {probe.offset:#x}",
        "Another tracer may hold it with a different semaphore, or the file system has no uprobes.",
        reason="probe_refused",
    )
