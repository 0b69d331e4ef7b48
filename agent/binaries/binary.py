"""One program or library: which function an address is in. Everything is read on demand."""

import gc
import os
import posixpath
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ...exporters.text import printable
from ..arch import isa
from . import _unwind, names
from .debug_files import mini_debug_info, separate_debug_file, shared_debug_file
from .debug_info import DebugInfo, has_debug_info
from .elf import Elf
from .files import Files
from .function_table import FunctionTable
from .symbols import Symbol, SymbolTable, best_alias, symbol_tables

CACHED_BINARIES = 64
CACHED_SECONDS = 60  # an entry keeps its file, and so a deleted layer, on the disk
CACHED_INFLATED_BYTES = 256 << 20
_MAX_UNSIZED = 1 << 16

Rule = bytes  # for unwinding one frame; only the C extension looks inside


@dataclass(frozen=True, slots=True)
class Extent:
    """One contiguous piece of a function, at link-time addresses."""

    start: int
    end: int
    name: str = ""  # mangled; empty when only the unwind table knows of it
    is_plt: bool = False


@dataclass(frozen=True, slots=True)
class UnwindEntry:
    start: int
    end: int
    has_landing_pads: bool
    previous: int  # where the function of the entry stored before this one starts


class Binary:
    def __init__(self, elf: Elf, files: Files, function_table: FunctionTable | None) -> None:
        self.elf = elf
        self.files = files
        self.used = 0.0
        self.own_tables = symbol_tables(elf)
        self.function_table = function_table
        self.inflated = 0

    @property
    def path(self) -> str:
        return self.elf.path

    @property
    def build_id(self) -> str:
        return self.elf.build_id

    @cached_property
    def tables(self) -> list[SymbolTable]:
        if ".symtab" in self.elf.sections:
            return self.own_tables
        stripped = self._debug_file or mini_debug_info(self.elf)
        return self.own_tables + (symbol_tables(stripped) if stripped else [])

    @property
    def has_local_symbols(self) -> bool:
        return bool(self.function_table) or len(self.tables) > bool(len(self.dynamic_table))

    @cached_property
    def debug_info(self) -> DebugInfo | None:
        elf = self._debug_file or self.elf
        if not has_debug_info(elf):
            return None
        info = DebugInfo(elf, shared_debug_file(elf, self.files))
        self.inflated += info.inflated
        return info

    def functions(self, text: str = "", fold_case: bool = False) -> Iterator[Symbol]:
        """Those whose mangled names contain `text`. Several tables may each list one."""
        if self.function_table:
            found = self.function_table.search(text, fold_case)
            yield from (each for each in found if self.elf.is_code(each.start))
        for table in self.tables:
            for symbol in table.search(text, fold_case):
                is_code = (
                    symbol.is_function and symbol.is_defined and self.elf.is_code(symbol.start)
                )
                if is_code and symbol.name and not self.in_function_table(symbol.start):
                    yield symbol

    def in_function_table(self, address: int) -> bool:
        return self.function_table is not None and self.function_table.covering(address) is not None

    def extent(self, address: int) -> Extent | None:
        if self.function_table and (symbol := self.function_table.covering(address)):
            return Extent(symbol.start, symbol.end, symbol.name)
        if stub := isa.plt.stub_at(self.elf, address):
            return Extent(*stub, self._stub_target(stub[0]), is_plt=True)
        if symbols := [each for table in self.tables for each in table.covering(address)]:
            start = max(each.start for each in symbols)
            symbol = best_alias([each for each in symbols if each.start == start])
            return Extent(symbol.start, symbol.end, symbol.name)
        entry = self.unwind_entry(address)
        if unsized := self._unsized(address, entry):
            return unsized
        return Extent(entry.start, entry.end) if entry else None

    def name(self, extent: Extent) -> str:
        """As a span is named."""
        if not extent.name:
            return f"{printable(posixpath.basename(self.path))}+{extent.start:#x}"
        return names.readable(extent.name) + ("@plt" if extent.is_plt else "")

    def label(self, address: int) -> str:
        return self.name(self.extent(address) or Extent(address, address))

    def unwind_entry(self, address: int) -> UnwindEntry | None:
        entries = (table.entry(address) for table in self._unwind_tables())
        return next((UnwindEntry(*each) for each in entries if each), None)

    def unwind_rule(self, address: int) -> Rule | None:
        return next(filter(None, (table.rule(address) for table in self._unwind_tables())), None)

    def frame_size(self, address: int) -> int | None:
        """Bytes from the stack pointer up to the return address; -1 if they vary."""
        if self.function_table and self.in_function_table(address):
            return self.function_table.frame_size(address)
        if not (rule := self.unwind_rule(address)):
            return None
        size = _unwind.frame_size(rule)
        return -1 if size is None else size

    def _unwind_tables(self) -> Iterator[_unwind.Table]:
        yield self._eh_frame
        yield self._debug_frame

    @cached_property
    def _eh_frame(self) -> _unwind.Table:
        section = self.elf.sections.get(".eh_frame")
        return _unwind.Table(self.elf.data(".eh_frame"), section.address if section else 0, False)

    @cached_property
    def _debug_frame(self) -> _unwind.Table:
        data = self.elf.data(".debug_frame") or (self._debug_file or self.elf).data(".debug_frame")
        self.inflated += len(data)
        return _unwind.Table(data, 0, True)

    @cached_property
    def _debug_file(self) -> Elf | None:
        return None if has_debug_info(self.elf) else separate_debug_file(self.elf, self.files)

    def _unsized(self, address: int, entry: UnwindEntry | None) -> Extent | None:
        """Assembly often gives no size. Nameless code may lie between it and the next symbol."""
        neighbours = [table.neighbours(address) for table in self.tables]
        before = [symbol for symbol, _ in neighbours if symbol]
        symbol = max(before, key=lambda each: (each.start, each.end), default=None)
        if not symbol or symbol.end > symbol.start or (entry and symbol.start < entry.start):
            return None
        bounds = [start for _, start in neighbours]
        bounds += [entry.end if entry else self._eh_frame.next_start(symbol.start)]
        end = min(filter(None, (*bounds, symbol.start + _MAX_UNSIZED)))
        if not entry:
            end = isa.end_of_flow(self.elf, symbol.start, end)
        return Extent(symbol.start, end, symbol.name) if address < end else None

    def _stub_target(self, start: int) -> str:
        if not (relocation := isa.plt.stub_relocation(self.elf, start)):
            return ""
        kind, index, addend = relocation
        if kind == isa.plt.IRELATIVE:
            found = [each for table in self.tables for each in table.covering(addend)]
            ifuncs = [each for each in found if each.is_ifunc]
            return best_alias(ifuncs).name if ifuncs else ""
        dynamic = self.dynamic_table
        return dynamic[index].name if index < len(dynamic) else ""

    @property
    def dynamic_table(self) -> SymbolTable:
        return SymbolTable(self.elf.data(".dynsym"), self.elf.data(".dynstr"))


_cache: OrderedDict[tuple[object, ...], Binary] = OrderedDict()


def cached_binary(
    fd: int, path: str, files: Files, read_table: Callable[[Elf], FunctionTable | None]
) -> Binary:
    """Leaves `fd` to the caller. `files` serves for debug files until the next such call."""
    status = os.fstat(fd)
    path = path.removesuffix(" (deleted)")
    # Not by build ID alone: one tenant could then forge the symbols of another's program.
    key = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, path
    if not (binary := _cache.pop(key, None)):
        elf = Elf.of_descriptor(fd, path)
        binary = Binary(elf, files, read_table(elf))
    binary.files, binary.used = files, time.monotonic()
    cached = len(_cache)
    while _cache and (
        len(_cache) >= CACHED_BINARIES
        or binary.used - next(iter(_cache.values())).used > CACHED_SECONDS
        or sum(each.inflated for each in _cache.values()) > CACHED_INFLATED_BYTES
    ):
        _cache.popitem(last=False)
    if len(_cache) < cached:
        gc.collect()  # cycles would keep the files open until the next full collection
    _cache[key] = binary
    return binary
