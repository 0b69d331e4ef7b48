"""Places where a probe does harm, or nothing, whatever instruction is there."""

import struct
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from ..arch.isa import Instruction
from ..binaries.binary import Binary
from ..binaries.elf import MAX_HEADERS, Elf

_DT_TEXTREL, _DT_FLAGS, _DF_TEXTREL = 22, 30, 4
_RSEQ = struct.Struct("<8xQQ8x")  # struct rseq_cs: where a sequence starts, and its length
_RELOCATION = struct.Struct("<Q8xq")

_Stretch = tuple[range, str]  # and why it must get no probe
_surveys: WeakKeyDictionary[Binary, list[_Stretch]] = WeakKeyDictionary()


def hazard(binary: Binary, instruction: Instruction) -> str:
    """Why no probe may go there; empty if one may."""
    segment = binary.elf.segment_at(instruction.ip)
    if segment and segment.writable:
        return "its code is writable, and the kernel puts no probe in such code"
    if binary not in _surveys:
        _surveys[binary] = list(_survey(binary))
    for stretch, why in _surveys[binary]:
        if stretch.start < instruction.next_ip and instruction.ip < stretch.stop:
            return why
    return ""


def _survey(binary: Binary) -> Iterator[_Stretch]:
    elf = binary.elf
    for sequence in _sequences(elf):
        yield sequence, "it is in a restartable sequence"
    symbols = (each for table in binary.own_tables for each in table.search("BORINGSSL_bcm_text_"))
    bounds = {each.name.rpartition("_")[2]: each.start for each in symbols if each.is_defined}
    if "start" in bounds and "end" in bounds:
        yield range(bounds["start"], bounds["end"]), "BoringSSL's FIPS module hashes that code"
    if _has_text_relocations(elf):  # the kernel would run the instruction as the file has it
        why = "the loader rewrites it (text relocations)"
        if ".rela.dyn" not in elf.sections or ".relr.dyn" in elf.sections:
            yield range(1 << 63), why
        yield from ((range(at, at + 1), why) for at, _ in _relocations(elf) if elf.is_code(at))


def _relocations(elf: Elf) -> Iterator[tuple[int, int]]:
    """The address and the addend of each."""
    table = elf.data(".rela.dyn")
    return _RELOCATION.iter_unpack(table[: len(table) - len(table) % _RELOCATION.size])


def _has_text_relocations(elf: Elf) -> bool:
    if not (dynamic := elf.program_header("PT_DYNAMIC")):
        return False
    table = elf.at(dynamic.offset, min(dynamic.size, MAX_HEADERS * 16) & ~15)
    tags = dict(struct.iter_unpack("<QQ", table))
    return _DT_TEXTREL in tags or bool(tags.get(_DT_FLAGS, 0) & _DF_TEXTREL)


def _sequences(elf: Elf) -> list[range]:
    """A stepped instruction runs elsewhere, where the kernel would not restart the sequence."""
    if not (section := elf.sections.get("__rseq_cs")):
        return []
    data = section.data[: min(len(section.data), 1 << 20) // _RSEQ.size * _RSEQ.size]
    addends = {at: to for at, to in _relocations(elf) if 0 <= at - section.address < len(data)}
    sequences = []
    for index, (stored, length) in enumerate(_RSEQ.iter_unpack(data)):
        start = addends.get(section.address + index * _RSEQ.size + 8, stored)
        sequences.append(range(start, start + length))
    return sequences
