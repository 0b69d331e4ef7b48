"""A record in the rings, as bytes: struct stack_record, cut to what was written."""

import ctypes
import struct
from typing import NamedTuple

from . import layout

StrandId = tuple[int, int]  # struct strand_key

PERF_HEADER_BYTES = 12  # struct perf_event_header, and the size of the raw data
_PREFIX = struct.Struct("QQQQIIH")
PREFIX_BYTES = _PREFIX.size
HEADER_BYTES = ctypes.sizeof(layout.RecordHeader)


class Prefix(NamedTuple):
    """The first fields of a record, which are enough to choose it by."""

    time: int
    coroutine: int
    id: int
    sequence: int
    pid: int
    tid: int
    kind: int

    @classmethod
    def of(cls, record: bytes, offset: int = 0) -> "Prefix":
        return cls._make(_PREFIX.unpack_from(record, offset))

    @property
    def strand(self) -> StrandId:
        return self.coroutine, self.id


def strand_id(key: layout.StrandKey) -> StrandId:
    return key.coroutine, key.id


def header_of(record: bytes) -> layout.RecordHeader:
    return layout.RecordHeader.from_buffer_copy(record)


def without_stack(record: bytes) -> bytes:
    return record[:HEADER_BYTES]
