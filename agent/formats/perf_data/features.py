"""The feature sections that say something about calls."""

import re
import struct
from dataclasses import dataclass, field

from ...perf.format import RECORD_HEADER, Feature, Malformed, Misc, text

_BUILD_ID = struct.Struct("<i20sB3x")  # pid, the bytes, how many of them count


@dataclass(slots=True)
class FeatureSections:
    host: str = ""
    arch: str = ""
    cpu_model: tuple[int, int, int] = (0, 0, 0)
    event_names: dict[int, str] = field(default_factory=dict)  # by the event's place in the file
    build_ids: dict[str, str] = field(default_factory=dict)  # by path
    lbr_depth: int = 0
    epoch_offset: int | None = None

    def add(self, feature: int, data: bytes) -> None:
        """Raises one of DAMAGE."""
        cursor = _Cursor(data)
        match feature:
            case Feature.HOSTNAME:
                self.host = cursor.string()
            case Feature.ARCH:
                self.arch = cursor.string()
            case Feature.CPUID:
                if model := re.fullmatch(r"\w+,(\d{1,3}),(\d{1,3}),(\d{1,2})", cursor.string()):
                    self.cpu_model = int(model[1]), int(model[2]), int(model[3])
            case Feature.EVENT_DESC:
                count, attr_size = cursor.number(), cursor.number()
                for index in range(count):
                    cursor.take(attr_size)
                    ids = cursor.number()
                    self.event_names[index] = cursor.string()
                    cursor.take(8 * ids)
            case Feature.BUILD_ID:
                while cursor.at < len(data):
                    _, misc, size = RECORD_HEADER.unpack(cursor.take(RECORD_HEADER.size))
                    self.add_build_id(misc, cursor.take(size - RECORD_HEADER.size))
            case Feature.CPU_PMU_CAPS:
                self._add_capabilities(cursor)
            case Feature.PMU_CAPS:
                for _ in range(cursor.number()):
                    self._add_capabilities(cursor)
                    cursor.string()
            case Feature.CLOCK_DATA:
                _, _, wall, clock = struct.unpack_from("<2I2q", data)
                self.epoch_offset = wall - clock

    def add_build_id(self, misc: int, body: bytes) -> None:
        _, build_id, size = _BUILD_ID.unpack_from(body)
        if not misc & Misc.BUILD_ID_SIZE:
            size = 16 if build_id.endswith(bytes(4)) else 20  # old files pad an MD5 with zeros
        self.build_ids[text(body, _BUILD_ID.size)] = build_id[:size].hex()

    def _add_capabilities(self, cursor: "_Cursor") -> None:
        for _ in range(cursor.number()):
            name, value = cursor.string(), cursor.string()
            if name == "branches" and re.fullmatch("[0-9]{1,3}", value):
                self.lbr_depth = int(value)


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self._data) - self.at:
            raise Malformed
        self.at += count
        return self._data[self.at - count : self.at]

    def number(self) -> int:
        return int.from_bytes(self.take(4), "little")

    def string(self) -> str:
        return text(self.take(self.number()))
