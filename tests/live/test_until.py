"""Calls that end at another probe."""

from support.call_log import check_against_log
from support.live import SLOWDOWN, Attached, ms, run, started
from support.programs import MS, build

OPTIONS = ("--trigger", "begin", "--until", "done", "--slower-than", ms(10))


def test_each_call_is_timed_and_shown_from_the_frame_that_all_of_it_shares():
    result = run(build("until_shapes.cc"), *OPTIONS, "--still-running-after", ms(300))
    found = check_against_log(result, "begin", 10 * MS * SLOWDOWN)
    traces = {call.name: trace for call, trace in found.items()}
    assert len(traces) == 8
    for name, trace in traces.items():
        assert trace.time_in("respond", "query", "wait_for_row") > 25 * MS, f"{name}\n{trace}"
        assert trace.attributes.get("tailsnap.end_estimated", False) == (name == "restarted")
        assert trace.find("respond")[-1].parent is trace, f"{name}\n{trace}"


def test_a_call_that_catches_an_exception_and_then_hangs_is_reported():
    with started(build("until_shapes.cc"), "hang") as program:
        program.ask()
        with Attached(program.pid, *OPTIONS, "--still-running-after", ms(200)) as tailsnap:
            print(end="x", file=program.stdin, flush=True)
            tailsnap.traces(1)
            program.stdin.close()
            assert tailsnap.process.wait(60) == 0
            outcomes = [trace.attributes["tailsnap.outcome"] for trace in tailsnap.written(2)]
            assert outcomes == ["still_running", "exited"]
            assert "begin: 1 call, 1 slow" in tailsnap.log()
