"""A trigger in a process, as capture sees it: an AttachedTrigger."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ...bpf.programs import Programs
from ...exporters.model import Attributes
from ..config.settings import Trigger
from ..perf.event import PerfEvent
from ..targets.regions import ProcessFiles
from .attachment import Attachment
from .overdue import catch_return
from .services import Services
from .tasks import Tasks
from .watch import Watch


@dataclass(frozen=True, slots=True)
class CaptureView:
    programs: Programs
    watch: Watch
    attachment: Attachment
    tasks: Tasks

    @property
    def trigger(self) -> Trigger:
        return self.attachment.trigger

    @property
    def files(self) -> ProcessFiles:
        return self.watch.image.files

    @property
    def resource(self) -> Callable[[], Attributes]:
        return self.watch.resource

    @property
    def since(self) -> int:
        return self.attachment.since

    @property
    def overdue(self) -> bool:
        return self.attachment.overdue

    def threshold_at(self, when: int) -> int | None:
        return self.attachment.definition.threshold_at(when)

    def function_at(self, address: int, when: int) -> str:
        return self.watch.function_at(self.attachment, address, when)

    def catch_return(self, tid: int, return_address: int) -> PerfEvent | None:
        if not self.attachment.may_end_unseen:
            return None
        self.programs.lbr_processes.discard(self.watch.pid)  # a debug exception turns the LBR off
        return catch_return(self.programs, self.attachment.definition.index, tid, return_address)

    def probe_return_address(self, address: int) -> None:
        self.tasks.spawn(self.watch.probe_return_address(self.attachment.definition, address))

    def note_false_match(self) -> None:
        self.attachment.note_false_match()


def find_trigger(
    services: Services, watches: Mapping[int, Watch], tasks: Tasks, pid: int, index: int
) -> CaptureView | None:
    watch, definition = watches.get(pid), services.table.by_index.get(index)
    if watch and definition and (attachment := watch.attachments.get(definition)):
        return CaptureView(services.programs, watch, attachment, tasks)
    return None
