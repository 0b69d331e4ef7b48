"""Signal stacks and fibers."""

import pytest

from support.call_log import check_against_log
from support.live import SLOWDOWN, ms, run
from support.programs import MS, build


@pytest.mark.parametrize("exit_probe", ["sites", "overdue"])
def test_only_an_unwind_of_its_own_stack_ends_a_call(exit_probe):
    options = ("--trigger", "handle", "--slower-than", ms(12), "--exit-probe", exit_probe)
    result = run(build("other_stacks.cc"), *options)
    traces = check_against_log(result, "handle", 12 * MS * SLOWDOWN)
    assert len(traces) == 33
    for call, trace in traces.items():
        if call.name == "signal_sleeps":
            assert trace.time_in("[blocked]") > 55 * MS * SLOWDOWN, str(trace)
