"""The worker's jobs for placing probes."""

from ..binaries import planning
from ..binaries.binary import open_binary
from ..binaries.files import Files
from ..binaries.listing import list_triggers as list_triggers
from ..config.trigger_spec import TriggerSpec
from ..model.plan import Plan, RuntimeSites, Site


def plan_probes(files: Files, fd: int, path: str, spec: TriggerSpec) -> Plan:
    return planning.plan_probes(open_binary(fd, path, files), spec)


def runtime_sites(files: Files, fd: int, path: str) -> RuntimeSites:
    return planning.runtime_sites(open_binary(fd, path, files))


def return_sites(files: Files, fd: int, path: str, offset: int) -> tuple[Site, ...]:
    site = planning.return_site(open_binary(fd, path, files), offset)
    return (site,) if site else ()


def interpreter(files: Files, fd: int, path: str) -> str:
    return planning.interpreter(open_binary(fd, path, files))
