"""Real samples, unwound both by Tailsnap and by another tool."""

import re
from collections import Counter

import pytest

from support.elf_files import host_files, output, stripped
from support.programs import build
from tailsnap.agent.decode.address_space import AddressSpace
from tailsnap.agent.formats.perf_data.reader import read_perf_data


def record(directory, *command, copied=8192):
    path = directory / "perf.data"
    options = ("-e", "cpu-clock:u", "-F", "2000", "--call-graph", f"dwarf,{copied}", "-m", "16M")
    output("perf", "record", "-qN", "--no-bpf-event", *options, "-o", path, *command)
    return path


def unwound(path):
    """By time: for each frame, its address and file offset, and its function's name."""
    with read_perf_data(path) as recording:
        regions = recording.snapshot.regions
        space = AddressSpace(regions, host_files())

        def frame(address, time):
            holders = (each for each in reversed(regions) if each.start <= address < each.end)
            offset = next((address - each.start + each.offset for each in holders), address)
            return (address, offset), space.function(address, time).frame.name

        return {
            each.time: [
                frame(at, each.time) for at in space.unwind(each.stack, each.time).addresses
            ]
            for each in recording.snapshot.samples
        }


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_stacks_that_perf_unwinds_to_main_match(tmp_path, compiler):
    path = record(tmp_path, build("stack_shapes.cc", compiler=compiler), "5000")
    ours, matches = unwound(path), Counter()
    script = output("perf", "script", "-i", path, "--no-inline", "--ns", "-F", "time,ip,sym")
    for sample in script.strip().split("\n\n"):
        time, *lines = sample.strip().split("\n")
        theirs = [line.split(maxsplit=1) for line in lines]
        names = [name for _, name in theirs]
        if "main" in names:
            found = ours[int(re.sub(r"\D", "", time))][: names.index("main") + 1]
            # perf takes one off the signal trampoline's address too, though no call precedes it.
            # Some versions print the address, and some the offset.
            near = [
                any(0 <= place - int(printed, 16) <= 1 for place in places)
                for (places, _), (printed, _) in zip(found, theirs, strict=False)
            ]
            matches[all(near) and found[-1][1] == "main"] += 1
    assert matches.total() > 200
    assert matches[True] / matches.total() >= 0.99


def test_stripped_go_unwinds_by_its_own_table(tmp_path):
    program = stripped(build("deep_calls.go"), tmp_path)
    stacks = unwound(record(tmp_path, program, "once", copied=16384)).values()
    spinning = [
        [name.partition("[")[0] for _, name in each]
        for each in stacks
        if each and each[0][1] == "main.spin"
    ]
    expected = [
        "main.spin",
        "main.(*Shop).Handle",
        "main.generic",
        "main.main",
        "runtime.main",
        "runtime.goexit",
    ]
    assert len(spinning) > 50
    assert spinning.count(expected) == len(spinning)
