"""The JVM's generated code: which blob an address is in, and what was inlined there."""

import struct
from bisect import bisect_left
from dataclasses import dataclass

from .streams import Stream
from .structs import UnreadableError, Vm

_MAX_HEAPS = 8
_MAX_HOPS = 1024
_FREE_SEGMENT = 0xFF
_MAX_SITE_BYTES = 1 << 20
_MAX_INLINED = 64
_SCOPE_BYTES = 10  # two numbers
_MAX_FRAME_WORDS = 1 << 16


@dataclass(frozen=True, slots=True)
class CompiledMethod:
    """What an `nmethod` has beyond other blobs."""

    method: int
    compile_id: int
    entry: int  # where its prologue starts
    # When it is deoptimized, return addresses are replaced by these and kept in the frame.
    deopt_handlers: tuple[int, int]
    original_pc_offset: int
    sites: range  # of its PcDesc array
    scopes: int
    metadata: int


@dataclass(frozen=True, slots=True)
class Blob:
    name: str
    code: range
    frame_size: int  # in bytes, with the return address; 0 if it has no fixed size
    frame_complete: int  # the address from which the frame is whole
    compiled: CompiledMethod | None


@dataclass(frozen=True, slots=True)
class _Heap:
    memory: range
    segment_map: int
    shift: int


