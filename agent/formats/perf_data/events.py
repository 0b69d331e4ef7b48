"""A recording's events. Each one's attr lays out its records."""

import ctypes
import re
from collections.abc import Sequence
from struct import Struct, unpack_from

from ...arch.abi import to_dwarf_order
from ...hardware.lbr import Branch
from ...model.snapshot import Sample, Stack
from ...perf.event import Attr, Flag, SampleType
from ...perf.event_names import generic_name
from ...perf.format import (
    CONTEXT_KERNEL,
    CONTEXT_MAX,
    CONTEXT_USER,
    EXCLUDE_CALLCHAIN_USER,
    U64,
    Malformed,
    Misc,
)
from .container import MAX_ATTRS, too_large

_S = SampleType
# The fixed fields, in the order in which they come: in a sample, and after any other record.
_SAMPLE_FIELDS = (
    *(_S.IDENTIFIER, _S.IP, _S.TID, _S.TIME, _S.ADDR),
    *(_S.ID, _S.STREAM_ID, _S.CPU, _S.PERIOD),
)
_TRAILER_FIELDS = (_S.TID, _S.TIME, _S.ID, _S.STREAM_ID, _S.CPU, _S.IDENTIFIER)
_READ_TIMES, _READ_PER_VALUE, _READ_GROUP = 0b00011, 0b10100, 0b01000  # in read_format
_BRANCH_COUNTERS = 1 << 19
_REGISTERS_64_BIT = 2
_KERNEL, _USER, _CPU_MODE = int(Misc.KERNEL), int(Misc.USER), int(Misc.CPU_MODE_MASK)
_word = U64.unpack_from
MAX_TIME = 2**62  # so that sums of times fit the decoder's 64-bit integers


class _Fields:
    """Reads (ip, pid, tid, time, cpu, period), with 0 for whichever was not recorded."""

    def __init__(self, order: tuple[SampleType, ...], sample_type: int) -> None:
        present = [field for field in order if sample_type & field]
        formats = {_S.IP: "Q", _S.TID: "2i", _S.TIME: "Q", _S.CPU: "i4x", _S.PERIOD: "Q"}
        self.size = 8 * len(present)
        layout = "".join(formats.get(field, "8x") for field in present)
        self._unpack = Struct("<" + layout).unpack_from
        wanted = (_S.IP, _S.TID, _S.TID, _S.TIME, _S.CPU, _S.PERIOD)
        self._absent = [place for place, field in enumerate(wanted) if field not in present]
        ids = [present.index(field) for field in (_S.IDENTIFIER, _S.ID) if field in present]
        self.id_offset = 8 * ids[0] if ids else None

    def read(self, body: bytes, start: int = 0) -> list[int]:
        values = list(self._unpack(body, start))
        for place in self._absent:
            values.insert(place, 0)
        return values


