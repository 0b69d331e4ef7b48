"""Where a file makes a given system call, and with which flags. A rule of thumb: it reads only the
few instructions before each call, so it misses an argument that was worked out further away."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from ..arch import isa
from ..binaries import _symbols
from ..binaries.binary import Binary
from ..binaries.elf import Elf
from ..binaries.symbols import Symbol

_MAX_SITES = 256  # of one kind
_MAX_WRAPPER = 256  # bytes from a wrapper's start to its `syscall`

Number = isa.system_calls.Number


@dataclass(frozen=True, slots=True)
class SystemCall:
    number: Number
    address: int
    arguments: tuple[int, ...]  # the first four: the bits that each is seen to be given


def system_calls(binary: Binary) -> list[SystemCall]:
    """Through libc's wrappers, imported or linked in, through `syscall()`, or inline."""
    elf, imports, found = binary.elf, _imports(binary), []
    wrappers: dict[Number, set[int]] = {number: set() for number in Number}
    generic = {each.start for each in _defined(binary, "syscall")}
    functions = _Functions(binary)
    for address, is_generic in isa.system_calls.inline(elf):
        if is_generic:
            generic.update(functions.start_before(address))
        number, *arguments = isa.system_calls.kernel_arguments(elf, address)
        if number in wrappers:
            found.append(SystemCall(Number(number), address, tuple(arguments)))
            wrappers[Number(number)].update(functions.start_before(address))
    for number, starts in wrappers.items():
        name = number.name.lower()
        starts |= {each.start for each in _defined(binary, name)}
        for address in _callers(elf, imports[name], starts):
            given = isa.system_calls.function_arguments(elf, address)
            found.append(SystemCall(number, address, given[:4]))
    for address in _callers(elf, imports["syscall"], generic):
        number, *arguments = isa.system_calls.function_arguments(elf, address)
        if number in wrappers:
            found.append(SystemCall(Number(number), address, tuple(arguments)))
    return found


class _Functions:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary

    def start_before(self, address: int) -> list[int]:
        """Of the function around `address`, if it is short enough to be a wrapper."""
        if extent := self._binary.extent(address):
            starts = [extent.start]
        else:
            starts = self._call_targets[: bisect_right(self._call_targets, address)][-1:]
        return [start for start in starts if address - start < _MAX_WRAPPER]

    @cached_property
    def _call_targets(self) -> list[int]:
        """A stripped musl has neither symbols nor unwind tables."""
        return isa.system_calls.call_targets(self._binary.elf)


def _defined(binary: Binary, name: str) -> Iterator[Symbol]:
    symbols = (each for table in binary.own_tables for each in table.search(name))
    return (each for each in symbols if each.name == name and each.is_defined)


def _callers(elf: Elf, through_slots: list[int], starts: set[int]) -> Iterator[int]:
    """Of an import, given the branches through its slots, and of the functions at `starts`."""
    targets = set(starts)
    for address in through_slots:
        if stub := isa.plt.stub_at(elf, address):
            targets.add(stub[0])
        else:
            yield address
    for target in islice(targets, 8):
        for address in isa.branches_to(elf, target, _MAX_SITES):
            if isa.target(next(isa.decode(elf, address, address + isa.MAX_LENGTH))):
                yield address


def _imports(binary: Binary) -> dict[str, list[int]]:
    """The branches through the slots of each wrapper."""
    slots = {
        name: {*_import_slots(binary, name), *_import_slots(binary, f"{name}64")}
        for name in ("syscall", *(number.name.lower() for number in Number))
    }
    branches = isa.system_calls.branches_through(
        binary.elf, set().union(*slots.values()), _MAX_SITES
    )
    return {name: [at for slot in own for at in branches[slot]] for name, own in slots.items()}


def _import_slots(binary: Binary, name: str) -> Iterator[int]:
    elf, table = binary.elf, binary.dynamic_table
    for index in _symbols.search(elf.data(".dynsym"), elf.data(".dynstr"), name.encode(), False):
        if table[index].name == name and not table[index].is_defined:
            # No relocation has a resolver at address 0, so these are the symbol's own.
            yield from isa.plt.ifunc_slots(elf, 0, [index])
