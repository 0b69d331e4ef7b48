"""Turns sampling, history and timers on for watched processes, and off when they are not."""

from collections.abc import Mapping

from ..capture.flight_recorder import FlightRecorder
from ..capture.recorder import Recorder
from ..capture.threads import ThreadHardware
from .services import Services
from .watch import Watch
from .watches import count_processes


class RecordingControl:
    def __init__(
        self,
        services: Services,
        watches: Mapping[int, Watch],
        recorder: Recorder,
        history: FlightRecorder,
        hardware: ThreadHardware,
    ) -> None:
        self._services = services
        self._watches = watches
        self._recorder = recorder
        self._history = history
        self._hardware = hardware

    def add(self, watch: Watch) -> None:
        self._hardware.add_process(watch.pid)

    def prepare(self, watch: Watch) -> None:
        """Before its probes go live."""
        self._history.record(watch.pid, watch.needs_history)
        self._recorder.tick(self._watches)

    def remove(self, watch: Watch) -> None:
        self._history.record(watch.pid, False)
        self._hardware.remove_process(watch.pid)

    def settle(self) -> None:
        """After any change of watches or their probes."""
        self._recorder.tick(self._watches)
        self.time_deadlines()
        count_processes(self._services, self._watches)

    def time_deadlines(self) -> None:
        period = self._services.table.deadline_timer_period() if self._watches else None
        self._recorder.check_deadlines(period)
