"""Finds all the instructions of a function by following its control flow.

A probe in data, or inside an instruction, would corrupt the program. So bytes count as code only
if a branch leads to them, or if they are a gap that decodes exactly, in a function known to have
entrances that cannot be followed.
"""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass

from ..arch import isa
from ..arch.interface import Flow
from ..arch.isa import Instruction
from ..binaries import names
from ..binaries.binary import Binary, Extent
from ..errors import InputError

MAX_INSTRUCTIONS = 500_000
MAX_PARTS = 64
_LOOK_BACK = 4096
_MAX_PADDING = 128
_ENDS = (Flow.RETURN, Flow.JUMP, Flow.INDIRECT_JUMP, Flow.TRAP)


@dataclass(frozen=True, slots=True)
class Body:
    extents: tuple[Extent, ...]  # the function's own first, then its cold parts
    instructions: dict[int, Instruction]  # by address
    targets: frozenset[int]  # of its own jumps, those through tables included
    cases: frozenset[int]  # the targets that come from tables
    tail_calls: tuple[Instruction, ...]
    has_unknown_jumps: bool  # `targets` may be incomplete

    def is_boundary(self, address: int) -> bool:
        """Whether an instruction starts here, and no other overlaps it."""
        earlier = map(self.instructions.get, range(address - isa.MAX_LENGTH, address))
        overlapped = any(each is not None and each.next_ip > address for each in earlier)
        return address in self.instructions and not overlapped


def body_of(binary: Binary, extent: Extent, absorb: Collection[int] = ()) -> Body:
    """A jump to an address in `absorb` continues the function, like one to a cold part."""
    return _Explorer(binary, extent, absorb).explore()


def parent_of(binary: Binary, extent: Extent) -> Extent | None:
    """The function whose cold part this is, if it is one."""
    if names.is_cold(extent.name):
        name = extent.name.rpartition(".cold")[0]
        before = _described_before(binary, extent)
        if before and before != extent and names.origin(before.name) == names.origin(name):
            return before
        starts = {each.start for each in binary.functions(name) if each.name == name}
        return binary.extent(starts.pop()) if len(starts) == 1 else None
    if extent.name or extent.is_plt or not (parent := _described_before(binary, extent)):
        return None
    if binary.frame_size(extent.start):  # no function begins in mid-frame
        return parent if jumps_into(binary, parent, extent) else None
    # Without a frame, only a jump to the middle of either tells it from a function's tail call.
    if extent.start < parent.start and jumps_into(binary, parent, extent):
        pairs = ((parent, _interior(extent)), (extent, _interior(parent)))
        return parent if any(jumps_into(binary, *pair) for pair in pairs) else None
    return None


def _described_before(binary: Binary, extent: Extent) -> Extent | None:
    """GCC's unwind table has a cold part straight after its function."""
    entry = binary.unwind_entry(extent.start)
    return binary.extent(entry.previous) if entry and entry.start == extent.start else None


def _interior(extent: Extent) -> Extent:
    return Extent(extent.start + 1, extent.end)


def jumps_into(binary: Binary, source: Extent, target: Extent) -> bool:
    end = min(source.end, source.start + MAX_INSTRUCTIONS)
    return any(
        target.start <= (isa.target(each) or 0) < target.end and isa.flow(each) is not Flow.CALL
        for each in isa.decode(binary.elf, source.start, end)
    )


