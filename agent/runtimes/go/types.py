"""The layout of Go's structures, from what reflection uses, which stripping keeps."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ...arch import abi
from ...binaries.elf import Elf

MAP, POINTER, STRING, STRUCT = 21, 22, 24, 25
# Offsets in internal/abi's Type, and in the types that start with it.
_KIND, _ELEMENT, _PACKAGE, _FIELDS, _MAP_GROUP = 23, 48, 48, 56, 64
_HASH, _NAME = 16, 40
_FIELD_BYTES = 24
_MAX_FIELDS = 256
_MAX_MATCHES = 4096


@dataclass(frozen=True, slots=True)
class Member:
    """From a pointer: for each of `loads`, add it and read a pointer; then add `offset`."""

    loads: tuple[int, ...]
    offset: int
    type: int  # the address of its description


class GoTypes:
    """A type is known by the link-time address of its description."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf

    def structure(self, package: str, *fields: str) -> int | None:
        """The one structure of `package` that has these fields, and some unexported one."""
        found = {
            address
            for name in self._occurrences(b"\0%c%b" % (len(package), package.encode()))
            for place in self._pointers_to(name)
            if self.kind(address := place - _PACKAGE) == STRUCT
            and self.fields(address).keys() >= set(fields)
        }
        return found.pop() if len(found) == 1 else None

    def pointer_to(self, name: str) -> int:
        """The pointer type, from a name such as `net.TCPConn`; 0 unless there is just one."""
        found = {
            address
            for text in self._names(f"*{name}")
            if 0 <= text - self._base < 2**31
            for place in self._occurrences((text - self._base).to_bytes(4, "little"))
            if self.kind(address := place - _NAME) == POINTER and self.size(address) == 8
        }
        return found.pop() if len(found) == 1 else 0

    def element(self, pointer: int) -> int:
        return self._word(pointer + _ELEMENT) if pointer else 0

    def through(self, pointer: int, *path: str) -> Member | None:
        return self.member(self.element(pointer), *path) if pointer else None

    def hash(self, address: int) -> int:
        """An interface's table has a copy. Unlike the address, it is the same in every process."""
        return self._half_word(address + _HASH) if address else 0

    def member(self, structure: int, *path: str) -> Member | None:
        member = Member((), 0, structure)
        for name in path:
            if self.kind(member.type) == POINTER:
                member = Member(
                    (*member.loads, member.offset), 0, self._word(member.type + _ELEMENT)
                )
            if not (field := self.fields(member.type).get(name)):
                return None
            member = Member(member.loads, member.offset + field.offset, field.type)
        return member

    def kind(self, address: int) -> int:
        return int.from_bytes(self._elf.read(address + _KIND, 1), "little") & 0x1F

    def size(self, address: int) -> int:
        return self._word(address)

    def group_of(self, map_type: int) -> int:
        """The structure that holds eight of a map's entries."""
        return self._word(map_type + _MAP_GROUP)

    def fields(self, address: int) -> dict[str, Member]:
        first, count = self._word(address + _FIELDS), self._word(address + _FIELDS + 8)
        if self.kind(address) != STRUCT or not 0 < count <= _MAX_FIELDS:
            return {}
        places = range(first, first + count * _FIELD_BYTES, _FIELD_BYTES)
        offsets = [self._word(place + 16) for place in places]
        # Go 1.18 doubles each offset, which puts the last of many fields past the end.
        shift = offsets[-1] > self.size(address)
        return {
            self._name(self._word(place)): Member((), offset >> shift, self._word(place + 8))
            for place, offset in zip(places, offsets, strict=True)
        }

    def _name(self, address: int) -> str:
        """A byte of flags, a length and the text."""
        length = int.from_bytes(self._elf.read(address + 1, 1), "little")
        return bytes(self._elf.read(address + 2, length)).decode(errors="replace")

    def _half_word(self, address: int) -> int:
        return int.from_bytes(self._elf.read(address, 4), "little")

    def _names(self, name: str) -> Iterator[int]:
        return (at - 1 for at in self._occurrences(b"%c%b" % (len(name), name.encode())))

    @cached_property
    def goroutine(self) -> int:
        return self.structure("runtime", "atomicstatus", "trackingSeq") or 0

    @cached_property
    def _base(self) -> int:
        """What the offsets of types' names count from. A type shares its pointer's name."""
        thread = self.member(self.goroutine, "m") if self.goroutine else None
        for text in self._names("*runtime.g") if thread else ():
            base = text - self._half_word(self.goroutine + _NAME)
            if thread and self._name(base + self._half_word(thread.type + _NAME)) == "*runtime.m":
                return base
        return 0

    def _word(self, address: int) -> int:
        return self._relocated.get(address) or int.from_bytes(self._elf.read(address, 8), "little")

    def _pointers_to(self, address: int) -> Iterator[int]:
        yield from (place for place, value in self._relocated.items() if value == address)
        yield from self._occurrences(address.to_bytes(8, "little"))

    def _occurrences(self, data: bytes) -> Iterator[int]:
        for segment in self._elf.segments:
            at = segment.offset - 1
            for _ in range(_MAX_MATCHES):
                if (at := self._elf.image.find(data, at + 1, segment.offset + segment.size)) < 0:
                    break
                yield segment.address + at - segment.offset

    @cached_property
    def _relocated(self) -> dict[int, int]:
        """lld leaves a PIE's pointers zero in the file."""
        table = self._elf.data(".rela.dyn")
        entries = struct.iter_unpack("<3Q", table[: len(table) // 24 * 24])
        return {place: value for place, kind, value in entries if kind == abi.RELATIVE_RELOCATION}
