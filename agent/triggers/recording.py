"""Turns sampling, history and timers on for watched processes, and off when they are not."""

from collections.abc import Mapping

from ..capture.flight_recorder import FlightRecorder
from ..capture.pt_allotment import PtScope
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
        self._hardware.set_scope(watch.pid, _pt_scope(watch))
        self._recorder.tick(self._watches)

    def remove(self, watch: Watch) -> None:
        self._history.record(watch.pid, False)
        self._hardware.remove_process(watch.pid)

    def settle(self) -> None:
        """After any change of watches or their probes."""
        self._recorder.tick(self._watches)
        for watch in self._watches.values():
            self._hardware.set_scope(watch.pid, _pt_scope(watch))
            # Frames of an interpreter are found by stack pointers, and coroutines share one LBR.
            if watch.image.files.interpreter or watch.has_coroutines:
                self._services.programs.lbr_processes.discard(watch.pid)
        self._hardware.release_unused_lbr()
        self.time_deadlines()
        count_processes(self._services, self._watches)

    def time_deadlines(self) -> None:
        period = self._services.table.deadline_timer_period() if self._watches else None
        self._recorder.check_deadlines(period)


def _pt_scope(watch: Watch) -> PtScope:
    if watch.image.files.interpreter:  # Intel PT would see only its machinery
        return PtScope.NOTHING
    return PtScope.EVERY_THREAD if watch.needs_history else PtScope.CALLS
