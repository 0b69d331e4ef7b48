"""Names, files and lines for addresses."""

import re
from dataclasses import replace

import pytest

from support.elf_files import (
    BASE,
    LIBRARIES,
    addresses,
    disassembly,
    frames,
    host_files,
    output,
    regions,
    source_line,
    stripped,
)
from support.programs import TARGETS, build
from tailsnap.agent.binaries import names
from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.decode.address_space import AddressSpace
from tailsnap.agent.model.call_events import Frame
from tailsnap.agent.model.snapshot import Region

KERNEL = 0xFFFFFFFF81000000
LAYOUTS = {
    "pie": ("gcc",),
    "fixed": ("gcc", "-no-pie", "-gdwarf-4"),
    "static": ("gcc", "-static-pie"),
    "gold": ("gcc", "-fuse-ld=gold"),
    "lld": ("clang", "-fuse-ld=lld"),
    "musl": ("musl-gcc",),
}


@pytest.mark.parametrize("how", LAYOUTS.values(), ids=LAYOUTS)
def test_a_function_has_its_name_and_source_in_every_layout(how):
    program, source = build("exit_shapes.c", *how[1:], compiler=how[0]), TARGETS / "exit_shapes.c"
    expected = (Frame("has_switch", str(source), source_line(source, "int has_switch")),)
    for address in disassembly(program, "--disassemble=has_switch"):
        assert frames(program, address) == expected


@pytest.mark.parametrize("flags", [("gcc",), ("clang",), ("gcc", "-flto")])
def test_inlined_functions_come_before_their_holder(flags):
    program = build("trigger_shapes.c", *flags[1:], compiler=flags[0])
    code = disassembly(program)
    (address,) = (at for at in code if re.match(r"imul +\$0x4d", code[at]))
    assert [frame.name for frame in frames(program, address)] == ["innermost", "vanishes", "holder"]
    line = source_line(TARGETS / "trigger_shapes.c", "void innermost")
    assert frames(program, address)[0].line == line


def test_without_symbols_a_function_is_named_after_its_start(tmp_path):
    program = build("exit_shapes.c")
    bare, known = stripped(program, tmp_path), addresses(program)
    assert frames(bare, known["has_switch"] + 9) == (
        Frame(f"exit_shapes+{known['has_switch']:#x}"),
    )


def test_a_symbol_without_a_size_does_not_name_the_code_after_it():
    program = build("hazards_x86_64.S")
    known = addresses(program)
    assert frames(program, known["unsized_return"])[0].name == "unsized"
    assert frames(program, known["nameless"])[0].name == "[hazards_x86_64]"


def test_a_cold_part_belongs_to_its_function_with_or_without_symbols(tmp_path):
    program = build("exit_shapes.c")
    known = addresses(program)
    for file in (program, stripped(program, tmp_path)):
        space = AddressSpace(regions(file), host_files())
        hot, cold = (
            space.function(BASE + known[name], 0)
            for name in ("has_cold_part", "has_cold_part.cold")
        )
        assert (cold.frame, cold.is_cold, hot.is_cold) == (hot.frame, True, False)
        assert cold.start == BASE + known["has_cold_part.cold"]


@pytest.mark.parametrize("flags", [(), ("-fuse-ld=lld",), ("-Wl,-z,ibtplt",)])
def test_plt_stubs_are_named_as_objdump_names_them(flags):
    program = build("exit_shapes.c", *flags)
    stubs = re.findall(r"^(\w+) <(\w+@plt)>:", output("objdump", "-d", program), re.MULTILINE)
    space = AddressSpace(regions(program), host_files())
    assert len(stubs) > 5
    for address, name in stubs:
        function = space.function(BASE + int(address, 16) + 5, 0)
        assert (function.frame.name, function.is_plt) == (name, True)


@pytest.mark.parametrize("name", ["write", "malloc", "free", "nanosleep", "pthread_mutex_lock"])
def test_of_several_aliases_the_public_one_is_shown(name):
    libc = f"{LIBRARIES}/libc.so.6"
    address = int(re.search(rf"(\w+) [TW] {name}@@", output("nm", "-D", libc))[1], 16)
    assert frames(libc, address)[-1].name == name


