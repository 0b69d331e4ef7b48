"""The watched processes. Only `Lifetimes` gets this; every other part gets `by_pid`."""

from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType

from ...exporters import metrics as catalogue
from .services import Services
from .watch import Watch


class Watches:
    def __init__(self) -> None:
        self._watches: dict[int, Watch] = {}
        self.by_pid: Mapping[int, Watch] = MappingProxyType(self._watches)

    def add(self, watch: Watch) -> None:
        self._watches[watch.pid] = watch

    def remove(self, watch: Watch) -> None:
        del self._watches[watch.pid]


def count_processes(services: Services, watches: Mapping[int, Watch]) -> None:
    """Publishes how many each trigger is attached to."""
    attachments = (each for watch in watches.values() for each in watch.attachments.values())
    live = Counter(each.definition for each in attachments if each.since)
    for name, definition in services.table.by_name.items():
        services.metrics.set(catalogue.TRIGGER_PROCESSES, live[definition], trigger=name)
