"""What libjvm.so itself tells: its version, and where its globals lie."""

import posixpath
import re
from dataclasses import dataclass

import msgspec

from ...binaries.binary import Binary
from ...model.interpreter import Interpreter

NAME = "hotspot"
VERSIONS = (17, 21, 25)
_EXPORTED = "gHotSpotVM"
_VERSION = re.compile(rb" VM \(((\d{1,3})[\w.+~-]{0,48})\) for linux")
# In the order of struct hotspot_globals in bpf/src/runtimes/hotspot.c.
_STAMPED = (
    "_ZN13CompileBroker15_compilation_idE",
    "_ZN9metaspace13InternalStats17_num_arena_deathsE",
    "_ZN8VMThread17_cur_vm_operationE",
)
_BOOT_LOADER = "_ZN15ClassLoaderData27_the_null_class_loader_dataE"
_OPERATION = re.compile(r"_ZTV\d+VM_(\w{1,64})", re.ASCII)
_VTABLE_HEADER = 16
_MAX_SYMBOLS = 1024


@dataclass(frozen=True, slots=True)
class Library:
    """Addresses are link-time ones."""

    version: int
    exported: dict[str, int]  # gHotSpotVM*
    unloads: int  # counts the class loaders that have been freed
    boot_loader: int
    operations: dict[int, str]  # what the VM thread can do at a safepoint, by vtable


def is_libjvm(path: str) -> bool:
    return posixpath.basename(path.removesuffix(" (deleted)")) == "libjvm.so"


def recognise(binary: Binary) -> Interpreter | None:
    if not is_libjvm(binary.path) or not (exported := _symbols(binary, _EXPORTED)):
        return None
    banner = _VERSION.search(binary.elf.data(".rodata"))
    version = banner[1].decode() if banner else "of unknown version"
    if not banner or int(banner[2]) not in VERSIONS:
        known = ", ".join(map(str, VERSIONS))
        refusal = f"it runs HotSpot {version}, and Java frames need one of {known}"
        return Interpreter(NAME, version, refusal=refusal, language="Java")
    found = {name: _symbols(binary, name).get(name, 0) for name in (*_STAMPED, _BOOT_LOADER)}
    code = next((each for each in binary.elf.segments if each.executable), None)
    if not code or not all(found.values()):
        refusal = f"{binary.path} is stripped; install the JVM's debug symbols for Java frames"
        return Interpreter(NAME, version, refusal=refusal, language="Java")
    operations = {
        address + _VTABLE_HEADER: named[1]
        for name, address in _symbols(binary, "VM_", "_ZTV").items()
        if (named := _OPERATION.fullmatch(name))
    }
    library = Library(int(banner[2]), exported, found[_STAMPED[1]], found[_BOOT_LOADER], operations)
    words = tuple(found[name] for name in _STAMPED)
    facts = msgspec.msgpack.encode(library)
    return Interpreter(
        NAME, version, "stamp_hotspot", words, facts, code.address - code.offset, language="Java"
    )


def _symbols(binary: Binary, text: str, prefix: str = "") -> dict[str, int]:
    found = (each for table in binary.tables for each in table.search(text))
    wanted = [each for each in found if each.is_defined and each.name.startswith(prefix or text)]
    return {each.name: each.start for each in wanted[:_MAX_SYMBOLS]}