class CodeCache:
    def __init__(self, vm: Vm, version: int) -> None:
        self._vm, self._version = vm, version
        self.bounds = range(vm.static("CodeCache::_low_bound"), vm.static("CodeCache::_high_bound"))
        queue = vm.static("AbstractInterpreter::_code")
        start = vm.field(queue, "StubQueue::_stub_buffer")
        self.interpreter = range(start, start + vm.field(queue, "StubQueue::_buffer_limit", 4))
        self.call_stub_return = vm.static("StubRoutines::_call_stub_return_address")
        heaps = vm.static("CodeCache::_heaps")
        count = min(vm.field(heaps, "GrowableArrayBase::_len", 4), _MAX_HEAPS)
        array = vm.field(heaps, "GrowableArray<int>::_data")
        self._heaps = [self._heap(vm.number(array + 8 * index)) for index in range(count)]
        self._at: dict[int, Blob | None] = {}
        self._blobs: dict[int, Blob] = {}
        self._sites: dict[range, tuple[list[int], list[int]]] = {}

    def blob_at(self, address: int) -> Blob | None:
        if address not in self._at:
            try:
                blob = self._find(address)
            except UnreadableError:
                blob = None
            self._at[address] = blob if blob and address in blob.code else None
        return self._at[address]

    def code(self, start: int, end: int) -> bytes:
        try:
            return self._vm.read(start, end - start)
        except UnreadableError:
            return b""

    def is_site(self, blob: Blob, address: int) -> bool:
        """Whether the compiler noted a safepoint there: a poll, or the end of a call."""
        offsets, _ = self._sites_of(blob)
        at = bisect_left(offsets, address - blob.code.start)
        return offsets[at : at + 1] == [address - blob.code.start]

    def scopes(self, blob: Blob, address: int) -> list[int]:
        """The methods that are running at that site, innermost first. Empty where none is noted."""
        vm, compiled = self._vm, blob.compiled
        offsets, positions = self._sites_of(blob)
        at = bisect_left(offsets, address - blob.code.start)
        position = positions[at] if self.is_site(blob, address) else 0
        found: list[int] = []
        while compiled and position > 0:
            stream = Stream(vm.read(compiled.scopes + position, _SCOPE_BYTES), self._version)
            position, method = stream.unsigned(), stream.unsigned()
            if not method or len(found) == _MAX_INLINED:
                raise UnreadableError
            found.append(vm.number(compiled.metadata + 8 * (method - 1)))
        return found

    def _sites_of(self, blob: Blob) -> tuple[list[int], list[int]]:
        """The offset in the code of each, in order, and the position of its innermost scope."""
        vm, sites = self._vm, blob.compiled.sites if blob.compiled else range(0)
        if sites not in self._sites:
            self._sites[sites] = [], []
            if 0 < sites.stop - sites.start <= _MAX_SITE_BYTES:
                data = self.code(sites.start, sites.stop)
                self._sites[sites] = (
                    _column(data, vm.offset("PcDesc::_pc_offset"), sites.step),
                    _column(data, vm.offset("PcDesc::_scope_decode_offset"), sites.step),
                )
        return self._sites[sites]

    def _heap(self, address: int) -> _Heap:
        vm = self._vm
        memory = address + vm.offset("CodeHeap::_memory")
        return _Heap(
            range(vm.field(memory, "VirtualSpace::_low"), vm.field(memory, "VirtualSpace::_high")),
            vm.field(address + vm.offset("CodeHeap::_segmap"), "VirtualSpace::_low"),
            vm.field(address, "CodeHeap::_log2_segment_size", 4) % 32,
        )

    def _find(self, address: int) -> Blob | None:
        """Each byte of a heap's map says how many segments to go back towards the block's start."""
        vm = self._vm
        if not (heap := next((each for each in self._heaps if address in each.memory), None)):
            return None
        segment = (address - heap.memory.start) >> heap.shift
        for _ in range(_MAX_HOPS):
            back = vm.number(heap.segment_map + segment, 1)
            if back in (0, _FREE_SEGMENT) or back > segment:
                break
            segment -= back
        block = heap.memory.start + (segment << heap.shift)
        if back or not vm.field(block, "HeapBlock::Header::_used", 1):
            return None
        if block not in self._blobs:
            self._blobs[block] = self._blob(block + vm.size("HeapBlock"))
        return self._blobs[block]

    def _blob(self, address: int) -> Blob:
        vm = self._vm
        name = vm.text(vm.field(address, "CodeBlob::_name"))
        if vm.has("CodeBlob::_code_begin"):
            start = vm.field(address, "CodeBlob::_code_begin")
            end = vm.field(address, "CodeBlob::_code_end")
            complete = vm.field(address, "CodeBlob::_frame_complete_offset", 4, signed=True)
        else:
            start = address + vm.field(address, "CodeBlob::_code_offset", 4)
            end = address + vm.field(address, "CodeBlob::_data_offset", 4)
            complete = vm.field(address, "CodeBlob::_frame_complete_offset", 2, signed=True)
        words = vm.field(address, "CodeBlob::_frame_size", 4)
        return Blob(
            name,
            range(start, end),
            8 * words if words < _MAX_FRAME_WORDS else 0,
            start + complete,
            self._compiled(address, start) if name in ("nmethod", "native nmethod") else None,
        )

    def _compiled(self, address: int, code: int) -> CompiledMethod:
        vm = self._vm

        def own(field: str, size: int = 4) -> int:
            return vm.field(address, f"nmethod::_{field}", size, signed=size == 4)

        if vm.has("nmethod::_immutable_data"):  # its tables lie outside the code cache
            tables = own("immutable_data", 8)
            method, entry = own("method", 8), code + own("verified_entry_offset", 2)
            handlers = (
                address + own("deopt_handler_offset"),
                address + own("deopt_mh_handler_offset"),
            )
            scopes = end = tables + own("scopes_data_offset")
            metadata = vm.field(address, "CodeBlob::_mutable_data")
            metadata += vm.field(address, "CodeBlob::_relocation_size", 4)
        else:
            tables = address
            method = vm.field(address, "CompiledMethod::_method")
            entry = own("verified_entry_point", 8)
            handlers = (
                vm.field(address, "CompiledMethod::_deopt_handler_begin"),
                vm.field(address, "CompiledMethod::_deopt_mh_handler_begin"),
            )
            scopes = vm.field(address, "CompiledMethod::_scopes_data_begin")
            end, metadata = address + own("dependencies_offset"), address + own("metadata_offset")
        sites = range(tables + own("scopes_pcs_offset"), end, max(vm.size("PcDesc"), 8))
        original = own("orig_pc_offset")
        return CompiledMethod(
            method, own("compile_id"), entry, handlers, original, sites, scopes, metadata
        )


def _column(data: bytes, offset: int, stride: int) -> list[int]:
    return [struct.unpack_from("<i", data, at)[0] for at in range(offset, len(data) - 3, stride)]