class _Explorer:
    def __init__(self, binary: Binary, extent: Extent, absorb: Collection[int]) -> None:
        self._binary = binary
        self._absorb = absorb
        self._extents = [extent]
        self._instructions: dict[int, Instruction] = {}
        self._targets: set[int] = set()
        self._pending = [extent.start]
        self._indirect: list[Instruction] = []
        self._tail_calls: list[Instruction] = []
        self._has_unknown_jumps = False
        self._cases: set[int] = set()
        self._presumed: set[int] = set()  # code only if the call before it returns

    def explore(self) -> Body:
        while self._pending:
            while self._pending:
                self._follow(self._pending.pop())
            order = sorted(self._instructions)
            while self._indirect:
                self._follow_indirect(self._indirect.pop(), order)
            if not self._pending:
                for extent in filter(self._has_hidden_entrances, self._extents):
                    self._fill_gaps(extent, order)
        for address in (self._presumed - self._targets).intersection(self._referenced()):
            raise self._doubt(address)
        tail_calls = sorted(self._tail_calls, key=lambda each: each.ip)
        return Body(
            tuple(self._extents),
            self._instructions,
            frozenset(self._targets | self._cases),
            frozenset(self._cases),
            tuple(tail_calls),
            self._has_unknown_jumps,
        )

    def _own(self, address: int) -> Extent | None:
        return next((each for each in self._extents if each.start <= address < each.end), None)

    def _follow(self, start: int) -> None:
        extent = self._own(start)
        may_have_ended = False  # a call need not return, nor a breakpoint
        for each in isa.decode(self._binary.elf, start, extent.end if extent else start):
            flow = isa.flow(each)
            if each.ip in self._instructions or (flow is Flow.INVALID and may_have_ended):
                return
            if flow is Flow.INVALID:
                raise self._refusal(f"the instruction at {each.ip:#x} cannot be decoded")
            if len(self._instructions) == MAX_INSTRUCTIONS:
                raise self._refusal(f"it has over {MAX_INSTRUCTIONS:,} instructions")
            self._instructions[each.ip] = each
            if may_have_ended:
                self._presumed.add(each.ip)
            if flow in (Flow.JUMP, Flow.BRANCH):
                self._jump(each, isa.target(each) or 0)
            elif flow is Flow.INDIRECT_JUMP:
                self._indirect.append(each)
            if flow in _ENDS:
                return
            may_have_ended = flow in (Flow.CALL, Flow.BREAKPOINT) or (
                may_have_ended and isa.is_padding(each)
            )
        if extent and not may_have_ended and not self._binary.frame_size(extent.end - 1):
            self._run_on(extent.end)

    def _run_on(self, end: int) -> None:
        """Assembly may fall through the padding into the next function, as memcpy_chk does."""
        for each in isa.decode(self._binary.elf, end, end + _MAX_PADDING):
            if following := self._foreign(each.ip):
                self._add(following)
                self._pending.append(each.ip)
            if following or not isa.is_padding(each):
                return

    def _jump(self, jump: Instruction, target: int) -> None:
        if not self._own(target):
            other = self._foreign(target)
            if not other or not self._continues_in(other, jump, target):
                self._tail_calls.append(jump)
                return
            self._add(other)
        self._targets.add(target)
        self._pending.append(target)

    def _add(self, part: Extent) -> None:
        if part not in self._extents:
            if len(self._extents) == MAX_PARTS:
                raise self._refusal(f"it has over {MAX_PARTS} parts")
            self._extents.append(part)

    def _foreign(self, address: int) -> Extent | None:
        extent = self._binary.extent(address) if self._binary.elf.is_code(address) else None
        return extent if extent and not extent.is_plt else None

    def _is_cold_part(self, other: Extent, target: int) -> bool:
        own = self._extents[0]
        if other.name:
            return names.is_cold(other.name) and names.origin(other.name) == names.origin(own.name)
        before = _described_before(self._binary, other)
        is_next = before is not None and before.start == own.start
        return is_next and (target != other.start or bool(self._binary.frame_size(target)))

    def _continues_in(self, other: Extent, jump: Instruction, target: int) -> bool:
        if target in self._absorb or self._is_cold_part(other, target):
            return True
        # No call can arrive in the middle of a frame, so what is there is not a new function.
        frame = self._binary.frame_size(target)
        if frame or (frame is None and self._binary.frame_size(jump.ip)):
            return True
        if other.name:
            return False
        interior = _interior(self._extents[0])
        return target != other.start or jumps_into(self._binary, other, interior)

    def _follow_indirect(self, jump: Instruction, order: list[int]) -> None:
        at = bisect_left(order, jump.ip)
        before = [self._instructions[each] for each in order[max(0, at - _LOOK_BACK) : at][::-1]]
        cases = set()
        for entry in isa.jump_table(self._binary.elf, before, jump):
            if not self._own(entry):
                if not (other := self._foreign(entry)) or not self._is_cold_part(other, entry):
                    break
                self._add(other)
            cases.add(entry)
        if cases - {self._extents[0].start}:  # a table of functions may begin with this one
            # Nothing marks a table's end, so the last entries may be wrong: none is followed.
            self._cases |= cases
            return
        through_slot = isa.referenced(jump) is not None
        is_inside = isa.is_switch(jump) or (
            self._binary.frame_size(jump.ip) and not through_slot and not _ends_in_epilogue(before)
        )
        self._has_unknown_jumps |= bool(is_inside) or not (
            through_slot or _ends_in_epilogue(before)
        )
        if not is_inside:
            self._tail_calls.append(jump)

    def _has_hidden_entrances(self, extent: Extent) -> bool:
        """Through a table, or for an exception or a panic."""
        entry = self._binary.unwind_entry(extent.start)
        has_pads = entry.has_landing_pads if entry else self._binary.in_function_table(extent.start)
        return has_pads or bool(self._cases) or self._has_unknown_jumps

    def _fill_gaps(self, extent: Extent, order: list[int]) -> None:
        referenced = self._referenced()
        position = extent.start
        inside = order[bisect_left(order, extent.start) : bisect_left(order, extent.end)]
        for address in (*inside, extent.end):
            if position < address:
                may_be_data = bisect_left(referenced, position) < bisect_left(referenced, address)
                if may_be_data or (blocks := self._blocks(position, address)) is None:
                    raise self._doubt(position)
                self._pending += blocks
            if address < extent.end:
                position = max(position, self._instructions[address].next_ip)

    def _blocks(self, start: int, end: int) -> list[int] | None:
        """Where the blocks of code in a gap start; None if it does not decode exactly."""
        starts, is_open = [], False
        for count, each in enumerate(isa.decode(self._binary.elf, start, end)):
            flow = isa.flow(each)
            if flow is Flow.INVALID or count == MAX_INSTRUCTIONS:
                return None
            if not is_open and not isa.is_padding(each):
                starts.append(each.ip)
                is_open = True
            is_open &= flow not in _ENDS
        return starts

    def _referenced(self) -> list[int]:
        return sorted(filter(None, map(isa.referenced, self._instructions.values())))

    def _doubt(self, address: int) -> InputError:
        return self._refusal(f"the bytes at {address:#x} may be either code or data")

    def _refusal(self, why: str) -> InputError:
        name = self._binary.name(self._extents[0])
        cause = f"cannot probe {name} in {self._binary.path} safely: {why}"
        return InputError(cause, "Choose its caller as the trigger.", reason="bad_binary")


def _ends_in_epilogue(before: list[Instruction]) -> bool:
    """Some unwind tables leave epilogues out, and then claim a frame that is already gone."""
    for each in before[:16]:
        if isa.flow(each) is not Flow.NEXT:
            break
        if (growth := isa.stack_growth(each)) != 0:
            return growth is None or growth < 0
    return False
