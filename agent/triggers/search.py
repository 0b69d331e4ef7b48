"""Looks for a function or a probe point in the files of one process."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...exporters.text import printable
from ..binaries.file_threads import MountHangingError
from ..config.trigger_spec import SpecKind, TriggerSpec
from ..errors import InputError, TailsnapError
from ..model.entry_point import KnownServer
from ..model.plan import Placement, Plan, RuntimeSites
from ..targets.mapped_file import MappedFile
from .image import Image
from .planner import Planner
from .scripts import refuse_script, with_language

NOT_LOADED = "library_not_loaded"
_ELSEWHERE = ("no_symbol", "bad_binary")  # these say least about the function


@dataclass(frozen=True, slots=True)
class Placed:
    file: MappedFile
    placement: Placement


class Search:
    def __init__(self, image: Image, planner: Planner) -> None:
        self.pid = image.pid
        self._image = image
        self._planner = planner

    async def find(self, spec: TriggerSpec) -> tuple[Placed, ...]:
        """In the named library; else in the first file that has it. Raises when there is none."""
        refuse_script(spec)
        try:
            return await self._find(spec)
        except InputError as error:
            is_absent = error.reason in ("no_symbol", NOT_LOADED) and ".so" not in spec.library
            if (
                is_absent
                and spec.kind is SpecKind.FUNCTION
                and (language := await self._language())
            ):
                raise with_language(error, spec, language) from None
            raise

    async def _language(self) -> str:
        """That the process interprets, if any."""
        for file in list(self._image.loaded):
            with suppress(TailsnapError):
                if found := await self._planner.recognise(self._image.files, file):
                    return printable(found.language, 32)
        return ""

    async def _find(self, spec: TriggerSpec) -> tuple[Placed, ...]:
        found: list[Placed] = []
        errors: list[TailsnapError] = []
        for file in await self._candidates(spec):
            try:
                plan = await self._planner.plan(self._image.files, file, spec)
            except TailsnapError as error:
                if error.reason == "ambiguous":
                    raise
                errors.append(error)
                continue
            found += (Placed(file, placement) for placement in self._chosen(file, plan))
            if not spec.library:
                break
        if found:
            return tuple(found)
        for region in self._image.hanging:
            if not spec.library or names_library(os.path.basename(spec.library), region.path):
                raise MountHangingError(region.path)
        if self._image.unreadable and not spec.library:
            cause = f"cannot read {self._image.unreadable}, the executable of process {self.pid}"
            raise TailsnapError(cause, "Give Tailsnap CAP_DAC_READ_SEARCH.", reason="no_access")
        if errors:
            raise next((each for each in errors if each.reason not in _ELSEWHERE), errors[0])
        if spec.library:
            cause = f"process {self.pid} has not loaded {spec.library}"
            raise InputError(cause, "The trigger attaches when it does.", reason=NOT_LOADED)
        cause = f"process {self.pid} runs no ELF file that can be read"
        raise InputError(cause, "Kernel threads cannot be traced.", reason="bad_binary")

    async def known_server(self) -> tuple[MappedFile, KnownServer] | None:
        """The executable, if it has one of the known entry points for requests."""
        for file in list(self._image.loaded)[:1]:
            try:
                server = await self._planner.known_server(self._image.files, file)
            except TailsnapError as error:
                if error.reason not in _ELSEWHERE:
                    raise
            else:
                return (file, server) if server.hooks else None
        return None

    async def program_sites(self) -> RuntimeSites:
        """What the runtimes know of the process's executable."""
        for file in list(self._image.loaded)[:1]:
            return await self._planner.runtime(self._image.files, file)
        return RuntimeSites()

    async def _candidates(self, spec: TriggerSpec) -> Iterable[MappedFile]:
        if not spec.library:
            return list(self._image.loaded)[: 1 if spec.kind is SpecKind.ADDRESS else None]
        paths = self._image.files.paths
        if "/" not in spec.library:
            return [file for file in self._image.loaded if names_library(spec.library, paths[file])]
        # A probe waits in a file until it is mapped, so a path leaves no call unseen.
        directory = "/"
        with suppress(OSError):
            directory = os.readlink(f"/proc/{self.pid}/cwd")
        path = os.path.join(directory, spec.library)
        files = [file for file in self._image.loaded if paths[file] == path]
        named = await self._image.hold_named(spec.library, path)
        return [f for f in dict.fromkeys((*files, named)) if f and not f.outdated]

    def _chosen(self, file: MappedFile, plan: Plan) -> Sequence[Placement]:
        """Of an IFUNC's implementations, the loader's choice; all of them until it has chosen."""
        for address in self._ifunc_targets(file, plan):
            if (region := self._image.files.region_at(address)) and self._image.files.file_of(
                region
            ) is file:
                offset = address - region.start + region.offset
                if chosen := [p for p in plan.placements if 0 <= p.entry.offset - offset < 16]:
                    return chosen[:1]
        return plan.placements

    def _ifunc_targets(self, file: MappedFile, plan: Plan) -> list[int]:
        regions = [
            region
            for region in self._image.files.regions
            if self._image.files.file_of(region) is file
        ]
        if not plan.ifunc_slots or not regions:
            return []
        with suppress(OSError, StopIteration), open(f"/proc/{self.pid}/mem", "rb", 0) as memory:
            lines = map(bytes.split, Path(f"/proc/{self.pid}/maps").read_bytes().splitlines())
            first = next(line for line in lines if line[4] == b"%d" % regions[0].inode)
            base = int(first[0].partition(b"-")[0], 16)
            words = (os.pread(memory.fileno(), 8, base + slot) for slot in plan.ifunc_slots)
            return [int.from_bytes(word, "little") for word in words]
        return []


def names_library(name: str, path: str) -> bool:
    """libc.so.6 goes by "libc.so.6", "libc.so", "libc" and "c"."""
    base = os.path.basename(path)
    return any(
        base == stem or base.startswith(f"{stem}.") or base.removeprefix(f"{stem}-")[:1].isdigit()
        for stem in (name, f"lib{name}")
        if base.startswith(stem)
    )
