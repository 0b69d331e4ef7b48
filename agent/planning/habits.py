"""What a file's code may do that does not go with probes, judged without running it."""

from ..binaries.binary import Binary
from ..disassembly.system_calls import Number, SystemCall, system_calls
from ..model.plan import Habits

_PROT_EXEC = 4
_MREMAP_FIXED = 2
_MAP_FIXED = 0x10 | 0x100000  # or MAP_FIXED_NOREPLACE
_MAP_DENYWRITE = 0x800  # which only a dynamic loader asks for
_NEAR = 2048  # bytes: the same function, or the helper beside it
_NODE = "4node25MapStaticCodeToLargePages"
# Dynamic loaders and HotSpot map code at addresses that they name, but never over other code.
_HARMLESS = ("_dl_debug_state", "JNI_CreateJavaVM")
# These make their system calls in ways that `system_calls` cannot follow.
_MOVERS = {
    "__bolt_hugify_self": "BOLT's -hugify",
    "__hugetlbfs_setup_elflink": "libhugetlbfs",
    "hugetlbfs_unlinked_fd": "libhugetlbfs",
    "MapStaticCodeToLargePages": "iodlr",
    "MapDSOToLargePages": "iodlr",
}


def habits(binary: Binary) -> Habits:
    if _has_symbol(binary, _NODE):
        return Habits(is_node=True)
    if any(_defines(binary, name) for name in _HARMLESS):
        return Habits()
    calls = system_calls(binary)
    return Habits(
        moves_code=_known_mover(binary) or _own_mover(calls),
        opens_perf_events=any(each.number is Number.PERF_EVENT_OPEN for each in calls),
    )


def _defines(binary: Binary, name: str) -> bool:
    return any(each.is_defined for each in binary.dynamic_table.search(name))


def _has_symbol(binary: Binary, text: str) -> bool:
    return any(next(table.search(text), None) for table in binary.own_tables)


def _known_mover(binary: Binary) -> str:
    if b"hugify" in bytes(binary.elf.data(".note.bolt_info")[: 1 << 16]):  # its command line
        return "it uses BOLT's -hugify"
    if "lpstub" in binary.elf.sections:
        return "it uses iodlr"
    return next((f"it uses {by}" for name, by in _MOVERS.items() if _has_symbol(binary, name)), "")


def _own_mover(calls: list[SystemCall]) -> str:
    """To replace its code, a program has to put executable memory at an address that it names."""
    executable = [
        each.address
        for each in calls
        if each.number in (Number.MMAP, Number.MPROTECT) and _is_executable(each)
    ]
    for each in calls if executable else ():
        flags = each.arguments[3]
        if each.number is Number.MREMAP and flags & _MREMAP_FIXED and flags < 8:
            return "it makes memory executable, and calls mremap with MREMAP_FIXED"
        is_fixed = each.number is Number.MMAP and flags & _MAP_FIXED and not flags & _MAP_DENYWRITE
        if is_fixed and any(abs(address - each.address) < _NEAR for address in executable):
            return "it maps executable memory with MAP_FIXED"
    return ""


def _is_executable(call: SystemCall) -> bool:
    return bool(call.arguments[2] & _PROT_EXEC) and call.arguments[2] < 8
