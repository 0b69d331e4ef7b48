"""The code of one process: names for its addresses, and the callers on its stacks."""

import logging
import os
import posixpath
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from ...exporters.text import printable
from ..arch import abi, isa
from ..binaries import _unwind, names
from ..binaries.binary import Binary, Extent, Rule
from ..binaries.files import Files
from ..binaries.mappings import Mappings, is_anonymous
from ..binaries.symbol_lists import KernelSymbols, ListedSymbol
from ..binaries.unwind_rules import FRAME_POINTER, rule_at
from ..disassembly.body import parent_of
from ..errors import InputError
from ..model.call_events import Frame
from ..model.snapshot import Region, Stack
from ..runtimes import registry
from ..runtimes.interface import Code, FrameWeaver, JitSymbols, NativeUnwinder
from .interpreted import InterpretedStacks

log = logging.getLogger(__name__)

UNKNOWN = Frame("[unknown]")
_KERNEL_START = 0xFF00_0000_0000_0000
_KERNEL_REGION = "[kernel.kallsyms]"
_CACHED_ERAS = 8
_REGISTERS = len(abi.REGISTER_WORDS)

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Function:
    """The piece of a function around an address, at run-time addresses."""

    frame: Frame
    start: int
    end: int
    is_plt: bool = False
    is_cold: bool = False


class Unwound(NamedTuple):
    addresses: tuple[int, ...]  # innermost first; return addresses are already less one
    stack_pointers: tuple[int, ...]  # of each frame; empty when the stack had no registers
    complete: bool  # the outermost frame was reached


class _Memo(dict[int, T]):
    """A hit runs no Python code, which is what lets the C unwinder use it."""

    def __init__(self, find: Callable[[int], T]) -> None:
        self._find = find

    def __missing__(self, address: int) -> T:
        self[address] = found = self._find(address)
        return found


@dataclass(frozen=True, slots=True)
class _Era:
    frames: _Memo[tuple[Frame, ...]]
    functions: _Memo[Function]
    interrupted: _Memo[Rule | bool]
    calling: _Memo[Rule | bool]


