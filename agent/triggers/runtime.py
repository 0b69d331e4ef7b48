"""Probes in a language's runtime, which all of a process's triggers share."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from ...bpf.uprobes import has_links
from ..errors import TailsnapError
from ..model.plan import RuntimeSites
from ..targets.mapped_file import MappedFile
from .attachment import Attachment
from .failures import PASSING
from .image import Image
from .probes import Probe, ProbeSet
from .services import Services
from .sites import site_probe

log = logging.getLogger(__name__)


class RuntimeProbes:
    def __init__(self, services: Services, image: Image) -> None:
        self.files: set[MappedFile] = set()
        self.waits = False  # for a writer or a mount
        self._services = services
        self._image = image
        self._probes = ProbeSet(services.thread, image)

    async def place(self, attachments: Iterable[Attachment], files: list[MappedFile]) -> None:
        timed = [
            each
            for each in attachments
            if each.starts and each.definition.kind.is_timed and not each.paused and not each.held
        ]
        sites: dict[MappedFile, RuntimeSites] = {}
        for file in files if timed else ():
            with suppress(TailsnapError):  # a broken library must not stop the tracing of the rest
                sites[file] = await self._services.planner.runtime(self._image.files, file)
        probes = list(_wanted(sites, timed))
        self.files = {probe.file for probe in probes}
        waited, self.waits = self.waits, False
        try:
            await self._probes.become(probes)
        except TailsnapError as error:
            self.waits = error.reason in PASSING
            self._probes.keep_only(self.files)
            if not waited:
                log.warning("process %d: unwinding may go unseen: %s", self._image.pid, error.cause)

    def clear(self) -> None:
        self._probes.clear()


def _wanted(
    sites: Mapping[MappedFile, RuntimeSites], timed: Collection[Attachment]
) -> Iterator[Probe]:
    """Those that the timed triggers need, by the runtimes that their functions belong to."""
    on_threads = not all(each.on_coroutines for each in timed)
    runtimes = {start.placement.convention.runtime for each in timed for start in each.starts}
    uses_longjmp = any(each.uses_longjmp for each in sites.values())
    for file, found in sites.items():
        if on_threads:
            longjmps = found.longjmp_landings if uses_longjmp else ()
            for site in (*longjmps, *found.unwind_landings):
                yield site_probe("on_landing", file, site, frame=site.frame)
        # Without links, the kernel takes long over closing each probe.
        for probe in (has_links() and found.sparing_probes) or found.probes:
            if probe.runtime in runtimes:
                yield site_probe(probe.program, file, probe.site)
