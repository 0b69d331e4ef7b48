"""LBR, Intel PT's rings and shared counters in the real programs, with or without the hardware."""

import os
from contextlib import ExitStack

import pytest

from support import python_checks
from support.live import run, started
from support.pmus import PMUS, attached_with
from support.programs import TARGETS, build
from support.pythons import bridge, python
from support.stored_snapshots import read
from tailsnap.bpf.loading import ProgramType
from tailsnap.bpf.programs import CompileOptions, Programs

FLAGS = "-fno-omit-frame-pointer", "-fcf-protection=none"
# One set of options, so that the programs are compiled once.
EVENTS = "--events", "cache-misses/period=10"
SCENARIOS = ("plain", "deep", "stepped", "probed call", "leap", "hop")


@pytest.fixture(scope="module", params=PMUS)
def calls(request, tmp_path_factory):
    """For each scenario, in a process of its own: its trace, and its ticks' stacks."""
    kept = tmp_path_factory.mktemp("snapshots")
    options = ["--slower-than", "10ms", "--exit-probe", "sites", "--max-spans", "0", *EVENTS]
    options += ["--debug-perf", "--working-directory", kept]
    options += [f"--trigger={name}" for name in ("handle", "stepped", "relay", "leap")]
    with ExitStack() as stack:
        processes = {}
        for name in SCENARIOS:
            program = build("lbr_calls.c", *FLAGS, *["-DPROBED_CALL"] * (name == "probed call"))
            processes[name] = stack.enter_context(started(program))
            processes[name].ask()
        pids = [process.pid for process in processes.values()]
        counted = "env", f"STAND_IN_COUNTED={processes['hop'].pid}"
        tailsnap = attached_with(request.param, pids, *options, prefix=counted)
        stack.enter_context(tailsnap)
        processes["stepped"].ask("step")
        found = {}
        for count, (name, process) in enumerate(processes.items(), 1):
            process.ask(name)
            trace = tailsnap.traces(count)[-1]
            [path] = kept.glob(f"snapshot-*-{process.pid}/perf.data")
            found[name] = trace, [s.stack for s in read(path).snapshot.samples if not s.event]
    return found


def depth_of_spin(trace):
    longest = max(trace.find("spin"), key=lambda span: span.duration)
    names = []
    while longest := longest.parent:
        names.append(longest.name)
    assert set(names) == {"handle", "descend"}, trace
    return names.count("descend")


def test_a_shallow_call_is_recorded_by_its_lbr_alone(calls):
    trace, stacks = calls["plain"]
    assert (trace.attributes["tailsnap.callgraph"], depth_of_spin(trace)) == ("lbr", 3)
    assert sum(bool(each.branches and not each.memory) for each in stacks) > 0.8 * len(stacks)


def test_a_call_deeper_than_the_lbr_gets_copies_of_its_stack(calls):
    trace, stacks = calls["deep"]
    assert depth_of_spin(trace) == 50
    assert sum(bool(each.memory) for each in stacks) > 0.9 * len(stacks)
    assert "[decode error]" not in trace.names()


@pytest.mark.parametrize("scenario", ["stepped", "probed call"])
def test_a_process_whose_probes_upset_the_lbr_gets_dwarf_stacks(calls, scenario):
    trace, stacks = calls[scenario]
    assert (trace.attributes["tailsnap.callgraph"], depth_of_spin(trace)) == ("dwarf", 3)
    assert not any(each.branches for each in stacks)


def test_the_lbr_is_given_up_once_a_hardware_breakpoint_is_set(calls):
    _, stacks = calls["leap"]
    assert stacks
    assert not any(each.branches for each in stacks[-5:])


@pytest.mark.parametrize("calls", ["stand-in"], indirect=True)  # the self-test has real counters
def test_a_counter_that_runs_part_of_the_time_is_scaled_and_marked(calls):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("this machine has one CPU")
    trace, _ = calls["hop"]
    assert trace.attributes["tailsnap.event.cache-misses"] == pytest.approx(400 * 50, rel=0.25)
    assert trace.attributes["tailsnap.estimated_events"] == "cache-misses"
    assert "tailsnap.estimated_events" not in calls["plain"][0].attributes


@pytest.mark.parametrize("pmu", PMUS)
def test_python_gets_its_own_frames_from_samples(pmu, tmp_path):
    script = TARGETS / "python_stacks.py"
    options = "--trigger", f"{bridge()}:handle", "--slower-than", "1ms", "--max-spans", "0"
    with (
        started(python("system"), script, bridge(), tmp_path / "log") as process,
        attached_with(pmu, int(*process.ask()), *options, *EVENTS) as tailsnap,
    ):
        process.ask("mixed")
        [trace] = tailsnap.traces(1)
        if pmu == "stand-in":
            assert tailsnap.metric("collection_mode", mode="intel_pt", callgraph="lbr") == 1
    assert trace.attributes["tailsnap.mode"] == "sampling"
    assert trace.attributes["tailsnap.callgraph"] == "dwarf"
    scenarios = python_checks.Scenarios({"mixed": trace}, tmp_path, "")
    python_checks.c_frames_stand_among_pythons_and_the_interpreters_are_hidden(scenarios)
    python_checks.a_wait_and_the_callers_have_python_frames(scenarios)


@pytest.mark.core
def test_the_verifier_accepts_the_tick_that_reads_the_real_lbr():
    with Programs(CompileOptions(lbr=True, include_kernel=True)) as programs:
        assert programs.load("on_tick", ProgramType.PERF_EVENT, 1_000_000) > 0


def test_a_precise_event_takes_kernel_stacks():
    """The kernel's check of this is the same for a software event."""
    options = "--trigger", "handle", "--slower-than", "1ms", "--include-kernel"
    options += "--events", "page-faults:p/period=1"
    [trace] = run(build("lbr_calls.c", *FLAGS), *options, input="hop\n").traces
    assert trace.attributes["tailsnap.event.page-faults:p"] == pytest.approx(400 * 50, rel=0.02)
