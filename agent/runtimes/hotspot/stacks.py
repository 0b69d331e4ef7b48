"""Walks a copy of a JVM thread's stack, through native, interpreted and compiled frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...arch import abi
from ..interface import NativeUnwinder
from . import x86_64 as cpu
from .code_cache import Blob, CodeCache
from .methods import Methods
from .structs import UnreadableError
from .x86_64 import WORD, FrameStage

_FP, _SP, _IP = abi.FRAME_POINTER, abi.STACK_POINTER, abi.INSTRUCTION_POINTER
_MAX_FRAMES = 4096
_MAX_ENTRY_BYTES = 4096  # the locals of a method whose interpreted frame is being made
_MAX_STUB_BYTES = 1024  # the frame of a stub that states no size


class Interpreted(NamedTuple):
    method: int  # 0 when the frame does not match what lies at its method's address


class Generated(NamedTuple):
    blob: Blob
    address: int  # of a call's end, or of the instruction that was running
    is_calling: bool


Step = int | Interpreted | Generated  # a number is a native address


class _Place(NamedTuple):
    ip: int
    sp: int
    fp: int


@dataclass(slots=True)
class JavaStack:
    steps: list[Step] = field(default_factory=list)  # innermost first
    stack_pointers: list[int] = field(default_factory=list)
    complete: bool = False

    def add(self, step: Step, sp: int) -> None:
        self.steps.append(step)
        self.stack_pointers.append(sp)


class StackWalk:
    """Every return address is checked, and the walk ends at the first that fails."""

    def __init__(
        self, code: CodeCache, methods: Methods, registers: Sequence[int], memory: bytes
    ) -> None:
        self._code, self._methods = code, methods
        self._registers, self._memory = registers, memory
        self._start = registers[_SP]
        self._found = JavaStack()

    def walk(self, native: NativeUnwinder) -> JavaStack:
        found, registers = self._found, self._registers
        try:
            while len(found.steps) < _MAX_FRAMES and registers[_SP] >= self._start:
                above = self._memory[registers[_SP] - self._start :]
                (addresses, pointers, found.complete), left = native.walk_until(
                    registers, above, self._code.bounds
                )
                found.steps += addresses
                found.stack_pointers += pointers
                if not left:
                    break
                # Only a thread's innermost frame, or one under a signal's, is not at a call.
                place = _Place(left[_IP], left[_SP], left[_FP])
                if not addresses:
                    if found.steps:
                        break
                    place = self._interrupted(place)
                registers = self._to_native(self._through_java(place))
        except UnreadableError:
            found.complete = False
        return found

    def _through_java(self, place: _Place) -> _Place:
        """Up to the stub by which C++ called it."""
        code, found = self._code, self._found
        while place.ip != code.call_stub_return:
            if len(found.steps) >= _MAX_FRAMES:
                raise UnreadableError
            if place.ip in code.interpreter:
                found.add(self._interpreted(place.fp), place.sp)
                caller = self._sender(place.fp)
            else:
                caller = self._called(place)
            if caller.sp <= place.sp:
                raise UnreadableError
            place = caller
        return place

    def _to_native(self, stub: _Place) -> list[int]:
        caller = self._linked(stub.fp)
        if caller.sp <= stub.sp:
            raise UnreadableError
        registers = [0] * (_IP + 1)
        for number, offset in cpu.CALL_STUB_SAVES.items():
            registers[number] = self._word(stub.fp + offset)
        registers[_IP], registers[_SP], registers[_FP] = caller.ip - 1, caller.sp, caller.fp
        return registers

    def _called(self, place: _Place) -> _Place:
        """Adds a frame of generated code that is making a call, and gives its caller."""
        if not (blob := self._code.blob_at(place.ip - 1) or self._code.blob_at(place.ip)):
            raise UnreadableError
        address = place.ip
        if compiled := blob.compiled:
            if address in compiled.deopt_handlers:
                address = self._word(place.sp + compiled.original_pc_offset)
            if not self._follows_call(blob, address):
                raise UnreadableError
            self._found.add(Generated(blob, address, True), place.sp)
        progress = FrameStage.WHOLE if blob.frame_size else FrameStage.LINKED
        return self._caller(place, blob, progress)

    def _interrupted(self, place: _Place) -> _Place:
        """Adds the innermost frame, which may be half made, and gives its caller."""
        if place.ip in self._code.interpreter:
            return self._interrupted_interpreter(place)
        if not (blob := self._code.blob_at(place.ip)):
            raise UnreadableError
        self._found.add(Generated(blob, place.ip, False), place.sp)
        for progress in self._likely_progress(place, blob):
            try:
                caller = self._caller(place, blob, progress)
            except UnreadableError:
                continue
            if self._is_return_address(caller.ip):
                return caller
        raise UnreadableError

    def _likely_progress(self, place: _Place, blob: Blob) -> list[FrameStage]:
        code, ip = self._code, place.ip
        ahead = code.code(ip, ip + cpu.LOOK_AHEAD)
        if blob.compiled and ip < blob.frame_complete:
            done = code.code(max(blob.compiled.entry, ip - cpu.PROLOGUE_BYTES), ip)
            return [cpu.in_prologue(done, ahead), FrameStage.WHOLE]
        if blob.compiled:
            return [cpu.in_body(ahead)]
        likely = [FrameStage.RETURN_ADDRESS, FrameStage.PUSHED]
        if ip < blob.frame_complete or cpu.in_body(ahead) is not FrameStage.WHOLE:
            return likely
        if blob.frame_size:
            return [FrameStage.WHOLE, *likely]
        if not 0 <= place.fp - place.sp < _MAX_STUB_BYTES:
            return likely
        # The frame pointer of a stub that makes no frame, such as a vtable's, is its caller's.
        is_routine = blob.name.startswith("StubRoutines") and not ahead.startswith(cpu.ENTER)
        return [FrameStage.LINKED, *likely] if is_routine else [*likely, FrameStage.LINKED]

    def _interrupted_interpreter(self, place: _Place) -> _Place:
        r13 = self._registers[cpu.R13]
        if 0 <= r13 - place.sp < _MAX_ENTRY_BYTES:  # a method is being entered
            if place.sp <= place.fp < r13:
                return self._linked(place.fp)._replace(sp=r13)
            for ip in (self._word(place.sp), self._registers[cpu.RAX]):
                if self._is_return_address(ip):
                    return _Place(ip, r13, place.fp)
            raise UnreadableError
        frame = self._interpreted(place.fp)
        if not (method := self._methods.at(frame.method)):
            raise UnreadableError
        is_running = method.is_native or r13 in method.bytecodes
        if not is_running and any(
            ip not in self._code.interpreter and self._is_return_address(ip)
            for ip in (r13, self._word(place.sp))
        ):
            raise UnreadableError  # on its way back to compiled code: the frame is an older one
        self._found.add(frame, place.sp)
        return self._sender(place.fp)

    def _interpreted(self, fp: int) -> Interpreted:
        address = self._word(fp + cpu.METHOD)
        cache, bytecode = self._word(fp + cpu.CACHE), self._word(fp + cpu.BYTECODE)
        method = self._methods.at(address)
        is_its = (
            method and method.cache == cache and (method.is_native or bytecode in method.bytecodes)
        )
        return Interpreted(address if is_its else 0)

    def _sender(self, fp: int) -> _Place:
        """An interpreted method's locals extend its caller's frame, so it notes the old end."""
        return _Place(self._word(fp + WORD), self._word(fp + cpu.SENDER_SP), self._word(fp))

    def _linked(self, fp: int) -> _Place:
        return _Place(self._word(fp + WORD), fp + 2 * WORD, self._word(fp))

    def _caller(self, place: _Place, blob: Blob, progress: FrameStage) -> _Place:
        if progress is FrameStage.LINKED:
            caller = self._linked(place.fp)
            if caller.ip == cpu.BARRIER_COOKIE:
                return _Place(self._word(caller.sp), caller.sp + WORD, caller.fp)
            return caller
        if progress is FrameStage.PUSHED:
            return self._linked(place.sp)
        size = WORD if progress is FrameStage.RETURN_ADDRESS else blob.frame_size
        if progress is FrameStage.WHOLE:
            return self._linked(place.sp + size - 2 * WORD)
        return _Place(self._word(place.sp + size - WORD), place.sp + size, place.fp)

    def _is_return_address(self, address: int) -> bool:
        code = self._code
        if address in code.interpreter or address == code.call_stub_return:
            return True
        if address not in code.bounds or not (blob := code.blob_at(address)):
            return False
        is_deoptimized = blob.compiled is not None and address in blob.compiled.deopt_handlers
        return is_deoptimized or self._follows_call(blob, address)

    def _follows_call(self, blob: Blob, address: int) -> bool:
        """The compilers note no site for a call that cannot reach a safepoint."""
        return self._code.is_site(blob, address) or (
            address in blob.code
            and cpu.ends_with_call(self._code.code(address - cpu.CALL_BYTES, address))
        )

    def _word(self, address: int) -> int:
        at = address - self._start
        if not 0 <= at <= len(self._memory) - WORD:
            raise UnreadableError
        return int.from_bytes(self._memory[at : at + WORD], "little")
