"""Probe sites, against a single-stepped program and against objdump."""

import os
import re
from collections import Counter

import pytest

from support.elf_files import (
    LIBRARIES,
    addresses,
    binary,
    disassembly,
    offset,
    output,
    plan,
    stripped,
)
from support.programs import build, require
from support.stepping import step_through
from tailsnap.agent.errors import InputError
from tailsnap.agent.planning.plans import interpreter, return_site, runtime_sites

FUNCTIONS = """leaf has_cold_part direct_tail conditional_tail indirect_tail table_tail library_tail
has_switch interprets loops_from_the_top starts_with_sub recurses realigns""".split()  # noqa: SIM905
BUILDS = {
    "gcc": ("gcc",),
    "static": ("gcc", "-static"),
    "branch protection": ("gcc", "-no-pie", "-fno-pie", "-fcf-protection"),
    "frame pointers": ("gcc", "-fno-omit-frame-pointer", "-fno-plt"),
    "no tables": ("gcc", "-g0", "-fno-asynchronous-unwind-tables"),
    "clang and lld": ("clang", "-Os", "-fuse-ld=lld"),
    "musl": ("musl-gcc",),
}


def places(execution):
    """Each step with its file and its offset in that."""
    for step in execution.steps[execution.pid]:
        region = next(
            (each for each in execution.regions if each.start <= step.ip < each.end), None
        )
        yield step, region and region.path, region and step.ip - region.start + region.offset


def check_calls(execution, start, placement):
    """Plays the part of the BPF program, and gives the number of calls that it saw."""
    steps = [
        (step, at if path == str(execution.program) else None)
        for step, path, at in places(execution)
    ]
    returns, tail_calls = (
        {site.offset for site in sites} for sites in (placement.returns, placement.tail_calls)
    )
    calls = 0
    for index, (first, at) in enumerate(steps):
        if at != start or not steps[index - 1][0].is_call:
            continue
        calls += 1
        end = next(
            i
            for i in range(index, len(steps))
            if steps[i][0].is_return and steps[i][0].sp == first.sp
        )
        hits = Counter((at, first.sp - step.sp) for step, at in steps[index : end + 1])
        for site in (placement.entry, placement.cheap_entry):
            count = hits[site.offset, site.frame]
            assert count == 1 or (count and placement.loops_to_entry)
        assert steps[end][1] in returns or any(hits[at, 0] for at in tail_calls)
    return calls


@pytest.mark.parametrize("how", BUILDS.values(), ids=BUILDS)
def test_each_call_hits_its_entry_once_and_then_an_exit(how, tmp_path):
    program = build("exit_shapes.c", "-Wl,-z,now", *how[1:], compiler=how[0])
    execution, bare = step_through(program), stripped(program, tmp_path)
    for name in FUNCTIONS:
        (placement,) = plan(program, name).placements
        assert check_calls(execution, offset(program, name), placement) >= 7, name
        if "-g0" not in how:
            (nameless,) = plan(bare, f"addr:{addresses(program)[name]:#x}").placements
            assert check_calls(execution, offset(program, name), nameless) >= 7, name


def instructions_at(program, sites):
    by_offset = {offset(program, at): text for at, text in disassembly(program).items()}
    return [" ".join(by_offset[site.offset].split()) for site in sites]


def test_a_jump_to_a_cold_part_is_no_tail_call_even_without_symbols(tmp_path):
    program = build("exit_shapes.c")
    assert "has_cold_part.cold" in addresses(program)
    trigger = f"addr:{addresses(program)['has_cold_part']:#x}"
    for file in (program, stripped(program, tmp_path)):
        (jump,) = instructions_at(program, plan(file, trigger).placements[0].tail_calls)
        assert jump.endswith("<complain>")


@pytest.mark.parametrize(
    "how", [BUILDS["gcc"], BUILDS["branch protection"], BUILDS["clang and lld"]]
)
def test_a_switch_is_no_tail_call(how):
    program = build("exit_shapes.c", "-Wl,-z,now", *how[1:], compiler=how[0])
    assert any(
        "*%r" in text or "*0x" in text
        for text in disassembly(program, "--disassemble=has_switch").values()
    )
    assert not plan(program, "has_switch").placements[0].tail_calls


def test_the_cheap_entry_is_the_first_instruction_that_the_kernel_emulates():
    program = build("exit_shapes.c")
    (placement,) = plan(program, "starts_with_sub").placements
    entry, cheap = instructions_at(program, (placement.entry, placement.cheap_entry))
    assert entry == "sub $0x8,%rsp"
    assert cheap.startswith("call")
    assert (placement.cheap_entry.emulated, placement.cheap_entry.frame) == (True, 8)


def test_no_call_is_probed_in_a_program_that_may_have_a_shadow_stack():
    (placement,) = plan(build("exit_shapes.c", "-Wl,-z,shstk"), "starts_with_sub").placements
    assert placement.cheap_entry == placement.entry


def test_return_addresses_are_just_those_after_calls():
    program = build("exit_shapes.c")
    main = disassembly(program, "--disassemble=main")
    after = {
        b: main[a] for a, b in zip(main, [*main][1:], strict=False) if main[a].startswith("call")
    }
    found = {
        at
        for at in range(min(main), max(main))
        if return_site(binary(program), offset(program, at))
    }
    assert found == {at for at in after if main[at] != "int3"}
    expected = [offset(program, at) for at, call in after.items() if "<direct_tail>" in call]
    assert [
        site.offset for site in plan(program, "direct_tail").placements[0].return_addresses
    ] == expected


