"""The outer layer of perf.data: its header, its sections, and the stream of records."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from ...errors import InputError
from ...perf.format import (
    FILE_HEADER,
    MAGIC,
    PIPE_HEADER_SIZE,
    RECORD_HEADER,
    SECTION,
    U64,
    Feature,
    Malformed,
    RecordType,
)

MAX_ATTRS = 4096
MAX_SECTION_BYTES = 256 << 20
MAX_EXPANDED_BYTES = 32 << 30
# A 64 KB stack still takes a dozen bytes compressed, and no real record takes less than one.
MAX_EXPANSION = 5000
_SLICE = 512  # of compressed input, which bounds what one step can expand to

_WANTED = frozenset(Feature)
_RECORD_AGAIN = "Record it again with `perf record`, or pass the output of `perf script`."


@dataclass(slots=True)
class Header:
    data_start: int
    data_end: int
    attrs: list[tuple[bytes, bytes]] = field(default_factory=list)  # each with its ids
    features: dict[int, bytes] = field(default_factory=dict)
    problem: str = ""


def too_large(limit: str) -> InputError:
    return InputError(
        f"the recording is past the limit of {limit}", "Record less.", reason="too_large"
    )


def read_header(file: BinaryIO) -> Header:
    size = os.fstat(file.fileno()).st_size
    head = os.pread(file.fileno(), FILE_HEADER.size, 0)
    if head.startswith(MAGIC[::-1]):
        raise InputError("the recording comes from a big-endian machine", _RECORD_AGAIN)
    if not head.startswith(MAGIC):
        raise InputError("this is not a perf.data file", _RECORD_AGAIN)
    if head[8:16] == U64.pack(PIPE_HEADER_SIZE):
        return Header(PIPE_HEADER_SIZE, size)
    if len(head) < FILE_HEADER.size:
        raise InputError("the recording ends inside its header", _RECORD_AGAIN)
    _, _, entry_size, attrs_at, attrs_size, start, length, _, _, bitmap = FILE_HEADER.unpack(head)
    header = Header(min(start, size), min(start + length, size) if length else size)
    sections = _Sections(file.fileno(), size)
    try:
        header.attrs = _attrs(sections, sections.read(attrs_at, attrs_size), entry_size)
    except Malformed:
        raise InputError("the recording's list of events is damaged", _RECORD_AGAIN) from None
    if not length and size > start:
        header.problem = "perf did not finish the recording"
        return header
    present = [bit for bit in range(256) if bitmap[bit // 8] >> bit % 8 & 1]
    try:
        table = sections.read(start + length, len(present) * SECTION.size)
        for feature, (offset, count) in zip(present, SECTION.iter_unpack(table), strict=True):
            if feature in _WANTED:
                header.features[feature] = sections.read(offset, count)
            elif offset + count > size:
                raise Malformed
    except Malformed:
        header.problem = "the recording is cut short"
    return header


class _Sections:
    def __init__(self, fd: int, size: int) -> None:
        self._fd, self._size, self._total = fd, size, 0

    def read(self, offset: int, count: int) -> bytes:
        if offset + count > self._size:
            raise Malformed
        self._total += count
        if self._total > MAX_SECTION_BYTES:
            raise too_large(f"{MAX_SECTION_BYTES >> 20} MB of headers")
        return os.pread(self._fd, count, offset)


def _attrs(sections: _Sections, table: bytes, entry_size: int) -> list[tuple[bytes, bytes]]:
    if entry_size <= SECTION.size or len(table) % entry_size:
        raise Malformed
    if len(table) // entry_size > MAX_ATTRS:
        raise too_large(f"{MAX_ATTRS} events")
    entries = (table[at : at + entry_size] for at in range(0, len(table), entry_size))
    return [
        (entry[: -SECTION.size], sections.read(*SECTION.unpack(entry[-SECTION.size :])))
        for entry in entries
    ]


class Records:
    """Yields (type, misc, body). Samples that are not compressed go to `scan_samples` instead.

    The body of an AUXTRACE record includes the trace that follows it. When the stream breaks
    off, iteration ends and `problem` says why.
    """

    def __init__(
        self, file: BinaryIO, start: int, end: int, scan_samples: Callable[[int, int, int], int]
    ) -> None:
        """`scan_samples(fd, start, end)` takes one or more, and says where it stopped."""
        self._file, self._start, self._end = file, start, end
        self._scan_samples = scan_samples
        self.problem = ""

    def __iter__(self) -> Iterator[tuple[int, int, bytes]]:
        read, position = self._file.read, self._file.seek(self._start)
        inflater, sample, perfs_own = None, int(RecordType.SAMPLE), int(RecordType.HEADER_ATTR)
        while head := read(min(RECORD_HEADER.size, self._end - position)):
            kind, misc, size = RECORD_HEADER.unpack(head.ljust(RECORD_HEADER.size, b"\xff"))
            if size < RECORD_HEADER.size:
                self.problem = f"the recording is damaged at byte {position}"
                return
            if position + size > self._end:
                self.problem = "the recording is cut short"
                return
            if kind == sample:
                stop = self._scan_samples(self._file.fileno(), position, self._end)
                if stop == position:
                    self.problem = "the recording is cut short"
                    return
                position = self._file.seek(stop)
                continue
            body = read(size - RECORD_HEADER.size)
            offset, position = position + RECORD_HEADER.size, position + size
            if kind < perfs_own:
                yield kind, misc, body
            elif kind in (RecordType.COMPRESSED, RecordType.COMPRESSED2):
                inflater = inflater or _Inflater()
                if kind == RecordType.COMPRESSED2:
                    body = body[8:][: int.from_bytes(body[:8], "little")]
                try:
                    yield from inflater.records(body)
                except Malformed:
                    self.problem = f"the compressed data is damaged at byte {offset}"
                    return
            else:
                width = {RecordType.AUXTRACE: 8, RecordType.HEADER_TRACING_DATA: 4}.get(kind, 0)
                following = int.from_bytes(body[:width], "little")
                if following > self._end - position:
                    self.problem = "the recording is cut short"
                payload = read(min(following, self._end - position))
                position += len(payload)
                yield kind, misc, body + payload
        if inflater and inflater.pending:
            self.problem = "the recording is cut short"


class _Inflater:
    """All the compressed records of a file are one zstd stream, cut at any byte."""

    def __init__(self) -> None:
        import zstandard

        self._error = zstandard.ZstdError
        self._stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
        self._taken = self._given = self._records = 0
        self.pending = b""

    def records(self, compressed: bytes) -> Iterator[tuple[int, int, bytes]]:
        for start in range(0, len(compressed), _SLICE):
            data, at = self.pending + self._expand(compressed[start : start + _SLICE]), 0
            while at + RECORD_HEADER.size <= len(data):
                kind, misc, size = RECORD_HEADER.unpack_from(data, at)
                if size < RECORD_HEADER.size:
                    raise Malformed
                if at + size > len(data):
                    break
                self._records += 1
                if self._records > self._taken + MAX_EXPANSION:
                    raise too_large("one record for each compressed byte")
                yield kind, misc, data[at + RECORD_HEADER.size : at + size]
                at += size
            self.pending = data[at:]

    def _expand(self, compressed: bytes) -> bytes:
        try:
            data = self._stream.decompress(compressed)
        except self._error:
            raise Malformed from None
        self._taken += len(compressed)
        self._given += len(data)
        if self._given > min(MAX_EXPANDED_BYTES, MAX_EXPANSION * self._taken):
            raise too_large(f"{MAX_EXPANDED_BYTES >> 30} GB or {MAX_EXPANSION:,} times expanded")
        return data
