"""Any bytes give symbols, probe plans and stacks, or a clear error."""

import random
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

from support.fuzzing import fuzz

with atheris.instrument_imports(include=["tailsnap"]):
    from support.elf_files import exercise, output
    from support.programs import build
    from tailsnap.agent.binaries import _unwind, names
    from tailsnap.agent.runtimes.go.table import GoTable


def try_input(data):
    """An ELF file; or, as small inputs are searched much faster, a name or one table."""
    if data.startswith(b"\x7fELF"):
        exercise(data)
    elif data.startswith(b"_"):
        name = data.partition(b"\0")[0].decode(errors="surrogateescape")
        names.is_spelling_of(names.fragment(names.readable(name)), name)
    elif data.startswith(b"\xf1") and len(data) >= 72:
        table = GoTable(memoryview(data), 0)
        for symbol in list(table.search(""))[:20]:
            table.frame_size(symbol.end - 1), table.source(symbol.start), table.flags(symbol.start)
    else:
        try_unwind_table(data)


def try_unwind_table(data):
    memory = struct.pack("<64Q", *(0x7000 + 16 * i for i in range(64)))
    for is_debug_frame in (False, True):
        table, address = _unwind.Table(memoryview(data), 0x10000, is_debug_frame), 0
        for _ in range(32):
            if not (address := table.next_start(address)) or not (entry := table.entry(address)):
                break
            rules = dict.fromkeys(range(0x6F00, 0x7500), table.rule(entry[1] - 1) or True)
            with suppress(KeyError):
                _unwind.unwind((0x7000,) * 17, memory, rules, rules)


def seeds():
    small = ("-Wl,-z,noseparate-code", "-Wl,-z,norelro")
    programs = [
        build("trigger_shapes.c", *small),
        build("trigger_shapes.c", *small, "-gz"),
        build("exit_shapes.c", *small, "-g0"),
        build("exit_shapes.c", *small, "-fno-asynchronous-unwind-tables", compiler="clang"),
        build("hazards_x86_64.S", *small),
        build("overloads.cc", *small, "-g0"),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for program in programs:
            yield program.read_bytes()
            output("objcopy", "-O", "binary", "-j", ".eh_frame", program, f"{folder}/table")
            yield Path(folder, "table").read_bytes()
    for program in (
        programs[-1],
        build("ledger.rs"),
        build("ledger.rs", "-Csymbol-mangling-version=v0"),
    ):
        mangled = [name for name in output("nm", "-j", program).split() if name[:2] in ("_Z", "_R")]
        yield from (name.encode() for name in random.Random(1).sample(mangled, 10))
    functions = struct.pack("<4I", 0, 16, 64, 0) + struct.pack(
        "<11I", 0, 0, 0, 0, 1, 1, 1, *[0] * 4
    )
    header = b"\xf1\xff\xff\xff\0\0\1\x08" + struct.pack("<8Q", 1, 1, 0, 72, 80, 72, 84, 88)
    yield header + b"main.f\0\0" + bytes(4) + b"\0\2\x40\0" + functions


fuzz(try_input, seeds())
