"""Places where a probe does harm, or nothing, whatever instruction is there."""

import struct
from weakref import WeakKeyDictionary

from .binary import Binary
from .elf import MAX_HEADERS, Elf
from .x86_64 import Instruction

_DT_TEXTREL, _DT_FLAGS, _DF_TEXTREL = 22, 30, 4
_RELOCATED_BYTES = 4  # at the least
_RSEQ = struct.Struct("<8xQQ8x")  # struct rseq_cs: where a sequence starts, and its length
_RELOCATION = struct.Struct("<Q8xq")

_Survey = tuple[bool, list[tuple[range, str]]]
_surveys: WeakKeyDictionary[Binary, _Survey] = WeakKeyDictionary()


def hazard(binary: Binary, instruction: Instruction) -> str:
    """Why no probe may go there; empty if one may."""
    segment = binary.elf.segment_at(instruction.ip)
    if segment and segment.writable:
        return "its code is writable, and the kernel puts no probe in such code"
    if binary not in _surveys:
        _surveys[binary] = _survey(binary)
    has_text_relocations, stretches = _surveys[binary]
    # The kernel would run the instruction as the file has it.
    if has_text_relocations and instruction.len > _RELOCATED_BYTES:
        return "the loader rewrites the file's instructions (text relocations)"
    return next((why for stretch, why in stretches if instruction.ip in stretch), "")


def _survey(binary: Binary) -> _Survey:
    stretches = [(each, "it is in a restartable sequence") for each in _sequences(binary.elf)]
    symbols = (each for table in binary.own_tables for each in table.search("BORINGSSL_bcm_text_"))
    bounds = {each.name.rpartition("_")[2]: each.start for each in symbols if each.is_defined}
    if "start" in bounds and "end" in bounds:
        hashed = range(bounds["start"], bounds["end"])
        stretches.append((hashed, "BoringSSL's FIPS module checks a hash of that code"))
    return _has_text_relocations(binary.elf), stretches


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
    table = elf.data(".rela.dyn")
    relocations = _RELOCATION.iter_unpack(table[: len(table) - len(table) % _RELOCATION.size])
    addends = {at: addend for at, addend in relocations if 0 <= at - section.address < len(data)}
    sequences = []
    for index, (stored, length) in enumerate(_RSEQ.iter_unpack(data)):
        start = addends.get(section.address + index * _RSEQ.size + 8, stored)
        sequences.append(range(start, start + length))
    return sequences
