"""The stubs and slots through which calls reach other files, and an IFUNC's implementation."""

import re
import struct
from collections.abc import Iterator

from ..interface import ObjectFile

_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
_RELOCATION = struct.Struct("<QIIq")
GLOB_DAT, JUMP_SLOT, IRELATIVE = 6, 7, 37
DTPMOD64, TPOFF64, TLSDESC = 16, 18, 36
# jmp *slot(%rip), perhaps after endbr64, mold's load of an index, and a bnd prefix
_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)


def stub_at(elf: ObjectFile, address: int) -> tuple[int, int] | None:
    """The start and end of the stub that holds `address`."""
    for section in filter(None, map(elf.sections.get, _SECTIONS)):
        if 0 <= address - section.address < len(section.data):
            # Stubs that cannot bind lazily are a jump and a two-byte nop.
            size = 8 if re.match(rb"\xff\x25....\x66\x90", section.data, re.DOTALL) else 16
            start = address - (address - section.address) % size
            return start, start + size
    return None


def stub_relocation(elf: ObjectFile, start: int) -> tuple[int, int, int] | None:
    """Type, symbol index and addend of the relocation that fills the slot of a stub."""
    if not (jump := _JUMP.match(elf.read(start, 20))):
        return None
    slot = start + jump.end() + int.from_bytes(jump[1], "little", signed=True)
    for _, kind, symbol, addend in _relocations(elf, 0, struct.pack("<Q", slot % (1 << 64))):
        return kind, symbol, addend
    return None


def ifunc_slots(elf: ObjectFile, resolver: int, symbols: list[int]) -> list[int]:
    """Where the loader stores what `resolver` returns. `symbols` are its indexes in .dynsym."""
    keys = [struct.pack("<IIQ", IRELATIVE, 0, resolver)]
    keys += [struct.pack("<II", kind, each) for each in symbols for kind in (GLOB_DAT, JUMP_SLOT)]
    return [slot for key in keys for slot, *_ in _relocations(elf, 8, key)]


def slots(elf: ObjectFile, kind: int, symbol: int) -> Iterator[tuple[int, int]]:
    """The address and addend of each relocation of this type against an index in .dynsym."""
    for slot, _, _, addend in _relocations(elf, 8, struct.pack("<II", kind, symbol)):
        yield slot, addend


def _relocations(elf: ObjectFile, field: int, key: bytes) -> Iterator[tuple[int, int, int, int]]:
    """Those with `key` at byte `field`. A large program has a million, too many to unpack."""
    for name in (".rela.plt", ".rela.iplt", ".rela.dyn"):
        table = elf.data(name)
        for found in re.finditer(re.escape(key), table):
            start = found.start() - field
            if start % _RELOCATION.size == 0 and start + _RELOCATION.size <= len(table):
                yield _RELOCATION.unpack_from(table, start)
