"""Puts Java frames in the stacks of one snapshot, and reasons on its waits."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...arch import abi
from ...model.call_events import Frame
from ...model.snapshot import Stack, Wait, WaitReason
from ..interface import FrameWeaver, NativeUnwinder, Walk, Woven
from ..memory import ProcessMemory
from . import pauses
from .code_cache import CodeCache
from .frames import UNKNOWN, JavaFrames, Stamp
from .library import Library
from .methods import Methods
from .stacks import Interpreted, JavaStack, StackWalk
from .structs import Vm

_MAX_REREADS = 2048


class JavaWeaver(FrameWeaver):
    def __init__(self, library: Library, bias: int, memory: ProcessMemory) -> None:
        """Raises UnreadableError."""
        self._library, self._bias, self._memory = library, bias, memory
        vm = Vm(library.exported, bias, memory)
        self._code = CodeCache(vm, library.version)
        self._methods = Methods(vm, library.version, vm.number(library.boot_loader + bias))
        self._frames = JavaFrames(self._code, self._methods, self._unloads)

    def weave(self, stack: Stack, walk: Walk, native: NativeUnwinder) -> Woven | None:
        if not _is_walkable(stack):
            return None
        found = StackWalk(self._code, self._methods, stack.registers, stack.memory).walk(native)
        woven = self._named(found, Stamp.of(stack.section))
        operation = self._operation(stack)
        if operation and pauses.AT_SAFEPOINT in self._innermost(stack, native):
            pause = Frame(pauses.safepoint_name(operation), internal=True)
            pointers = [*woven.stack_pointers[:1], *woven.stack_pointers]
            return Woven([pause, *woven.frames], pointers, woven.complete)
        return woven if woven.frames else None

    def explain_all(
        self, waits: Sequence[Wait], native_at: Callable[[int], NativeUnwinder]
    ) -> Sequence[Wait]:
        explained: list[Wait] = []
        entering: list[bool] = []
        for wait in waits:
            functions: list[str] = []
            reason: WaitReason | None = None
            if wait.stack and wait.woken > wait.start and _is_walkable(wait.stack):
                functions = self._innermost(wait.stack, native_at(wait.start))
                reason = pauses.wait_reason(functions, self._operation(wait.stack))
            is_futex = wait.syscall == "futex"  # the collector's code takes page faults too
            stamped = _with_stamped_wakers(wait)
            explained.append(replace(stamped, reason=reason) if reason and is_futex else stamped)
            entering.append(is_futex and pauses.enters_monitor(functions))
        return pauses.with_holders(explained, entering)

    def _named(self, found: JavaStack, stamp: Stamp | None) -> Woven:
        frames: list[int | Frame] = []
        pointers: list[int] = []
        for step, pointer in zip(found.steps, found.stack_pointers, strict=True):
            named: Sequence[int | Frame] | None
            if isinstance(step, int):
                named = [step]
            elif isinstance(step, Interpreted):
                named = [self._frames.interpreted(step, stamp)]
            elif (named := self._frames.generated(step, stamp)) is None:
                return Woven([*frames, UNKNOWN], [*pointers, pointer], False)
            frames += named
            pointers += [pointer] * len(named)
        return Woven(frames, pointers, found.complete)

    def _innermost(self, stack: Stack, native: NativeUnwinder) -> list[str]:
        """The native functions below the innermost Java frame."""
        (addresses, _, _), _ = native.walk_until(stack.registers, stack.memory, self._code.bounds)
        return [native.name_at(each) for each in addresses]

    def _operation(self, stack: Stack) -> str:
        stamp = Stamp.of(stack.section)
        return self._library.operations.get(stamp.operation, "") if stamp else ""

    def _unloads(self) -> int:
        """An answer is remembered by its query, so a longer one is what gets a fresh answer."""
        size = 8 + len(self._methods)
        address = self._library.unloads + self._bias
        data = self._memory.read(address, size) if size < _MAX_REREADS else b""
        return int.from_bytes(data[:8], "little") if data else -1


def _with_stamped_wakers(wait: Wait) -> Wait:
    """A stack that has no stamp gets an earlier one, which can only refuse more names."""
    section = wait.stack.section if wait.stack else b""
    samples = tuple(
        each if each.stack.section else replace(each, stack=replace(each.stack, section=section))
        for each in wait.waker_samples
    )
    return replace(wait, waker_samples=samples)


def _is_walkable(stack: Stack) -> bool:
    return len(stack.registers) > abi.INSTRUCTION_POINTER and bool(stack.memory)
