"""Causes, normal calls, learned thresholds and exemplars, against the programs' own records."""

import os
import re
import urllib.request
from collections import Counter

from prometheus_client.openmetrics.parser import text_string_to_metric_families
from pytest import approx

from support.live import Attached, run, started
from support.programs import MS, build

PLANTED = {"compress": "cpu", "back_off": "timer", "read_price": "lock"}


def cause(trace):
    return trace.attributes["tailsnap.cause.function"], trace.attributes["tailsnap.cause.kind"]


def test_the_causes_are_the_planted_ones_and_not_what_every_call_pays():
    options = ("--trigger", "handle", "--slower-than", "30ms", "--attribute", "number=arg0")
    done = run(build("causes.c"), *options, arguments=[72])
    traces = {trace.attributes["number"]: trace for trace in done.traces}
    planted = {int(number): name for number, name, _ in done.truths() if name != "none"}
    assert Counter(planted.values()) == dict.fromkeys(PLANTED, 2)
    compared = 0
    for number, name in planted.items():
        trace = traces[number]
        assert trace.attributes["tailsnap.normal_calls"] >= 5
        if trace.duration < 40 * MS:  # else the machine added a cause of its own
            compared += 1
            assert cause(trace) == (name, PLANTED[name]), str(trace)
            assert trace.attributes["tailsnap.cause.time_ns"] == approx(14 * MS, abs=6 * MS)
            assert trace.attributes["tailsnap.cause.normal_ns"] == 0
            usual = {span.attributes["tailsnap.normal_ns"] for span in trace.find("render")}
            assert max(usual) == approx(20 * MS, rel=0.25)
    assert compared
    summary = re.search(r"handle: p50 (\S+) ms, p99 \S+ ms, max (\S+) ms", done.stderr)
    lengths = sorted(int(length) / MS for *_, length in done.truths())
    assert float(summary[1]) == approx(lengths[35], rel=0.1)
    assert 34 <= float(summary[2]) <= lengths[-1] * 1.01


def exemplars(tailsnap):
    accept = {"Accept": "application/openmetrics-text; version=1.0.0"}
    request = urllib.request.Request(f"http://{tailsnap.address}/metrics", headers=accept)
    with urllib.request.urlopen(request, timeout=30) as response:
        families = text_string_to_metric_families(response.read().decode())
        return [each for family in families for each in family.samples if each.exemplar]


def test_a_percentile_is_learned_and_its_traces_are_counted_by_cause_and_become_exemplars():
    options = ("--trigger", "handle", "--slower-than", "p95")
    with (
        started(build("known_lengths.c")) as program,
        Attached(program.ask()[1], *options) as tailsnap,
    ):
        os.sched_setscheduler(program.pid, os.SCHED_FIFO, os.sched_param(1))
        lengths = program.ask("150 1000")
        assert "learning its p95; tracing starts after 200 calls" in tailsnap.log()
        assert not tailsnap.metric("threshold_seconds")
        assert not tailsnap.metric("slow_calls_total")
        assert not tailsnap.workers("decoding")  # although it has fast calls to learn from

        lengths += program.ask("50 1000")
        tailsnap.until(lambda: tailsnap.metric("threshold_seconds"))
        threshold = tailsnap.metric("threshold_seconds") * 1e9
        assert threshold == approx(sorted(map(int, lengths))[189], rel=0.1)

        program.ask(f"3 {round(threshold / 1000) + 20_000}")
        traces = tailsnap.traces(3)
        assert tailsnap.metric("slow_call_causes_total") == len(traces) == 3
        for trace in traces:
            assert trace.attributes["tailsnap.threshold_quantile"] == 0.95
            assert trace.attributes["tailsnap.threshold_ns"] == approx(threshold)
            assert trace.attributes["tailsnap.normal_calls"] >= 5
        durations = {trace.trace_id: trace.duration / 1e9 for trace in traces}
        buckets = exemplars(tailsnap)
        assert buckets
        for bucket in buckets:
            assert bucket.exemplar.value == durations[bucket.exemplar.labels["trace_id"]]
            assert 0.5 < bucket.exemplar.value / float(bucket.labels["le"]) <= 1
