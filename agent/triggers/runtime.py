"""Probes in a language's runtime, which all of a process's triggers share."""

from collections.abc import Iterator, Mapping

from ..model.plan import RuntimeSites
from ..targets.mapped_file import MappedFile
from .attachment import site_probe
from .probes import Probe


def runtime_probes(
    sites: Mapping[MappedFile, RuntimeSites], *, native: bool, go: bool
) -> Iterator[Probe]:
    """For the timed triggers in native code, in Go, or in both."""
    uses_longjmp = any(each.uses_longjmp for each in sites.values())
    for file, runtime in sites.items():
        if native:
            longjmps = runtime.longjmp_landings if uses_longjmp else ()
            for site in (*longjmps, *runtime.unwind_landings):
                yield site_probe("on_landing", file, site, frame=site.frame)
        if go and runtime.go_status:
            yield site_probe("on_go_status", file, runtime.go_status)
        if go and runtime.go_recovery:
            yield site_probe("on_go_recovery", file, runtime.go_recovery)
