"""The structure of one ELF file. Whatever a header claims, no view reaches past the file."""

import io
import mmap
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import zstandard
from elftools.elf.structs import ELFStructs

from ..arch import abi
from ..errors import InputError

MAX_HEADERS = 4096
MAX_INFLATED = 512 << 20

_PF_X, _PF_W = 1, 2
_SHF_COMPRESSED = 0x800
_ZLIB, _ZSTD = 1, 2
_NT_GNU_BUILD_ID = 3
_DT_SONAME = 14
EMPTY = memoryview(b"")

_STRUCTS: Any = ELFStructs(little_endian=True, elfclass=64)
_STRUCTS.create_basic_structs()
_STRUCTS.create_advanced_structs(e_machine=abi.ELF_MACHINE)


@dataclass(frozen=True, slots=True)
class Segment:
    address: int
    offset: int
    size: int  # in the file
    executable: bool = False
    writable: bool = False


@dataclass(frozen=True, slots=True)
class ElfSection:
    address: int
    data: memoryview  # as stored
    compressed: bool = False
    entry_size: int = 0


class Elf:
    def __init__(self, image: mmap.mmap | bytes, path: str) -> None:
        self.image = image
        self.path = path
        self._view = memoryview(image)
        if image[:4] != b"\x7fELF":
            script = "It is a script: trace its interpreter, or the program that it starts."
            hint = script if image[:2] == b"#!" else "Name a compiled program or library."
            raise InputError(f"{path} is not an ELF file", hint, reason="bad_binary")
        if len(image) < 64:
            raise self.damaged("its header is cut short")
        header = _STRUCTS.Elf_Ehdr.parse(image[:64]) if image[4:6] == b"\2\1" else None
        if header is None or header.e_machine != abi.ELF_MACHINE:
            cause = f"{path} is not an {abi.DISPLAY_NAME} program"
            raise InputError(cause, "Only 64-bit x86 code can be traced.", reason="bad_binary")
        self.entry: int = header.e_entry
        self._programs = self._headers(_STRUCTS.Elf_Phdr, header.e_phoff, header.e_phnum, 56)
        self.segments = [self._segment(each) for each in self._programs if each.p_type == "PT_LOAD"]
        self._section_headers = self._headers(_STRUCTS.Elf_Shdr, header.e_shoff, header.e_shnum, 64)
        self.sections = self._sections(header.e_shstrndx)

    @classmethod
    def of_descriptor(cls, fd: int, path: str) -> "Elf":
        try:
            return cls(mmap.mmap(fd, 0, access=mmap.ACCESS_READ), path)
        except ValueError:  # an empty file cannot be mapped
            return cls(b"", path)
        except OSError as error:
            cause = f"cannot read {path}: {error.strerror}"
            raise InputError(cause, reason="bad_binary") from None

    def damaged(self, what: str) -> InputError:
        cause = f"{self.path} is damaged: {what}"
        return InputError(cause, "Install or build it again.", reason="bad_binary")

    def at(self, offset: int, size: int) -> memoryview:
        return self._view[offset : offset + max(0, size)]

    def read(self, address: int, size: int) -> memoryview:
        """Up to `size` bytes at a link-time address, ending with their segment."""
        if not (segment := self.segment_at(address)):
            return EMPTY
        skip = address - segment.address
        return self.at(segment.offset + skip, min(size, segment.size - skip))

    def segment_at(self, address: int) -> Segment | None:
        for segment in self.segments:
            if 0 <= address - segment.address < segment.size:
                return segment
        return None

    def is_code(self, address: int) -> bool:
        segment = self.segment_at(address)
        return segment is not None and segment.executable

    def code(self) -> Iterator[tuple[int, memoryview]]:
        """The address and the bytes of each executable segment."""
        return ((s.address, self.at(s.offset, s.size)) for s in self.segments if s.executable)

    def offset_of(self, address: int) -> int | None:
        segment = self.segment_at(address)
        return address - segment.address + segment.offset if segment else None

    def address_of(self, offset: int) -> int | None:
        for segment in self.segments:
            if 0 <= offset - segment.offset < segment.size:
                return offset - segment.offset + segment.address
        return None

    def program_header(self, kind: str) -> Segment | None:
        return next((self._segment(each) for each in self._programs if each.p_type == kind), None)

    def is_library(self) -> bool:
        """Some can also be run, as glibc can."""
        tags = self._dynamic_tags()
        return _DT_SONAME in tags or (bool(tags) and not self.program_header("PT_INTERP"))

    def _dynamic_tags(self) -> dict[int, int]:
        if not (dynamic := self.program_header("PT_DYNAMIC")):
            return {}
        table = self.at(dynamic.offset, min(dynamic.size, MAX_HEADERS * 16) & ~15)
        return dict(struct.iter_unpack("<QQ", table))

    def thread_local_size(self) -> int:
        """Of its block of thread-local variables, with the padding up to an aligned end."""
        for each in self._programs:
            if each.p_type == "PT_TLS":
                return int(each.p_memsz + -(each.p_vaddr + each.p_memsz) % (each.p_align or 1))
        return 0

    def data(self, name: str) -> memoryview:
        """A section's contents, inflated. Empty when it is absent, broken or too large."""
        if section := self.sections.get(name):
            if not section.compressed:
                return section.data
            if len(section.data) < 24:
                return EMPTY
            method, size = struct.unpack_from("<I4xQ", section.data)
            return _inflate(method, section.data[24:], size)
        section = self.sections.get(name.replace(".debug_", ".zdebug_"))
        if section and bytes(section.data[:4]) == b"ZLIB":
            return _inflate(_ZLIB, section.data[12:], int.from_bytes(section.data[4:12]))
        return EMPTY

    def notes(self, section: str, owner: bytes, kind: int) -> Iterator[bytes]:
        data, position = self.data(section), 0
        while position + 12 <= len(data):
            name_size, size, found = struct.unpack_from("<III", data, position)
            start = position + 12 + (name_size + 3 & ~3)
            if found == kind and data[position + 12 : position + 11 + name_size] == owner:
                yield bytes(data[start : start + size])
            position = start + (size + 3 & ~3)

    @cached_property
    def build_id(self) -> str:
        for name in self.sections:
            if name.startswith(".note"):
                for note in self.notes(name, b"GNU", _NT_GNU_BUILD_ID):
                    return note[:64].hex()
        return ""

    @property
    def may_inflate(self) -> bool:
        """Whether another reader of this file could find a compressed section in it."""
        return (
            len(self._section_headers) == MAX_HEADERS
            or any(each.sh_flags & _SHF_COMPRESSED for each in self._section_headers)
            or any(".zdebug" in name for name in self.sections)
        )

    def _segment(self, header: Any) -> Segment:
        size = max(0, min(header.p_filesz, len(self.image) - header.p_offset))
        size = min(size, (1 << 64) - 1 - header.p_vaddr)
        flags = bool(header.p_flags & _PF_X), bool(header.p_flags & _PF_W)
        return Segment(header.p_vaddr, header.p_offset, size, *flags)

    def _headers(self, layout: Any, offset: int, count: int, size: int) -> list[Any]:
        table = self.at(offset, min(count, MAX_HEADERS) * size)
        stream = io.BytesIO(table)
        return [layout.parse_stream(stream) for _ in range(len(table) // size)]

    def _sections(self, names_index: int) -> dict[str, ElfSection]:
        headers = self._section_headers
        if not 0 < names_index < len(headers):
            return self._sections_from_segments()
        names = headers[names_index]
        strings = self.at(names.sh_offset, names.sh_size)
        return {
            string_at(strings, each.sh_name, 256): ElfSection(
                each.sh_addr,
                self.at(each.sh_offset, each.sh_size),
                bool(each.sh_flags & _SHF_COMPRESSED),
                each.sh_entsize,
            )
            for each in headers
            if each.sh_type not in ("SHT_NULL", "SHT_NOBITS")
        }

    def _sections_from_segments(self) -> dict[str, ElfSection]:
        """A program runs without section headers; the loader's own tables then stand in."""
        sections = {
            f".note.{index}": ElfSection(each.p_vaddr, self.at(each.p_offset, each.p_filesz))
            for index, each in enumerate(self._programs)
            if each.p_type == "PT_NOTE"
        }
        if index := self.program_header("PT_GNU_EH_FRAME"):
            start = bytes(self.at(index.offset, 8))
            if start[:2] == b"\x01\x1b":  # version 1, with a 32-bit relative pointer
                address = index.address + 4 + int.from_bytes(start[4:], "little", signed=True)
                sections[".eh_frame"] = ElfSection(address, self.read(address, len(self.image)))
        if tags := self._dynamic_tags():
            strings, symbols, size = (tags.get(tag, 0) for tag in (5, 6, 10))
            # No tag gives the number of symbols, but every linker puts another table next.
            end = min((at for at in tags.values() if at > symbols and self.read(at, 1)), default=0)
            if strings and symbols and end:
                sections[".dynstr"] = ElfSection(strings, self.read(strings, size))
                sections[".dynsym"] = ElfSection(symbols, self.read(symbols, end - symbols))
        return sections


def string_at(table: memoryview, offset: int, limit: int = 4096) -> str:
    text = bytes(table[offset : offset + limit]).partition(b"\0")[0]
    return text.decode(errors="surrogateescape")


def _inflate(method: int, data: memoryview, size: int) -> memoryview:
    if not 0 < size <= MAX_INFLATED:
        return EMPTY
    if method == _ZLIB:
        try:
            return memoryview(zlib.decompressobj().decompress(data, size))
        except zlib.error:
            return EMPTY
    if method == _ZSTD:
        try:
            reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
            return memoryview(reader.read(size))
        except zstandard.ZstdError:
            return EMPTY
    return EMPTY