def test_a_library_without_section_headers_keeps_its_exported_names(tmp_path):
    library = build("exit_shapes.c", "-shared", "-fPIC")
    image = bytearray(library.read_bytes())
    image[40:48], image[60:64] = bytes(8), bytes(4)
    (bare := tmp_path / "bare.so").write_bytes(image)
    known = addresses(library)
    assert frames(bare, known["has_switch"]) == (Frame("has_switch"),)
    assert frames(bare, known["has_cold_part.cold"]) == (Frame("has_cold_part"),)


def test_stripped_go_keeps_its_names_and_lines(tmp_path):
    program, source = build("deep_calls.go"), TARGETS / "deep_calls.go"
    expected = Frame("main.(*Shop).Handle", str(source), source_line(source, "Handle() {"))
    for file in (program, stripped(program, tmp_path)):
        assert frames(file, addresses(program)[expected.name] + 20) == (expected,)


@pytest.mark.parametrize("name", ["main.part", "main.(*Cache).cold", "example.com/shop.cold"])
def test_a_go_name_is_not_taken_for_a_clone(name):
    assert names.readable(name) == name


def test_an_address_means_what_was_mapped_at_the_time():
    program = build("exit_shapes.c")
    (first,) = regions(program, time=10)
    later = Region(1, first.start, first.start + 4096, 0, "/gone/plugin.so", time=20)
    space = AddressSpace([replace(first, time=30), later, first], host_files())
    found = [
        space.frames(BASE + addresses(program)["leaf"], time)[0].name
        for time in (15, 20, 29, 30, 15)
    ]
    assert found == ["leaf", "[plugin.so]", "[plugin.so]", "leaf", "leaf"]
    assert space.frames(5, 15) == (Frame("[unknown]"),)
    assert (
        bytes(space.code(first)) == program.read_bytes()[first.offset :][: first.end - first.start]
    )


def test_another_build_of_a_file_names_nothing(caplog):
    program = build("exit_shapes.c")
    build_id = re.search(r"Build ID: (\w+)", output("readelf", "-n", program))[1]
    for recorded, name in ((build_id, "leaf"), ("ab" * 20, "[exit_shapes]")):
        space = AddressSpace(regions(program, build_id=recorded), host_files())
        assert space.frames(BASE + addresses(program)["leaf"], 0)[0].name == name
    assert "is not the build that ran" in caplog.text


@pytest.fixture
def files(tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "proc").mkdir()
    with LocalFiles(tmp_path) as opened:
        yield opened


@pytest.mark.parametrize(
    ("address", "frame"),
    [
        (0x1000, Frame("parse", "/app/a.js", 3)),
        (0x1100, Frame("parse", "/app/a.js", 3)),
        (0x1210, Frame("void Newer.method(int)")),
        (0x1300, Frame("bad \\xff\\x1b")),
        (0x1400, Frame("[jit]")),
        (0x1500, Frame("[jit]")),
    ],
)
def test_jit_code_is_named_from_the_perf_map(tmp_path, files, address, frame):
    (tmp_path / "tmp/perf-7.map").write_bytes(
        b"\xef\xbb\xbf1000 10 JS:~parse /app/a.js:3:15\r\n"
        b"0x1100 0x10 JS:*parse /app/a.js:3:15\n"
        b"nonsense\n\n"
        b"1208 20 older\n"
        b"1200 80 void Newer.method(int)\n"
        b"1300 10 bad \xff\x1b\n"
        b"1400 10 still being writ"
    )
    space = AddressSpace([Region(7, 0x1000, 0x2000, 0, "//anon")], files)
    assert space.frames(address, 0) == (frame,)


@pytest.mark.parametrize(
    ("text_was_at", "name"), [(KERNEL, "do_read"), (KERNEL + 4096, "[kernel]")]
)
def test_kernel_frames_are_named_only_from_their_own_boot(tmp_path, files, text_was_at, name):
    (tmp_path / "proc/kallsyms").write_text(
        "ffffffffc0000000 t in_module\t[ext4]\nffffffff81000000 T _text\n"
        "ffffffff81002000 t do_read.isra.0\nffffffff81003000 T next\n"
    )
    region = Region(-1, KERNEL, KERNEL + 0x10000, text_was_at, "[kernel.kallsyms]_text")
    assert AddressSpace([region], files).frames(KERNEL + 0x2010, 0) == (Frame(name),)
