"""What a recording says of its processes, by OpenTelemetry's conventions."""

from posixpath import basename

from ...exporters.model import Attributes
from ...exporters.text import printable
from ..model.snapshot import Snapshot

_COMM_LENGTH = 15


def process_resources(snapshot: Snapshot) -> dict[int, Attributes]:
    """By PID. The kernel names a main thread after its executable, unless it renames itself."""
    names = {thread.pid: thread.name for thread in snapshot.threads}
    names |= {thread.pid: thread.name for thread in snapshot.threads if thread.pid == thread.tid}
    resources: dict[int, Attributes] = {
        pid: {"service.name": printable(name)} for pid, name in names.items() if name
    }
    for region in snapshot.regions:
        name = basename(region.path)
        if region.path.startswith("/") and name and name[:_COMM_LENGTH] == names.get(region.pid):
            resources[region.pid] = {
                "service.name": printable(name),
                "process.executable.name": printable(name),
                "process.executable.path": printable(region.path),
            }
    return resources
