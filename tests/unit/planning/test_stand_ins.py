"""Emulated sites against what real code does, one instruction at a time."""

from collections import Counter, defaultdict

import pytest

from support.elf_files import binary
from support.programs import build
from support.stepping import step_through
from tailsnap.agent.errors import InputError
from tailsnap.agent.planning.placement import place_function

BUILDS = {
    "gcc": ("-O2",),
    "frame-pointers": ("-O2", "-fno-omit-frame-pointer"),
    "protected": ("-O2", "-fstack-protector-all"),
    "small": ("-Os",),
    "unoptimised": ("-O0",),
}


def holds(condition, flags):
    """Written from the processor's manual, apart from the BPF program's own."""
    carry, parity, zero, sign, overflow = (bool(flags >> bit & 1) for bit in (0, 2, 6, 7, 11))
    less = sign != overflow
    met = overflow, carry, zero, carry or zero, sign, parity, less, less or zero
    return met[condition >> 1] != condition & 1


class Planned:
    """The placements of the functions that ran, by run-time address."""

    def __init__(self, execution, steps):
        self.placements, self.bias = {}, {}
        called = {step.then for step in steps if step.is_call}
        called |= {
            step.then
            for step in steps
            if step.instruction and step.instruction.is_jmp_near_indirect
        }
        for region in execution.regions:
            file, bias = binary(region.path), region.start - region.offset
            for address in (each for each in called if region.start <= each < region.end):
                start = file.elf.address_of(address - bias)
                extent = file.extent(start)
                if extent and extent.start == start and not extent.is_plt:
                    try:
                        self.placements[address] = place_function(file, extent, extent.name)[0]
                    except InputError:
                        continue
                    self.bias[address] = bias


def check(execution):
    """Counts the calls of each kind that were checked."""
    [steps] = execution.steps.values()
    planned, checked = Planned(execution, steps), Counter()
    exits, later = defaultdict(list), defaultdict(list)
    for function, placement in planned.placements.items():
        for table, sites in (exits, placement.cheap_returns), (later, placement.after_calls):
            for site in sites:
                table[planned.bias[function] + site.offset].append((function, site))
    hits, returned = defaultdict(list), {}
    for index, step in enumerate(steps):
        for function, site in exits[step.ip] if step.instruction else ():
            if site.condition is None or holds(site.condition, step.flags):
                slot = (step.bp if site.from_frame_pointer else step.sp) + site.frame
                hits[function, slot].append(index)
        for function, site in later[step.ip]:
            returned[index] = function, step.sp - site.frame - 8, step.ip - site.distance

    open_calls = []
    for index, step in enumerate(steps):
        while open_calls and step.sp > open_calls[-1][1]:
            open_calls.pop()  # by longjmp
        if step.ip in planned.placements and step.instruction:
            open_calls.append((step.ip, step.sp, index))
        while step.is_return and open_calls and open_calls[-1][1] == step.sp:
            function, slot, start = open_calls.pop()
            placement, bias = planned.placements[function], planned.bias[function]
            seen = [at for at in hits[function, slot] if start <= at <= index]
            if step.ip - bias in {site.offset for site in placement.returns}:
                assert len(seen) == 1, placement.name
                between = steps[seen[0] + 1 : index]
                assert len(between) <= 32, placement.name
                assert all(each.then == each.instruction.next_ip for each in between), (
                    placement.name
                )
                checked["before" if seen[0] < index else "at"] += 1
            else:
                assert not seen or placement.loops_to_entry, placement.name
            if placement.after_calls and index + 33 < len(steps):
                found = next(at for at in range(index + 1, index + 34) if at in returned)
                assert returned[found] == (function, slot, step.then), placement.name
                checked["after"] += 1
    return checked


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
def test_each_return_is_seen_once_and_within_a_few_straight_instructions(flags):
    checked = check(step_through(build("exit_shapes.c", *flags)))
    assert checked["before"]


@pytest.mark.parametrize("flags", [(), ("-static",)], ids=["shared", "static"])
def test_the_same_holds_in_the_c_library(flags):
    checked = check(step_through(build("libc_calls.c", *flags)))
    assert checked["before"] > 100
    assert checked["after"] > 10
