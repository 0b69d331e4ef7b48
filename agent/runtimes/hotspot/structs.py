"""The JVM's structures, as the tables that libjvm.so exports for debuggers describe them."""

from collections import Counter
from collections.abc import Iterable, Mapping

from ...model.interpreter import Query
from ..memory import ProcessMemory

_BLOCK = 4096  # each read is a message to the agent, and neighbouring fields are wanted too
_MAX_ENTRIES = 4096
_MAX_STRIDE = 256
_MAX_NAME = 96


class UnreadableError(Exception):
    """The JVM's memory is gone, or does not hold what was expected."""


class Vm:
    """Fields and types go by their names in HotSpot's source: `Method::_code`."""

    def __init__(self, exported: Mapping[str, int], bias: int, memory: ProcessMemory) -> None:
        self._memory = memory
        self._exported = {name: address + bias for name, address in exported.items()}
        self._rereads: Counter[int] = Counter()
        self._offsets: dict[str, int] = {}
        self._statics: dict[str, int] = {}
        fields = self._table("Struct", "TypeName", "FieldName", "IsStatic", "Offset", "Address")
        types = self._table("Type", "TypeName", "Size")
        strings = sorted({row[0] for row in fields + types} | {row[1] for row in fields})
        self._prefetch((each, _MAX_NAME) for each in strings)
        names = {each: self.text(each) for each in strings}
        for owner, name, is_static, offset, address in fields:
            key = f"{names[owner]}::{names[name]}"
            if is_static & 0xFFFFFFFF:
                self._statics[key] = address
            else:
                self._offsets[key] = offset
        self._sizes = {names[name]: size for name, size in types}

    def has(self, field: str) -> bool:
        return field in self._offsets

    def offset(self, *spellings: str) -> int:
        """Of a field, under whichever name this version has for it."""
        for field in spellings:
            if field in self._offsets:
                return self._offsets[field]
        raise UnreadableError

    def size(self, type_name: str) -> int:
        if type_name not in self._sizes:
            raise UnreadableError
        return self._sizes[type_name]

    def static(self, field: str) -> int:
        return self.number(self._statics.get(field, 0))

    def field(self, address: int, field: str, size: int = 8, signed: bool = False) -> int:
        return self.number(address + self.offset(field), size, signed)

    def fresh_field(self, address: int, field: str, size: int = 8) -> int:
        """Read later than all else. An answer is remembered by its query, so each is longer."""
        address += self.offset(field)
        length = size + self._rereads[address]
        self._rereads[address] += 1
        if length >= _BLOCK or not (data := self._memory.read(address, length)):
            raise UnreadableError
        return int.from_bytes(data[:size], "little")

    def number(self, address: int, size: int = 8, signed: bool = False) -> int:
        return int.from_bytes(self.read(address, size), "little", signed=signed)

    def read(self, address: int, size: int) -> bytes:
        if len(data := self._readable(address, size)) != size:
            raise UnreadableError
        return data

    def text(self, address: int) -> str:
        return self._readable(address, _MAX_NAME).partition(b"\0")[0].decode("ascii", "replace")

    def _readable(self, address: int, size: int) -> bytes:
        """As many of those bytes as can be read."""
        skipped = address % _BLOCK
        if skipped + size <= _BLOCK:
            return self._memory.read(address - skipped, _BLOCK)[skipped : skipped + max(size, 0)]
        if size > _BLOCK:
            self._prefetch([(address, size)])
        data = bytearray()
        for block in _blocks(address, size):
            if not (more := self._memory.read(*block)):
                break
            data += more
        return bytes(data[skipped : skipped + size])

    def _prefetch(self, stretches: Iterable[tuple[int, int]]) -> None:
        self._memory.prefetch(block for each in stretches for block in _blocks(*each))

    def _table(self, kind: str, *columns: str) -> list[list[int]]:
        """Its rows, up to the one whose first column is null."""

        def exported(suffix: str) -> int:
            return self.number(self._exported.get(f"gHotSpotVM{kind}{suffix}", 0))

        start, stride = exported("s"), exported("EntryArrayStride")
        offsets = [exported(f"Entry{each}Offset") for each in columns]
        rows: list[list[int]] = []
        batch = 128
        while 0 < stride <= _MAX_STRIDE and len(rows) < _MAX_ENTRIES:
            data = self._readable(start + len(rows) * stride, batch * stride)
            for at in range(0, batch * stride, stride):
                row = [
                    int.from_bytes(data[at + each : at + each + 8], "little") for each in offsets
                ]
                if not row[0]:
                    return rows
                rows.append(row)
        raise UnreadableError


def _blocks(address: int, size: int) -> list[Query]:
    return [Query(at, _BLOCK) for at in range(address - address % _BLOCK, address + size, _BLOCK)]
