"""From a recorded stack to the functions on it, below the trace's root."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Protocol

from ..model.call_events import Frame
from ..model.snapshot import Call, Snapshot, Stack, WakerSample
from .address_space import AddressSpace, Unwound
from .function_names import names_function
from .interpreted import depth_below, is_interpreted, without_start_up
from .lbr import LbrWalker
from .paths import FrameIndex, Path
from .shared_frame import SharedFrame, StackFrame, shared_frame, stack_frames
from .states import DECODE_ERROR_FRAME, UNTRACED_FRAME

_WORD = 8
_LONGEST_CALL_INSTRUCTION = 8
_STAND_IN_REACH = 256
_REMEMBERED_ADDRESSES = 1 << 18
_CALLCHAIN_LIMIT = 127  # the kernel's default perf_event_max_stack


class Symbols(Protocol):
    def walk(self, pid: int, stack: Stack, time: int) -> Unwound: ...

    def frames(self, pid: int, address: int, time: int) -> tuple[Frame, ...]:
        """Inlined functions first, and the real one last."""


class MappedSymbols:
    """From the files that the processes had mapped."""

    def __init__(self, spaces: Callable[[int], AddressSpace]) -> None:
        self._spaces = spaces

    def walk(self, pid: int, stack: Stack, time: int) -> Unwound:
        unwound = self._spaces(pid).unwind(stack, time)
        if unwound.stack_pointers:
            return unwound
        return Unwound(unwound.addresses, (), _chain_is_whole(stack))

    def frames(self, pid: int, address: int, time: int) -> tuple[Frame, ...]:
        return self._spaces(pid).frames(address, time)


class PrintedSymbols:
    """From `perf script` text, where stacks are already unwound and named."""

    def __init__(self, frames: Callable[[int, int], tuple[Frame, ...]]) -> None:
        self._frames = frames

    def walk(self, pid: int, stack: Stack, time: int) -> Unwound:
        return Unwound(stack.callchain or (stack.ip,), (), _chain_is_whole(stack))

    def frames(self, pid: int, address: int, time: int) -> tuple[Frame, ...]:
        return self._frames(pid, address)


def _chain_is_whole(stack: Stack) -> bool:
    """A chain of frame pointers has no mark at its end, so only the kernel's cut can be told."""
    return len(stack.callchain) + len(stack.kernel) != _CALLCHAIN_LIMIT


