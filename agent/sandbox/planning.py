"""The worker's jobs for placing probes."""

from ..binaries.files import Files
from ..config.trigger_spec import TriggerSpec
from ..model.entry_point import KnownServer
from ..model.interpreter import Interpreter
from ..model.plan import Plan, RuntimeSites, Site
from ..planning import entry_points, plans
from ..planning.listing import list_triggers as list_triggers
from ..runtimes import registry
from ..runtimes.registry import open_binary


def plan_probes(files: Files, fd: int, path: str, spec: TriggerSpec) -> Plan:
    return plans.plan_probes(open_binary(fd, path, files), spec)


def runtime_sites(files: Files, fd: int, path: str) -> RuntimeSites:
    return plans.runtime_sites(open_binary(fd, path, files))


def return_sites(files: Files, fd: int, path: str, offset: int) -> tuple[Site, ...]:
    site = plans.return_site(open_binary(fd, path, files), offset)
    return (site,) if site else ()


def interpreter(files: Files, fd: int, path: str) -> str:
    return plans.interpreter(open_binary(fd, path, files))


def recognise(files: Files, fd: int, path: str) -> tuple[Interpreter, ...]:
    found = registry.interpreter(open_binary(fd, path, files))
    return (found,) if found else ()


def known_server(files: Files, fd: int, path: str) -> KnownServer:
    return entry_points.known_server(open_binary(fd, path, files))