class Event:
    """Its methods raise one of DAMAGE for a record that does not fit the layout."""

    def __init__(self, raw: bytes) -> None:
        self.attr = attr = Attr.from_buffer_copy(raw.ljust(ctypes.sizeof(Attr), b"\0"))
        self.label = ""  # perf's name for it
        self.samples = 0
        self.counter: str | None = None  # None for a tick
        self.period: int | None = None  # stands in for the samples' own
        kinds = attr.sample_type
        self.head = _Fields(_SAMPLE_FIELDS, kinds)
        self.trailer = _Fields(_TRAILER_FIELDS, kinds if attr.flags & Flag.SAMPLE_ID_ALL else 0)
        self.has_reads = bool(kinds & _S.READ)
        self.has_callchain = bool(kinds & _S.CALLCHAIN)
        self.has_memory = bool(kinds & _S.STACK_USER)
        self._has_raw = bool(kinds & _S.RAW)
        self._has_registers = bool(kinds & _S.REGS_USER)
        self._has_branches = bool(kinds & _S.BRANCH_STACK)
        self._has_index = bool(attr.branch_sample_type & Branch.HW_INDEX)
        self._branch_size = 32 if attr.branch_sample_type & _BRANCH_COUNTERS else 24
        # Without call-stack mode the branches are a history, not a stack.
        self.has_lbr = self._has_branches and bool(attr.branch_sample_type & Branch.CALL_STACK)
        self._walked = not (self.has_lbr or attr.flags & EXCLUDE_CALLCHAIN_USER)
        self._registers = Struct(f"<{attr.sample_regs_user.bit_count()}Q")
        self._reorder = to_dwarf_order(attr.sample_regs_user)
        self.keeps_registers = True

    @property
    def name(self) -> str:
        """As `--events` spells it: without a rate, modifiers or a hybrid CPU's PMU."""
        if generic := generic_name(self.attr.type, self.attr.config):
            return generic
        name = re.sub(r"(?<=[/,])(period|freq)=\w+,?", "", self.label).replace(",/", "/")
        name = re.sub(r"(:|(?<=/))[ukhIGHpPSDWe]+$", "", name).removesuffix("//")
        name = re.sub(r"^cpu\w*/([\w.-]+)/$", r"\1", name)
        return name or f"pmu{self.attr.type}/config={self.attr.config:#x}/"

    def locate(self, body: bytes) -> tuple[int, int, int, int]:
        """Where a sample's callchain, branches, registers and memory begin; -1 if it has none."""
        at = self.head.size
        chain = branches = registers = memory = -1
        if self.has_reads:
            layout, values = self.attr.read_format, 1
            if layout & _READ_GROUP:
                values, at = _word(body, at)[0], at + 8
            at += 8 * (layout & _READ_TIMES).bit_count()
            at += 8 * values * (1 + (layout & _READ_PER_VALUE).bit_count())
        if self.has_callchain:
            chain, at = at, at + 8 + 8 * _word(body, at)[0]
        if self._has_raw:
            at += 4 + (_word(body, at)[0] & 0xFFFF_FFFF)
        if self._has_branches:
            branches, at = at, at + 8 + 8 * self._has_index + self._branch_size * _word(body, at)[0]
        if self._has_registers:
            abi, at = _word(body, at)[0], at + 8
            if abi:
                registers = at if abi == _REGISTERS_64_BIT and self.keeps_registers else -1
                at += self._registers.size
        if self.has_memory:
            if size := _word(body, at)[0]:
                if _word(body, at + 8 + size)[0] > size:
                    raise Malformed
                memory, at = at, at + 8 + size
            at += 8
        if at > len(body):
            raise Malformed
        return chain, branches, registers, memory

    def sample(self, misc: int, body: bytes, places: Sequence[int]) -> Sample:
        """`places` comes from `locate`."""
        ip, pid, tid, time, cpu, period = self.head.read(body)
        chain_at, branches_at, registers_at, memory_at = places
        kernel: tuple[int, ...] = ()
        user: tuple[int, ...] = ()
        registers: tuple[int, ...] = ()
        branches: tuple[tuple[int, int], ...] = ()
        memory, index = b"", -1
        if chain_at >= 0 and (count := _word(body, chain_at)[0]):
            kernel, user = _split(unpack_from(f"<{count}Q", body, chain_at + 8))
        if registers_at >= 0:
            registers = self._reorder((*self._registers.unpack_from(body, registers_at), 0))
        if memory_at >= 0:
            start, (size,) = memory_at + 8, _word(body, memory_at)
            memory = body[start : start + _word(body, start + size)[0]]
        if self.has_lbr:
            if self._has_index:
                (index,) = unpack_from("<q", body, branches_at + 8)
            count = 3 * _word(body, branches_at)[0]
            words = unpack_from(f"<{count}Q", body, branches_at + 8 + 8 * self._has_index)
            branches = tuple(zip(words[::3], words[1::3], strict=True))
        if misc & _CPU_MODE != _USER:
            kernel = kernel or ((ip,) if misc & _CPU_MODE == _KERNEL else ())
            ip = 0
        ip = user[0] if user else registers[-1] if registers and registers[-1] else ip
        stack = Stack(ip, user if self._walked else (), kernel, registers, memory, branches, index)
        if self.period is not None:
            period = self.period
        return Sample(time, pid, tid, stack, period, self.counter, cpu)


class Events:
    def __init__(self) -> None:
        self.all: list[Event] = []
        self.by_id: dict[int, int] = {}  # indexes into `all`

    def add(self, attr: bytes, ids: bytes) -> None:
        if len(self.all) == MAX_ATTRS:
            raise too_large(f"{MAX_ATTRS} events")
        self.by_id |= dict.fromkeys(unpack_from(f"<{len(ids) // 8}Q", ids), len(self.all))
        self.all.append(Event(attr))

    def of_sample(self, body: bytes) -> int:
        """An index into `all`."""
        if not self.all:
            raise Malformed
        offset = self.all[0].head.id_offset
        if len(self.all) == 1 or offset is None:
            return 0
        identifier = _word(body, offset)[0]
        if identifier and identifier not in self.by_id:
            raise Malformed
        return self.by_id.get(identifier, 0)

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
        _, pid, tid, time, cpu, _ = fields.read(body, len(body) - fields.size)
        return time if time < MAX_TIME else 0, pid, tid, cpu


def _split(chain: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The kernel's part of a callchain, and the user's."""
    marks = [place for place, address in enumerate(chain) if address >= CONTEXT_MAX]
    parts = {CONTEXT_USER: chain[: marks[0]] if marks else chain}
    for start, end in zip(marks, [*marks[1:], None], strict=False):
        parts[chain[start]] = chain[start + 1 : end]
    return parts.get(CONTEXT_KERNEL, ()), parts[CONTEXT_USER]
