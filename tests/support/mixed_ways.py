"""Random mixes of the ways through and out of a call, under each way of seeing its end."""

from .call_log import check_against_log
from .live import SLOWDOWN, ms, run
from .programs import MS, build

THRESHOLD = 20
ENDS = {
    "sites": ("handle", "--exit-probe", "sites"),
    "overdue": ("handle", "--exit-probe", "overdue"),
    "until": ("begin", "--until", "done"),
}


def check_mix(end, seed, calls):
    """`calls` on each of three threads."""
    trigger, *options = ENDS[end]
    options += ("--trigger", trigger, "--slower-than", ms(THRESHOLD))
    result = run(build("mixed_ways.cc"), *options, arguments=(seed, calls))
    assert len(result.truths()) == 3 * calls
    traces = check_against_log(result, trigger, THRESHOLD * MS * SLOWDOWN)
    assert {call.outcome for call in traces} == {"returned", "unwound", "exited"}