class StackReader:
    """Give it each thread's stacks in order of time, for the sake of LBR stitching."""

    def __init__(
        self, snapshot: Snapshot, symbols: Symbols, include_kernel: bool, all_frames: bool = False
    ) -> None:
        self.index = FrameIndex()
        self.errors: Counter[str] = Counter()
        self.held_frames = 0  # of the different paths
        self.is_shortened = False
        self._snapshot = snapshot
        self._symbols = symbols
        self._include_kernel = include_kernel
        self._all_frames = all_frames
        self._error = self.index.path([DECODE_ERROR_FRAME])
        self._paths: dict[Path, Path] = {}
        self._is_trigger: dict[int, bool] = {}
        self._walk = LbrWalker(snapshot, symbols).walk
        # What an address means holds only until the process next maps something.
        self._remaps: dict[int, list[int]] = defaultdict(list)
        for region in sorted(snapshot.regions, key=lambda region: region.time):
            self._remaps[region.pid].append(region.time)
        self._known: dict[tuple[int, int], dict[int, Path]] = defaultdict(dict)
        self._recent: dict[tuple[int, int, tuple[int, ...]], Path] = {}
        self._recent_addresses = 0
        if (call := snapshot.call) and call.function_address and call.return_address:
            # Among a function's aliases, stacks may use another than the trigger's.
            [(number, *_)] = self._functions(call.thread.pid, [call.function_address], call.start)
            if not self.index.frames[number].name.startswith("["):
                self._is_trigger[number] = True

    def path(self, pid: int, tid: int, stack: Stack, time: int) -> Path:
        """The functions below the root. [decode error] stands for callers that are unknown."""
        if stack.ip or stack.callchain or stack.registers:
            walk = self._walk(pid, tid, stack, time)
            if self._snapshot.call:
                path = self._path_within(self._snapshot.call, pid, walk, time)
            else:
                path = self._whole_path(pid, walk, time)
            path = self._visible(path, walk)
        elif not stack.kernel:
            self.errors["empty_stack"] += 1
            return self._error
        elif not self._include_kernel:
            self.errors["kernel_only"] += 1
            return self.index.path([UNTRACED_FRAME])
        else:
            path = self._error if self._snapshot.call else ()
        if self._include_kernel and stack.kernel:
            path = self._shared(path + _joined(self._functions(pid, stack.kernel, time)))
        return path

    def outside_path(self, sample: WakerSample) -> Path:
        """All that is known of another thread's stack. That it is cut short is no error."""
        walk = self._symbols.walk(sample.pid, sample.stack, sample.time)
        return self._visible(
            _joined(self._functions(sample.pid, walk.addresses, sample.time)), walk
        )

    def callers(self) -> list[Frame]:
        """Who made the snapshot's call, innermost first, as far as that is known."""
        call = self._snapshot.call
        if not call or (self._snapshot.interpreter and not call.return_address):
            return []  # the spans themselves then start at the outermost frame
        pid, functions, walk = call.thread.pid, [], Unwound((), (), False)
        if call.callers:
            walk = self._walk(pid, call.thread.tid, self._with_section(call.callers), call.end)
            functions = self._functions(pid, walk.addresses, call.end)
            if call.return_address:
                depth = self._call_depth(walk, functions)
                if (
                    walk.addresses
                    and 0 <= walk.addresses[0] - call.return_address < _STAND_IN_REACH
                ):
                    depth = depth or 0  # its end was seen in the caller
                functions = [] if depth is None else functions[depth:]
        if call.return_address and not functions:
            functions = self._functions(pid, [call.return_address - 1], call.start)
        path = self._visible(_joined(functions), walk)
        return [self.index.frames[number] for number in reversed(path)]

    def _with_section(self, callers: Stack) -> Stack:
        """An interpreter's frames outside a call stay the same throughout it."""
        if not self._snapshot.interpreter or callers.section:
            return callers
        samples, waits = self._snapshot.samples, self._snapshot.waits
        stacks = chain((each.stack for each in samples), (each.stack for each in waits))
        section = next((each.section for each in stacks if each and each.section), b"")
        return replace(callers, section=section)

    def _visible(self, path: Path, walk: Unwound) -> Path:
        if self._all_frames or not self._snapshot.interpreter or not is_interpreted(walk.addresses):
            return path
        frames, call = self.index.frames, self._snapshot.call
        if not (call and call.return_address) and (loaded := self._snapshot.interpreter):
            outermost = next(each for each in reversed(walk.addresses) if each < 0)
            [(number,)] = self._functions(loaded.pid, [outermost], 0)
            path = without_start_up(path, frames, number)
        return self._shared(tuple(number for number in path if not frames[number].hidden))

    def trigger_frame(self) -> Frame | None:
        """The trigger's own function, if a stack has shown it."""
        seen = (number for number, is_trigger in self._is_trigger.items() if is_trigger)
        return next((self.index.frames[number] for number in seen), None)

    def _functions(self, pid: int, addresses: Sequence[int], time: int) -> list[Path]:
        """For each address, its real function and then those inlined there."""
        known = self._known[pid, bisect_right(self._remaps[pid], time)]
        try:
            return [known[address] for address in addresses]
        except KeyError:
            for address in addresses:
                if address not in known:
                    frames = self._symbols.frames(pid, address, time)
                    known[address] = self.index.path(reversed(frames))
            return [known[address] for address in addresses]

    def _whole_path(self, pid: int, walk: Unwound, time: int) -> Path:
        key = pid, bisect_right(self._remaps[pid], time), walk.addresses
        if (path := self._recent.get(key)) is None:
            self._recent_addresses += len(walk.addresses)
            if self._recent_addresses > _REMEMBERED_ADDRESSES:
                self._recent.clear()
                self._recent_addresses = 0
            path = self._shared(_joined(self._functions(pid, walk.addresses, time)))
            self._recent[key] = path
        return path if walk.complete else self._truncated(path)

    def _path_within(self, call: Call, pid: int, walk: Unwound, time: int) -> Path:
        functions = self._functions(pid, walk.addresses, time)
        if call.return_address:
            if (depth := self._call_depth(walk, functions)) is None:
                return self._truncated(_joined(functions))
            path = _joined(functions[:depth])
            # After a tail call, another function has the trigger's frame.
            return self._shared(path[1:] if path and self._names_trigger(path[0]) else path)
        if root := self._shared_frame:
            depth = root.depth_in(_stack_frames(walk, functions))
            if depth is not None:
                own = functions[depth] if root.holds_start else functions[depth][1:]
                return self._shared(own + _joined(functions[:depth]))
        return self._whole_path(pid, walk, time)

    @cached_property
    def _shared_frame(self) -> SharedFrame | None:
        snapshot, call = self._snapshot, self._snapshot.call
        if not call or not call.stack_pointer or snapshot.interpreter:
            return None

        def frames(stack: Stack | None, time: int) -> list[StackFrame]:
            if not stack:
                return []
            walk = self._symbols.walk(call.thread.pid, stack, time)
            return _stack_frames(walk, self._functions(call.thread.pid, walk.addresses, time))

        during = chain(
            (frames(sample.stack, sample.time) for sample in snapshot.samples),
            (frames(wait.stack, wait.start) for wait in snapshot.waits),
        )
        return shared_frame(call.stack_pointer, during, frames(call.callers, call.end))

    def _truncated(self, path: Path) -> Path:
        self.errors["truncated_stack"] += 1
        return self._shared(self._error + path)

    def _shared(self, path: Path) -> Path:
        """So that equal paths take memory once."""
        if (held := self._paths.get(path)) is None:
            self._paths[path] = held = path
            self.held_frames += len(path)
        return held

    def hold_only(self, paths: Iterable[Path]) -> None:
        """The paths given so far have been replaced by these."""
        self._paths = {path: path for path in paths}
        self._recent.clear()
        self.held_frames = sum(map(len, self._paths))
        self.is_shortened = True

    def _call_depth(self, walk: Unwound, functions: list[Path]) -> int | None:
        """How many frames lie within the call, or None if the stack does not reach it."""
        call = self._snapshot.call
        assert call
        returning = [
            depth
            for depth, address in enumerate(walk.addresses)
            if depth and 0 < call.return_address - address <= _LONGEST_CALL_INSTRUCTION
        ]
        above = call.stack_pointer + _WORD
        at_frame = walk.stack_pointers.index(above) if above in walk.stack_pointers else None
        if at_frame in returning:
            return at_frame
        if returning:  # the runtime has moved the stack, or there are no stack pointers
            return returning[-1]
        # Another tracer's uretprobe has replaced the return address, or the walk stopped short.
        named = [depth + 1 for depth, each in enumerate(functions) if self._names_trigger(each[0])]
        if named and at_frame not in named:
            return named[-1]
        if at_frame is None and (depth := depth_below(call.stack_pointer, walk)) is not None:
            self.errors["native_frames_missing"] += 1
            return depth
        return at_frame

    def _names_trigger(self, number: int) -> bool:
        if number not in self._is_trigger:
            assert self._snapshot.call
            name = self.index.frames[number].name
            self._is_trigger[number] = names_function(self._snapshot.call.function, name)
        return self._is_trigger[number]


def _stack_frames(walk: Unwound, functions: list[Path]) -> list[StackFrame]:
    return stack_frames([each[0] for each in functions], walk.stack_pointers)


def _joined(functions: list[Path]) -> Path:
    return tuple(chain.from_iterable(reversed(functions)))