class AddressSpace:
    def __init__(
        self, regions: Iterable[Region], files: Files, weaver: FrameWeaver | None = None
    ) -> None:
        self._interpreted = InterpretedStacks(weaver) if weaver else None
        self._regions = list(regions)
        self._mappings = Mappings(self._regions)
        self._files = files
        self._loaded: dict[Region, tuple[Binary, int] | None] = {}
        self._pieces: dict[tuple[Region, Extent], Function] = {}
        self._eras: dict[int, _Era] = {}

    def frames(self, address: int, time: int) -> tuple[Frame, ...]:
        """The functions inlined at `address`, innermost first, and last the real one."""
        return self._era(time).frames[address]

    def function(self, address: int, time: int) -> Function:
        return self._era(time).functions[address]

    def callee_before(self, return_address: int, time: int) -> int | None:
        """Where the call before that address leads, if it is a direct one."""
        if not (loaded := self._load(self._mappings.region(return_address - 1, time))):
            return None
        binary, bias = loaded
        return (callee := isa.callee_before(binary.elf, return_address - bias)) and callee + bias

    def code(self, region: Region) -> memoryview | None:
        """The bytes of a region, as its file has them."""
        loaded = self._load(region)
        return loaded[0].elf.at(region.offset, region.end - region.start) if loaded else None

    def unwind(self, stack: Stack, time: int) -> Unwound:
        """An interpreter's frames have negative addresses."""
        walk = self._unwind_native(stack, time)
        if not self._interpreted:
            return walk
        return Unwound(*self._interpreted.walk(stack, walk, self.native_unwinder(time)))

    def native_unwinder(self, time: int) -> NativeUnwinder:
        return self._native_unwinder(self._era(time), time)

    def _unwind_native(self, stack: Stack, time: int) -> Unwound:
        if len(stack.registers) >= _REGISTERS and (stack.memory or not stack.callchain):
            era = self._era(time)
            is_marked = stack.memory.endswith(registry.STACK_MARKS)
            if is_marked and (walk := registry.unwind(stack, self._native_unwinder(era, time))):
                return Unwound(*walk)
            found = _unwind.unwind(stack.registers, stack.memory, era.interrupted, era.calling)
            return tuple.__new__(Unwound, found)  # its constructor is Python code
        chain = stack.callchain or ((stack.ip,) if stack.ip else ())
        return Unwound((*chain[:1], *(each - 1 for each in chain[1:] if each)), (), False)

    def _native_unwinder(self, era: _Era, time: int) -> NativeUnwinder:
        def frame_size(address: int) -> int | None:
            loaded = self._load(self._mappings.region(address, time))
            return loaded[0].frame_size(address - loaded[1]) if loaded else None

        return NativeUnwinder(
            lambda state, memory: _unwind.unwind(state, memory, era.interrupted, era.calling),
            lambda address: era.functions[address].frame.name,
            frame_size,
            partial(self._path_at, time),
            lambda state, memory, code: _unwind.unwind_until(
                state, memory, era.interrupted, era.calling, (code.start, code.stop)
            ),
        )

    def _path_at(self, time: int, address: int) -> str:
        region = self._mappings.region(address, time)
        return region.path if region else ""

    def _era(self, time: int) -> _Era:
        number = bisect_right(self._mappings.changes, time)
        if (era := self._eras.get(number)) is not None:
            return era
        if len(self._eras) == _CACHED_ERAS:
            del self._eras[next(iter(self._eras))]
        self._eras[number] = era = _Era(
            _Memo(partial(self._find_frames, time)),
            _Memo(partial(self._find_function, time)),
            _Memo(partial(self._find_rule, time, False)),
            _Memo(partial(self._find_rule, time, True)),
        )
        return era

    def _find_frames(self, time: int, address: int) -> tuple[Frame, ...]:
        if not self._interpreted:
            return self._find_native_frames(time, address)
        if address < 0:
            return (self._interpreted.frame(address),)
        path, hides = self._path_at(time, address), self._interpreted.weaver.hides
        return tuple(
            replace(each, hidden=True, internal=True)
            if hides(Code(each.name, each.file, path))
            else each
            for each in self._find_native_frames(time, address)
        )

    def _find_native_frames(self, time: int, address: int) -> tuple[Frame, ...]:
        frames = [self.function(address, time).frame]
        loaded = self._load(self._mappings.region(address, time))
        if loaded and (info := loaded[0].debug_info):
            is_verbatim = loaded[0].in_function_table(address - loaded[1])
            for scope in info.scopes(address - loaded[1])[1:]:
                name = names.Verbatim(scope.name) if is_verbatim else scope.name
                frame = Frame(names.readable(name) or UNKNOWN.name, scope.file, scope.line)
                if frame != frames[-1]:  # GCC splits a function, then inlines the part back
                    frames.append(registry.classified(frame, loaded[0].path, loaded[0]))
        return tuple(reversed(frames))

    def _find_function(self, time: int, address: int) -> Function:
        region = self._mappings.region(address, time)
        if region and (loaded := self._load(region)):
            binary, bias = loaded
            if extent := binary.extent(address - bias):
                if (region, extent) not in self._pieces:
                    self._pieces[region, extent] = _describe(binary, extent, bias)
                return self._pieces[region, extent]
        if address >= _KERNEL_START:
            listed, name = self._kernel.find(address), "[kernel]"
        elif region and not is_anonymous(region):
            # Nothing says where the function starts, and a span for each address says less.
            name = posixpath.basename(region.path.removesuffix(" (deleted)"))
            listed, name = None, name if name.startswith("[") else f"[{name}]"
        else:
            listed, name = self._find_jit(address), "[jit]" if region else UNKNOWN.name
        path = _KERNEL_REGION if address >= _KERNEL_START else ""
        if listed:
            return Function(registry.classified(listed.frame, path), listed.start, listed.end)
        frame = registry.classified(Frame(printable(name)), path or (region.path if region else ""))
        return Function(frame, address, address + 1)

    def _find_rule(self, time: int, is_call: bool, address: int) -> Rule | bool:
        region = self._mappings.region(address, time)
        if loaded := self._load(region):
            return rule_at(loaded[0], address - loaded[1], is_call)
        if is_anonymous(region) if region else self._find_jit(address):
            return FRAME_POINTER
        # In a missing file or the [uprobes] page, a frame pointer could skip callers unnoticed.
        return region is not None

    def _load(self, region: Region | None) -> tuple[Binary, int] | None:
        """The region's file, and what the loader added to its link-time addresses."""
        if region is None:
            return None
        if region not in self._loaded:
            binary = self._open(region)
            bias = _bias(binary, region) if binary else None
            self._loaded[region] = (binary, bias) if binary and bias is not None else None
        return self._loaded[region]

    def _open(self, region: Region) -> Binary | None:
        if region.start >= _KERNEL_START or (fd := self._files.mapped(region)) is None:
            return None
        try:
            binary = registry.open_binary(fd, region.path, self._files)
        except InputError as error:
            log.warning("%s", printable(error.cause))
            return None
        finally:
            os.close(fd)
        # Old recordings pad every build ID with zeros to 20 bytes.
        if region.build_id and region.build_id.rstrip("0") != binary.build_id[:40].rstrip("0"):
            log.warning("%s is not the build that ran, so it is not used", printable(region.path))
            return None
        return binary

    def _find_jit(self, address: int) -> ListedSymbol | None:
        return next(filter(None, (each.find(address) for each in self._jit_symbols)), None)

    @cached_property
    def _jit_symbols(self) -> list[JitSymbols]:
        return registry.jit_symbols(self._regions, self._files)

    @cached_property
    def _kernel(self) -> KernelSymbols:
        symbols = KernelSymbols(self._files.kernel_symbols())
        for region in self._regions:
            # A recording notes where one symbol was, which tells another boot's list from its own.
            anchor = region.path.removeprefix(_KERNEL_REGION)
            if anchor not in ("", region.path) and not symbols.has(anchor, region.offset):
                return KernelSymbols(None)
        return symbols


def _bias(binary: Binary, region: Region) -> int | None:
    """lld lets segments share a page of the file, so the one that overlaps most is the one."""
    end = region.offset + region.end - region.start
    overlaps = [
        (min(end, each.offset + each.size) - max(region.offset, each.offset), each)
        for each in binary.elf.segments
        if each.executable
    ]
    size, segment = max(overlaps, key=lambda each: each[0], default=(0, None))
    if segment is None or size <= 0:
        return None
    return region.start - region.offset + segment.offset - segment.address


def _describe(binary: Binary, extent: Extent, bias: int) -> Function:
    parent = parent_of(binary, extent)
    whole = parent or extent
    frame = Frame(binary.name(whole))
    if scopes := binary.debug_info.scopes(whole.start) if binary.debug_info else None:
        frame = Frame(frame.name, scopes[0].file, scopes[0].line)
    elif binary.function_table:
        frame = Frame(frame.name, *binary.function_table.source(whole.start))
    frame = registry.classified(frame, binary.path, binary)
    is_cold = parent is not None or names.is_cold(extent.name)
    return Function(frame, extent.start + bias, extent.end + bias, extent.is_plt, is_cold)
