"""The unwinder, against the calls that a single-stepped program really made."""

import struct
from collections import Counter

import pytest

from support.elf_files import BASE, addresses, host_files, regions
from support.programs import build
from support.stepped_stacks import stacks, stopped_at_int3
from tailsnap.agent.decode.address_space import AddressSpace
from tailsnap.agent.model.snapshot import Region, Stack
from tailsnap.agent.targets.regions import read_regions

NOW = "-Wl,-z,now"  # lazy binding takes most of the steps, so one build is enough for it
BUILDS = {
    "gcc": ("gcc",),
    "static": ("gcc", "-static"),
    "frame pointers": ("gcc", NOW, "-fno-omit-frame-pointer", "-no-pie", "-fcf-protection"),
    "debug_frame only": ("gcc", NOW, "-fno-asynchronous-unwind-tables", "-gz"),
    "clang and lld": ("clang", NOW, "-fuse-ld=lld"),
}


def outcomes(compiler, *flags):
    """For each step: the innermost function, how the stack compares, and whether it is complete."""
    with stopped_at_int3(build("exit_shapes.c", *flags, compiler=compiler)) as pid:
        space = AddressSpace(read_regions(pid), host_files())
        for stack, callers in stacks(pid):
            unwound, truth = space.unwind(stack, 0), (stack.ip, *callers)
            found = unwound.addresses[: len(truth)]
            verdict = (
                "right" if found == truth else "short" if found == truth[: len(found)] else "wrong"
            )
            # glibc's table for it describes the stack that it is about to switch to.
            if (name := space.frames(stack.ip, 0)[-1].name) != "__longjmp":
                yield name, verdict, unwound.complete


@pytest.mark.parametrize("how", BUILDS.values(), ids=BUILDS)
def test_every_instruction_unwinds_to_its_true_callers(how):
    seen = set(outcomes(*how))
    assert {"on_signal", "compare", "realigns", "has_cold_part"} <= {name for name, _, _ in seen}
    assert not [each for each in seen if each[1:] != ("right", True)]


@pytest.mark.parametrize(
    "how",
    [
        ("musl-gcc",),
        ("musl-gcc", "-static"),
        ("gcc", NOW, "-g0", "-fno-asynchronous-unwind-tables"),
    ],
    ids=["musl", "static musl", "no tables"],
)
def test_code_without_unwind_tables_unwinds_by_its_epilogues(how):
    verdicts = Counter(verdict for _, verdict, _ in outcomes(*how))
    assert verdicts["right"] / verdicts.total() > (0.98 if how[0] == "musl-gcc" else 0.9)
    assert not verdicts["wrong"]


def stack_at(ip, *words, sp=0x7000, bp=0):
    registers = (0,) * 6 + (bp, sp) + (0,) * 8 + (ip,)
    return Stack(ip, registers=registers, memory=struct.pack(f"<{len(words)}Q", *words))


@pytest.fixture
def program():
    return build("exit_shapes.c")


def test_jit_code_unwinds_by_frame_pointers_into_native_code(program):
    space = AddressSpace([*regions(program), Region(1, 0x1000, 0x2000, 0, "//anon")], host_files())
    caller = BASE + addresses(program)["leaf"] + 1
    unwound = space.unwind(stack_at(0x1100, 0, 0x7018, 0x1200, 0, caller, bp=0x7008), 0)
    assert unwound.addresses == (0x1100, 0x11FF, caller - 1)
    assert unwound.stack_pointers == (0x7000, 0x7018, 0x7028)
    assert not unwound.complete


@pytest.mark.parametrize(("path", "name"), [("[uprobes]", "[uprobes]"), ("/gone/a.so", "[a.so]")])
def test_no_callers_are_guessed_from_code_that_cannot_be_read(program, path, name):
    space = AddressSpace([*regions(program), Region(1, 0x1000, 0x2000, 0, path)], host_files())
    caller = BASE + addresses(program)["leaf"] + 1
    unwound = space.unwind(stack_at(0x1080, 0, caller, bp=0x7000), 0)
    assert (unwound.addresses, unwound.complete) == ((0x1080,), False)
    assert [frame.name for frame in space.frames(0x1080, 0)] == [name]


def test_a_looping_chain_or_a_return_address_outside_code_ends_the_stack():
    space = AddressSpace([Region(1, 0x1000, 0x2000, 0, "//anon")], host_files())
    assert space.unwind(stack_at(0x1100, 0x7000, 0x1200, bp=0x7000), 0).addresses == (
        0x1100,
        0x11FF,
    )
    assert space.unwind(stack_at(0x1100, 0, 0xDEAD, bp=0x7000), 0).addresses == (0x1100,)


def test_a_callchain_needs_no_registers():
    unwound = AddressSpace([], host_files()).unwind(Stack(10, callchain=(10, 20, 30)), 0)
    assert unwound.addresses == (10, 19, 29)