def test_a_return_that_only_an_exception_reaches_is_found():
    program = build("overloads.cc", "-fno-reorder-blocks-and-partition")
    code = disassembly(program, "--disassemble=_ZN4shop7catchesEi")
    expected = [offset(program, at) for at, text in code.items() if text.startswith("ret")]
    assert [
        site.offset for site in plan(program, "shop::catches").placements[0].returns
    ] == expected


@pytest.fixture
def hazards():
    return build("hazards_x86_64.S")


@pytest.mark.parametrize("name", ["holds_data", "hides_return_in_operand", "unsized"])
def test_bytes_that_only_look_like_a_return_are_left_alone(hazards, name):
    (placement,) = plan(hazards, name).placements
    assert [site.offset for site in placement.returns] == [offset(hazards, f"{name}_return")]


def test_assembly_that_runs_on_returns_from_the_next_function(hazards):
    (site,) = plan(hazards, "runs_on").placements[0].returns
    assert site.offset == offset(hazards, "unsized_return")


@pytest.mark.parametrize("kind", ["vex", "lock"])
def test_the_entry_moves_past_an_instruction_that_the_kernel_mishandles(hazards, kind):
    (placement,) = plan(hazards, f"starts_with_{kind}").placements
    assert placement.entry.offset == offset(hazards, f"after_{kind}")


@pytest.mark.parametrize("name", ["reads_heap_first", "copies_first", "loops_after_prologue"])
def test_the_cheap_entry_stays_before_anything_slow_or_repeated(hazards, name):
    assert plan(hazards, name).placements[0].cheap_entry.offset == offset(hazards, name)


@pytest.mark.parametrize(
    ("symbol", "skip", "reason"),
    [
        ("mixes_data_with_cases", 0, "bad_binary"),
        ("data_after_exit", 0, "bad_binary"),
        ("undecodable", 0, "bad_binary"),
        ("loses_an_argument", 0, "unprobeable"),
        ("hides_return_in_operand", 1, "mid_instruction"),
        ("data", 0, "mid_instruction"),
    ],
)
def test_what_cannot_be_probed_safely_is_refused(hazards, symbol, skip, reason):
    with pytest.raises(InputError) as refusal:
        plan(hazards, f"addr:{addresses(hazards)[symbol] + skip:#x}")
    assert refusal.value.reason == reason


@pytest.mark.parametrize(
    ("path", "name"),
    [("/usr/bin/redis-server", "call"), (f"{LIBRARIES}/libc.so.6", "fclose")],
)
def test_a_shipped_function_has_the_returns_that_objdump_shows(path, name):
    require(os.path.exists(path), path)
    start, size = re.search(rf"(\w+) (\w+) T {name}\b", output("nm", "-DS", path)).groups()
    code = disassembly(
        path, f"--start-address=0x{start}", f"--stop-address={int(start, 16) + int(size, 16)}"
    )
    (placement,) = plan(path, name).placements
    assert {site.offset for site in placement.returns} == {
        offset(path, at) for at, text in code.items() if text == "ret"
    }
    assert not placement.tail_calls


@pytest.mark.parametrize(
    "how",
    [
        ("gcc",),
        ("gcc", "-D_FORTIFY_SOURCE=2"),
        ("gcc", "-static"),
        ("musl-gcc",),
        ("musl-gcc", "-static"),
    ],
)
def test_a_longjmp_lands_at_one_site_with_the_stack_pointer_that_goes_on(how):
    program = build("exit_shapes.c", "-Wl,-z,now", *how[1:], compiler=how[0])
    steps = list(places(step_through(program)))
    landings = {
        path: runtime_sites(binary(path)).longjmp_landings
        for path in {path for _, path, _ in steps if path}
    }
    (index,) = (
        i
        for i, (_, path, at) in enumerate(steps)
        if path and any(site.offset == at for site in landings[path])
    )
    assert offset(program, "recovers") < steps[index + 1][2] < offset(program, "recovers") + 64
    assert steps[index][0].sp == steps[index + 1][0].sp
    assert sum(map(len, landings.values())) <= 2
    assert [path for path in landings if runtime_sites(binary(path)).uses_longjmp] == [str(program)]
    assert bool(interpreter(binary(program))) == ("-static" not in how)


def test_each_of_libgccs_unwinders_has_one_landing():
    library = f"{LIBRARIES}/libgcc_s.so.1"
    landings = runtime_sites(binary(library)).unwind_landings
    assert instructions_at(library, landings) == ["jmp *%rcx"] * 4


@pytest.mark.parametrize("flags", [(), ("-buildmode=pie",), ("-ldflags=-linkmode=external",)])
def test_go_is_entered_after_its_stack_check_stripped_or_not(flags, tmp_path):
    program = build("deep_calls.go", *flags)
    code = disassembly(program, "--disassemble=main.(*Shop).Handle")
    check = next(at for at, text in code.items() if text.startswith("jbe"))
    recovery = disassembly(program, "--disassemble=runtime.recovery")
    for file in (program, stripped(program, tmp_path)):
        (placement,) = plan(file, "main.(*Shop).Handle").placements
        assert placement.entry.offset == offset(program, min(at for at in code if at > check))
        assert (
            placement.convention.runtime == "go",
            placement.loops_to_entry,
            placement.tail_calls,
        ) == (
            True,
            False,
            (),
        )
        assert [site.offset for site in placement.returns] == [
            offset(program, at) for at in code if code[at] == "ret"
        ]
        assert len(plan(file, "main.generic").placements) == 2
        sites = {each.program: each.site for each in runtime_sites(binary(file)).probes}
        assert sites["on_go_status"].offset == offset(program, "runtime.casgstatus")
        assert [sites["on_go_recovery"].offset] == [
            offset(program, at) for at in recovery if "<runtime.gogo" in recovery[at]
        ]
