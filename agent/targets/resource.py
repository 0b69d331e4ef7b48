"""Who a process is, as an OpenTelemetry resource."""

import os
import socket
from urllib.parse import unquote

from ...exporters.model import Attributes
from ...exporters.text import printable
from . import loader, procfs

_SERVICE_KEYS = (
    "service.name",
    "service.namespace",
    "service.version",
    "service.instance.id",
    "deployment.environment.name",
)
_MAX_NAME = 255


def process_resource(pid: int, known: Attributes | None = None) -> Attributes:
    """Read it while the process lives. `known` is what an orchestrator says of it.

    The command line is left out, as it may hold secrets.
    """
    path = loader.program(pid) or ""
    if loader.is_loader(path):
        path = loader.named_program(pid) or path
    name = os.path.basename(path) or procfs.read(pid, "comm").rstrip("\n")
    containers = procfs.cgroups(pid).container_ids
    texts = {
        "service.name": printable(name, _MAX_NAME) or "unknown_service",
        "process.executable.name": printable(name, _MAX_NAME),
        "process.executable.path": printable(path),
        "host.name": printable(socket.gethostname()),
        "container.id": containers[-1] if containers else "",
    }
    return {
        "process.pid": pid,
        **{key: text for key, text in texts.items() if text},
        **(known or {}),
        **_declared_service(procfs.read(pid, "environ", 1 << 20)),
    }


def _declared_service(environment: str) -> dict[str, str]:
    """What the process's own SDK would call it, so that its spans and ours share a service."""
    declared, name = {}, ""
    for variable in environment.split("\0"):
        key, _, value = variable.partition("=")
        if key == "OTEL_SERVICE_NAME":
            name = value.strip()
        elif key == "OTEL_RESOURCE_ATTRIBUTES":
            pairs = (pair.partition("=") for pair in value.split(","))
            declared = {key.strip(): unquote(value.strip()) for key, _, value in pairs}
    if name:
        declared["service.name"] = name
    return {key: printable(declared[key], _MAX_NAME) for key in _SERVICE_KEYS if declared.get(key)}
