"""Holds traces against what a program logged of its own calls with targets/call_log.h."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class LoggedCall:
    name: str
    outcome: str
    tid: int
    start: int
    shortest: int
    longest: int

    def overlap(self, trace):
        return min(self.start + self.shortest, trace.end) - max(self.start, trace.start)


def logged_calls(run):
    return [LoggedCall(name, outcome, *map(int, rest)) for name, outcome, *rest in run.truths()]


def check_against_log(run, trigger, threshold):
    """Checks each slow call's length and outcome, and the ledger. Returns the traces by call."""
    calls, traces = logged_calls(run), {}
    for trace in run.traces:
        own = [call for call in calls if call.tid == trace.attributes["thread.id"]]
        call = max(own, key=lambda call: call.overlap(trace))
        assert call not in traces, f"{call} came twice"
        traces[call] = trace
        about = f"{call}\n{trace.attributes}\n{trace}"
        assert trace.attributes["tailsnap.outcome"] == call.outcome, about
        assert threshold < trace.duration <= call.longest, about
        if not trace.attributes.get("tailsnap.end_estimated"):
            assert trace.duration >= call.shortest, about
    missing = [call for call in calls if call.shortest > threshold and call not in traces]
    assert not missing, f"{missing}\n{run.stderr}"
    ledger = re.search(rf"{trigger}: (\d+) calls?, (\d+) slow", run.stderr)
    assert (int(ledger[1]), int(ledger[2])) == (len(calls), len(traces)), run.stderr
    return traces
