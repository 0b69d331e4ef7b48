"""Calls whose ends are seen in their callers."""

import pytest
from pytest import approx

from support.elf_files import plan
from support.live import SLOWDOWN, Attached, ms, started
from support.programs import MS, build


@pytest.mark.core
@pytest.mark.parametrize("attribute", [(), ("--attribute", "result=ret")], ids=["bare", "result"])
def test_a_caller_that_the_file_hides_loses_no_call(attribute):
    program = build("callers.c")
    assert plan(program, "known").placements[0].after_calls
    options = ("--trigger", "known", "--slower-than", ms(20), "--exit-probe", "sites", *attribute)
    ways = ["directly", "directly", "secretly", "directly", "secretly"]
    with started(program) as process:
        process.ask()
        with Attached(process.pid, *options) as tailsnap:
            truths = []
            for way in ways:
                truths.append(int(process.ask(f"{way} {60_000 * SLOWDOWN}")[0]))
                process.ask(f"{way} 0")
            traces = tailsnap.traces(len(ways))
            tailsnap.until(lambda: tailsnap.metric("calls_total") >= 2 * len(ways))
            assert tailsnap.metric("calls_total") == 2 * len(ways)
    assert [trace.duration for trace in traces] == approx(truths, abs=10 * MS * SLOWDOWN)
    for trace, way in zip(traces, ways, strict=True):
        assert trace.attributes["tailsnap.outcome"] == "returned"
        assert "tailsnap.end_estimated" not in trace.attributes
        assert trace.attributes["code.stacktrace"].split()[:2] == [way, "main"]
        assert trace.attributes.get("result") == (42 if attribute else None)


def test_calls_are_counted_once_while_the_probes_move_back_into_the_function():
    options = ("--trigger", "known", "--slower-than", "1s", "--exit-probe", "sites")
    with started(build("callers.c")) as process:
        process.ask()
        with Attached(process.pid, *options) as tailsnap:
            for _ in range(30):
                process.ask("secretly 0")
            tailsnap.stop()
            assert "known: 30 calls, 0 slow" in tailsnap.log()
