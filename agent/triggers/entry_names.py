"""Which function a call was of. Names outlast probes, as a call may outlast its library."""

from collections import OrderedDict

from ..targets.mapped_file import MappedFile
from ..targets.regions import ProcessFiles
from .attachment import Attachment
from .table import Definition

_REMEMBERED = 4096


class EntryNames:
    def __init__(self, files: ProcessFiles) -> None:
        self._files = files
        self._names: OrderedDict[tuple[Definition, MappedFile, int], str] = OrderedDict()

    def remember(self, attachment: Attachment) -> None:
        for start in attachment.starts:
            entry = (attachment.definition, start.file, start.placement.entry.offset)
            self._names[entry] = start.placement.name
            self._names.move_to_end(entry)
        while len(self._names) > _REMEMBERED:
            self._names.popitem(last=False)

    def at(self, attachment: Attachment, address: int, when: int) -> str:
        """The name of the placement whose entry was at `address`."""
        for region in reversed(self._files.regions):
            if region.start <= address < region.end and region.time <= when:
                file, offset = self._files.file_of(region), address - region.start + region.offset
                if file and (name := self._names.get((attachment.definition, file, offset))):
                    return name
        starts = attachment.starts
        return starts[0].placement.name if starts else attachment.trigger.spec.name
