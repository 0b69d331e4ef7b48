"""Packets made from single-stepped programs, decoded and held against the steps and stock perf."""

import re
import shutil
import struct
import subprocess
from array import array
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from support.programs import build, require
from support.programs import recording as recorded
from support.pt_encoding import TSC_IN_KERNEL, Stream, to_time
from support.pt_streams import (
    entries,
    outline,
    perf_script,
    scenario,
    snapshot_of,
    write_many_calls,
)
from support.pt_truth import (
    decode_one,
    decoded,
    only_thread,
    our_branches,
    our_stacks,
    perf_branches,
    stepped_stacks,
    true_branches,
)
from support.stepping import step_through
from tailsnap.agent.decode.pt.threads import track
from tailsnap.agent.formats.perf_data.reader import read_perf_data
from tailsnap.agent.formats.perf_script.reader import read_perf_script
from tailsnap.agent.model.snapshot import PtBuffer, Switch

_flow = pytest.importorskip("tailsnap.agent.decode.pt._flow")

CLEAN = ["recursion", "tail_calls", "libraries", "exceptions", "long_jump", "signals", "threads"]


@pytest.mark.parametrize(
    ("resolution", "defer"), [("low", False), ("low", True), ("normal", False), ("high", False)]
)
@pytest.mark.parametrize("name", CLEAN)
def test_calls_and_returns_equal_the_steps_and_perf(name, resolution, defer, tmp_path):
    execution = scenario(name)
    buffers = {
        tid: Stream(resolution, psb_every=512, defer=defer).run(steps, interrupt_every=997).data
        for tid, steps in execution.steps.items()
    }
    snapshot = snapshot_of(execution, buffers, resolution)
    truth = true_branches(execution)
    assert all(truth.values())
    assert our_branches(snapshot) == truth
    assert perf_branches(snapshot, tmp_path / "perf.data") == truth


@pytest.mark.parametrize("interrupt_every", [0, 7])
@pytest.mark.parametrize("name", CLEAN)
def test_every_call_has_the_stack_that_the_stack_pointer_shows(name, interrupt_every):
    execution = scenario(name)
    buffers = {
        tid: Stream().run(steps, interrupt_every=interrupt_every).data
        for tid, steps in execution.steps.items()
    }
    threads = decoded(snapshot_of(execution, buffers))
    assert not threads.errors
    assert len(threads.events) == (2 if name == "threads" else 1)
    for (_, tid), calls in threads.events.items():
        assert our_stacks(calls, execution) == stepped_stacks(execution, tid)


@pytest.mark.parametrize("name", CLEAN)
def test_perfs_text_of_a_stream_gives_the_same_stacks(name, tmp_path):
    require(shutil.which("perf"), "perf")
    execution = scenario(name)
    buffers = {tid: Stream().run(steps).data for tid, steps in execution.steps.items()}
    options = ("--itrace=be", "-F", "+pid,+flags,+addr")
    text = tmp_path / "text"
    text.write_text(perf_script(snapshot_of(execution, buffers), tmp_path / "perf.data", *options))
    script = read_perf_script(text)
    assert not script.warnings
    events = track(script.branches).events
    for tid in execution.steps:
        assert our_stacks(events[execution.pid, tid], execution) == stepped_stacks(execution, tid)


def test_stubs_do_not_show_and_lazy_binding_is_no_caller():
    execution = scenario("libraries")
    calls, _ = decode_one(execution, Stream().run(only_thread(execution)[1]).data)
    stacks = [stack for _, stack, _ in entries(calls)]
    assert not [stack for stack in stacks if "plt" in stack[-1]]
    assert {stack[-2] for stack in stacks if stack[-1] == "library_outer"} == {"libraries"}


def test_retpolines_are_followed_as_the_calls_that_they_stand_for():
    flags = ("-mindirect-branch=thunk", "-mfunction-return=thunk", "-fcf-protection=none")
    execution = scenario("loop", *flags)
    tid, steps = only_thread(execution)
    calls, _ = decode_one(execution, Stream().run(steps).data)
    assert our_stacks(calls, execution) == stepped_stacks(execution, tid)
    assert "thunk" not in outline(calls)


@pytest.mark.parametrize(("resolution", "nanoseconds"), [("low", 400), ("high", 50)])
def test_times_are_true_to_the_clocks_step(resolution, nanoseconds):
    execution = scenario("loop")
    _, steps = only_thread(execution)
    stream = Stream(resolution).run(steps, interrupt_every=1009)
    calls, _ = decode_one(execution, stream.data, resolution=resolution)
    address = next(at for at, name in execution.functions().items() if name == "turn")
    truth = [time for time, step in zip(stream.times, steps, strict=True) if step.then == address]
    ours = [time for time, stack, _ in entries(calls) if stack[-1] == "turn"]
    assert ours == pytest.approx(truth, abs=nanoseconds + 100, rel=0)


def test_a_system_call_is_untraced_under_its_caller():
    execution = scenario("signals")
    calls, _ = decode_one(execution, Stream().run(only_thread(execution)[1]).data)
    gaps = [stack for _, stack, _ in entries(calls) if stack[-1] == "[untraced]"]
    assert gaps
    assert all("interrupted" in stack for stack in gaps)


