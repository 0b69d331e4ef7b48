"""Probes in a language's runtime, which all of a process's triggers share."""

from collections.abc import Collection, Iterator, Mapping

from ..model.plan import RuntimeSites
from ..targets.mapped_file import MappedFile
from .attachment import Attachment, site_probe
from .probes import Probe


def runtime_probes(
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
        for probe in found.probes:
            if probe.runtime in runtimes:
                yield site_probe(probe.program, file, probe.site)
