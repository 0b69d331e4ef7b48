"""Statically defined probes, as <sys/sdt.h> records them."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ..arch import abi
from ..model.plan import Operand
from .binary import Binary
from .elf import Elf

_NT_STAPSDT = 3


@dataclass(frozen=True, slots=True)
class UsdtProbe:
    provider: str
    name: str
    address: int  # link-time, as is the semaphore's
    semaphore: int
    arguments: tuple[str, ...]  # in the assembler's syntax, such as `-4@%edi`


def usdt_probes(elf: Elf) -> Iterator[UsdtProbe]:
    base = elf.sections.get(".stapsdt.base")
    for note in elf.notes(".note.stapsdt", b"stapsdt", _NT_STAPSDT):
        texts = note[24:4096].decode(errors="surrogateescape").split("\0")
        if len(texts) < 3:
            continue
        address, recorded_base, semaphore = struct.unpack_from("<3Q", note)
        moved = base.address - recorded_base if base and recorded_base else 0  # by prelinking
        semaphore = semaphore and semaphore + moved
        yield UsdtProbe(texts[0], texts[1], address + moved, semaphore, tuple(texts[2].split()))


def operand(binary: Binary, probe: UsdtProbe, argument: str) -> Operand | None:
    def addresses_of(name: str) -> set[int]:
        symbols = (each for table in binary.tables for each in table.search(name))
        return {each.start for each in symbols if each.name == name and each.is_defined}

    return abi.usdt_operand(argument, probe.address, addresses_of)