def test_threads_that_move_between_cpus_are_put_together_again(tmp_path):
    execution = scenario("threads")
    cpus, switches = [Stream(), Stream()], []
    for turn, start in enumerate(range(0, max(map(len, execution.steps.values())), 401)):
        now = max(cpu.tsc for cpu in cpus) + TSC_IN_KERNEL
        for number, (tid, steps) in enumerate(execution.steps.items()):
            if part := steps[start : start + 401]:
                cpu = (number + turn) % 2
                switches.append(Switch(to_time(now), cpu, execution.pid, tid))
                cpus[cpu].wait_until(now + TSC_IN_KERNEL)
                switches.append(Switch(to_time(cpus[cpu].run(part).tsc + 100), cpu, -1, -1))
    buffers = [PtBuffer(bytes(stream.data), cpu=cpu) for cpu, stream in enumerate(cpus)]
    snapshot = snapshot_of(execution, buffers, switches=tuple(switches))
    assert our_branches(snapshot) == true_branches(execution)
    assert perf_branches(snapshot, tmp_path / "perf.data") == true_branches(execution)
    for (_, tid), calls in decoded(snapshot).events.items():
        assert our_stacks(calls, execution) == stepped_stacks(execution, tid)


def test_overlapping_snapshots_of_a_ring_count_no_call_twice():
    execution = scenario("loop")
    tid, steps = only_thread(execution)
    data = bytes(Stream("high", psb_every=256).run(steps).data)
    buffers = [PtBuffer(data[: len(data) * 2 // 3], tid), PtBuffer(data[len(data) // 3 :], tid)]
    ours = our_branches(snapshot_of(execution, buffers, "high"))[tid]
    assert len(ours) == pytest.approx(len(true_branches(execution)[tid]), abs=5)


def test_code_mapped_over_other_code_is_used_from_its_own_time():
    first, second = scenario("recursion", "-no-pie"), scenario("tail_calls", "-no-pie", "-O1")
    stream = Stream().run(only_thread(first)[1])
    change = to_time(stream.tsc + TSC_IN_KERNEL)
    stream.wait_until(stream.tsc + 2 * TSC_IN_KERNEL)
    stream.run(only_thread(second)[1])
    later = (replace(region, pid=first.pid, time=change) for region in second.regions)
    snapshot = snapshot_of(
        replace(first, regions=(*first.regions, *later)), {first.pid: stream.data}
    )
    truth = true_branches(first)[first.pid] + true_branches(second)[second.pid]
    assert our_branches(snapshot) == {first.pid: truth}


def test_a_coroutines_calls_do_not_lie_under_the_one_that_resumed_it():
    execution = scenario("coroutines")
    calls, _ = decode_one(execution, Stream().run(only_thread(execution)[1]).data)
    stacks = our_stacks(calls, execution)
    assert stacks.count(("coroutine", "pair")) == 2
    assert stacks.count(("coroutines", "leaf")) == 3


def test_each_goroutines_calls_lie_under_its_own_frames():
    require(shutil.which("go"), "go")
    execution = step_through(build("pt_goroutines.go"))
    calls, errors = decode_one(execution, Stream().run(only_thread(execution)[1]).data)
    stacks = [stack for _, stack, _ in entries(calls) if stack[-1] == "main.work"]
    assert set(errors) <= {"pt_missing_code"}  # the vDSO, when the scheduler reads the clock
    callers = Counter(stack[-2] for stack in stacks)
    assert callers.keys() == {"main.ask", "main.serve"}
    assert max(callers.values()) <= 3
    assert callers.total() >= 6 - sum(errors.values())  # such a gap may hide the next call
    assert all(name.startswith("main.") for stack in stacks for name in stack)
    assert not any("main.serve" in stack and "main.ask" in stack for stack in stacks)


def test_a_long_recording_holds_the_calls_that_it_says(tmp_path):
    count = write_many_calls(tmp_path / "perf.data", 50_000)
    with read_perf_data(tmp_path / "perf.data") as recording:
        (ours,) = our_branches(recording.snapshot).values()
        assert not decoded(recording.snapshot).errors
        (perfs,) = perf_branches(recording.snapshot, tmp_path / "again.data").values()
    assert sum(kind == "call" for kind, _, _ in ours) == count >= 50_000
    assert ours == perfs


def test_a_real_recordings_addresses_come_at_perfs_times():
    """Its binaries are absent, so every address is taken to hold a return."""
    require(shutil.which("perf"), "perf")
    path = recorded("perf-data/perf.data.intel_pt-4.14")
    command = ["perf", "script", "-i", path, "--ns", "--itrace=b", "-F", "cpu,time,flags,ip,addr"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    starts = re.findall(r"\[0*(\d+)\] +(\d+)\.(\d+): +tr strt .*=> +(\w+)", text)
    with read_perf_data(path) as read:
        pt = read.snapshot.pt
    ours = defaultdict(list)
    for buffer in pt.buffers:
        walker = _flow.Walker(
            buffer.data,
            array("q", (0, 0)),
            lambda _, at: (_flow.NEAR_RETURN, at, at, 0, 0),
            pt.cpu_model,
            (*pt.tsc_ctc_ratio, pt.config >> 14 & 0xF, pt.max_nonturbo_ratio),
            (pt.time_shift, pt.time_mult, pt.time_zero, pt.reference),
        )
        records, _ = walker.walk(10**6)
        assert not walker.errors()["pt_bad_packet"]
        for time, _, _, target in struct.iter_unpack("4Q", records):
            ours[buffer.cpu, target].append(time)
    assert len(starts) > 500
    offsets = [
        min((abs(int(whole + part) - time) for time in ours[int(cpu), int(at, 16)]), default=10**9)
        for cpu, whole, part, at in starts
    ]
    assert offsets.count(0) > 0.9 * len(starts)
    assert max(offsets) <= 334  # one step of its clock
