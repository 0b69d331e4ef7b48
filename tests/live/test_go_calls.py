"""Calls through cgo, on the runtime's own stack, and of generic functions."""

import pytest

from support.live import run
from support.programs import MS, build

TO_C = ("main._Cfunc_c_library", "runtime.cgocall", "runtime.asmcgocall", "c_library")
AND_BACK = (*TO_C, "backInGo", "runtime.cgocallback", "main.callback")


def undecoded(trace):
    return trace.time_in("[decode error]") / trace.duration


def test_stacks_go_from_go_to_c_and_back():
    [trace] = run(build("cgo_calls.go"), "--trigger", "main.serve", "--slower-than", "1ms").traces
    assert trace.time_in(*TO_C, "c_work") >= 60 * MS, str(trace)
    assert trace.time_in(*TO_C, "c_sleep", "[blocked]") >= 35 * MS, str(trace)
    assert trace.find(*AND_BACK, "main.goWork"), str(trace)
    assert trace.time_in(*AND_BACK, "time.Sleep", "[blocked]") >= 35 * MS, str(trace)
    assert trace.time_in(*AND_BACK, "runtime.cgocall", "c_again", "c_work") >= 30 * MS, str(trace)
    assert undecoded(trace) < 0.05, str(trace)


def test_without_a_threshold_c_and_the_runtime_have_their_callers():
    traces = run(build("cgo_calls.go"), "--full-execution").traces
    assert sum(each.time_in("main.serve", *TO_C, "c_work") for each in traces) >= 60 * MS
    assert any(each.find("runtime.gcBgMarkWorker", "runtime.gcDrain") for each in traces)
    lost = [span for each in traces for span in each.find("[decode error]")]
    assert not [str(span) for span in lost if span.names() & {"runtime.gcDrain", "c_work"}]


@pytest.mark.parametrize("trigger", ["main.(*Shelf).Take", "main.Shelf.Look"])
def test_each_call_of_a_generic_method_counts_once(trigger):
    done = run(build("generics.go"), "--trigger", trigger, "--slower-than", "10ms")
    calls = int(dict(done.truths())[trigger])
    assert f"{calls} calls, {calls} slow" in done.stderr
    assert [each.attributes["tailsnap.outcome"] for each in done.traces] == ["returned"] * calls
    assert all(each.time_in("main.note") >= 25 * MS for each in done.traces)
