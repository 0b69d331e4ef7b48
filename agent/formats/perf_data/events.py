"""A recording's events. Each one's attr lays out its records."""

import ctypes
import re
from struct import Struct, pack, unpack_from

from ...arch.abi import recorded_places
from ...hardware.lbr import Branch
from ...perf.event import Attr, Flag, SampleType
from ...perf.event_names import generic_name
from ...perf.format import EXCLUDE_CALLCHAIN_USER, U64, Malformed
from .container import MAX_ATTRS, too_large

_S = SampleType
_TRAILER_FIELDS = (_S.TID, _S.TIME, _S.ID, _S.STREAM_ID, _S.CPU, _S.IDENTIFIER)
_word = U64.unpack_from
MAX_TIME = 2**62  # so that sums of times fit the decoder's 64-bit integers


class _Trailer:
    """What follows a record that is no sample. Reads (pid, tid, time, cpu), or 0 for each."""

    def __init__(self, sample_type: int) -> None:
        present = [field for field in _TRAILER_FIELDS if sample_type & field]
        formats = {_S.TID: "2i", _S.TIME: "Q", _S.CPU: "i4x"}
        self.size = 8 * len(present)
        layout = "".join(formats.get(field, "8x") for field in present)
        self._unpack = Struct("<" + layout).unpack_from
        wanted = (_S.TID, _S.TID, _S.TIME, _S.CPU)
        self._absent = [place for place, field in enumerate(wanted) if field not in present]
        ids = [present.index(field) for field in (_S.IDENTIFIER, _S.ID) if field in present]
        self.id_offset = 8 * ids[0] if ids else None

    def read(self, body: bytes, start: int) -> list[int]:
        values = list(self._unpack(body, start))
        for place in self._absent:
            values.insert(place, 0)
        return values


class Event:
    def __init__(self, raw: bytes) -> None:
        self.attr = attr = Attr.from_buffer_copy(raw.ljust(ctypes.sizeof(Attr), b"\0"))
        self.label = ""  # perf's name for it
        self.counter: str | None = None  # None for a tick
        self.period: int | None = None  # stands in for the samples' own
        self.keeps_registers = True
        kinds = attr.sample_type
        self.trailer = _Trailer(kinds if attr.flags & Flag.SAMPLE_ID_ALL else 0)
        self.has_reads = bool(kinds & _S.READ)
        self.has_memory = bool(kinds & _S.STACK_USER)
        self.has_lbr = bool(kinds & _S.BRANCH_STACK and attr.branch_sample_type & Branch.CALL_STACK)

    @property
    def name(self) -> str:
        """As `--events` spells it: without a rate, modifiers or a hybrid CPU's PMU."""
        if generic := generic_name(self.attr.type, self.attr.config):
            return generic
        name = re.sub(r"(?<=[/,])(period|freq)=\w+,?", "", self.label).replace(",/", "/")
        name = re.sub(r"(:|(?<=/))[ukhIGHpPSDWe]+$", "", name).removesuffix("//")
        name = re.sub(r"^cpu\w*/([\w.-]+)/$", r"\1", name)
        return name or f"pmu{self.attr.type}/config={self.attr.config:#x}/"

    @property
    def layout(self) -> bytes:
        """Of its samples: `struct layout` in _samples.c."""
        attr, registers = self.attr, self.attr.sample_regs_user
        is_walked = not (self.has_lbr or attr.flags & EXCLUDE_CALLCHAIN_USER)
        places = recorded_places(registers)
        return pack(
            f"<3Q3B{len(places)}b",
            *(attr.sample_type, attr.read_format, attr.branch_sample_type),
            *(registers.bit_count(), self.keeps_registers, is_walked, *places),
        )


class Events:
    def __init__(self) -> None:
        self.all: list[Event] = []
        self.by_id: dict[int, int] = {}  # indexes into `all`
        self.layouts = bytearray()

    def add(self, attr: bytes, ids: bytes) -> None:
        if len(self.all) == MAX_ATTRS:
            raise too_large(f"{MAX_ATTRS} events")
        self.by_id |= dict.fromkeys(unpack_from(f"<{len(ids) // 8}Q", ids), len(self.all))
        self.all.append(Event(attr))
        self.layouts += self.all[-1].layout

    def drop_registers(self) -> None:
        """For a recording from another kind of processor."""
        for event in self.all:
            event.keeps_registers = False
        self.layouts[:] = b"".join(event.layout for event in self.all)

    def trailer(self, body: bytes) -> tuple[int, int, int, int]:
        """(time, pid, tid, cpu) of a kernel record that is not a sample."""
        if not self.all:
            raise Malformed
        fields = self.all[0].trailer
        if fields.id_offset is not None and len(body) >= fields.size:
            identifier = _word(body, len(body) - fields.size + fields.id_offset)[0]
            fields = self.all[self.by_id.get(identifier, 0)].trailer
        if len(body) < fields.size:
            raise Malformed
        pid, tid, time, cpu = fields.read(body, len(body) - fields.size)
        return time if time < MAX_TIME else 0, pid, tid, cpu
