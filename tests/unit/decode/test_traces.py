import pytest

from support.sampled_snapshots import (
    MS,
    THREAD,
    call,
    decoder_of,
    sample,
    ticks,
    times,
    trace_of,
    traces_of,
    wait,
)
from support.span_trees import Calls, outline, totals
from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.decode.events_text import events_text
from tailsnap.agent.decode.pt.threads import PtThreads
from tailsnap.agent.decode.room import Room
from tailsnap.agent.model.call_events import RESUMED
from tailsnap.agent.model.snapshot import CallgraphMode, Mode, Outcome, Snapshot
from tailsnap.agent.tree.root_span import bare_trace

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

HANDLE = Room(triggers=["handle"])


def exact(calls):
    return PtThreads({(THREAD.pid, THREAD.tid): calls.done()}, {})


def test_the_root_describes_the_call():
    attributes = {"query": "SELECT\n1", "rows": 3, "traceparent": PARENT, "thread.id": 1}
    the_call = call(2 * MS, threshold=MS, attributes=attributes)
    trace = trace_of(the_call, ticks(0, 2 * MS, "main handle"), epoch_offset=10**18)
    assert (trace.root.name, trace.root.start) == ("handle", 10**18)
    assert (trace.traceparent, trace.error) == (PARENT, "")
    assert trace.root.attributes == {
        "query": "SELECT\\n1",
        "rows": 3,
        "code.function.name": "handle",
        "code.stacktrace": "main",
        "thread.id": 8,
        "thread.name": "worker",
        "tailsnap.trigger": "slow",
        "tailsnap.parent.source": "attribute",
        "tailsnap.threshold_ns": MS,
        "tailsnap.mode": "sampling",
        "tailsnap.callgraph": "dwarf",
        "tailsnap.outcome": "returned",
        "tailsnap.time.on_cpu_ns": 2 * MS,
        "tailsnap.time.blocked_ns": 0,
        "tailsnap.time.runnable_ns": 0,
        "tailsnap.time.unknown_ns": 0,
        "tailsnap.coverage": 1.0,
        "tailsnap.duration_ns": 2 * MS,
        "tailsnap.samples": 2,
    }


@pytest.mark.parametrize("outcome", Outcome)
def test_only_a_call_that_ended_badly_has_error_status(outcome):
    badly = outcome in ("unwound", "exited", "hung_up", "cut_short")
    assert bool(trace_of(call(MS, outcome=outcome)).error) == badly


def test_a_call_that_could_not_be_decoded_keeps_what_was_measured():
    the_call = call(9 * MS, blocked=4 * MS, attributes={"traceparent": PARENT})
    trace = bare_trace(Snapshot(Mode.SAMPLING, CallgraphMode.FP, call=the_call), "it crashed")
    [root] = trace.spans
    assert times(trace) == (0, 4 * MS, 0, 5 * MS)
    assert root.attributes["tailsnap.decode_error"] == "it crashed"
    assert (root.attributes["tailsnap.coverage"], trace.traceparent) == (0, PARENT)


def test_a_goroutines_samples_from_several_threads_make_one_trace():
    samples = [sample(MS // 2 + n * MS, "main handle f", tid=20 + n) for n in range(3)]
    assert outline(trace_of(call(3 * MS), samples).spans) == [("f", 0, 3 * MS)]


def test_without_a_call_each_thread_is_a_trace():
    samples = [sample(n * MS, "main f", tid=8 + n % 2) for n in range(7)]
    roots = [trace.root for trace in traces_of(decoder_of(None, samples))]
    assert [(root.name, root.attributes["tailsnap.samples"]) for root in roots] == [
        ("worker", 4),
        ("thread 9", 3),
    ]


def test_a_trigger_cuts_sampled_calls_out_of_a_thread():
    samples = [
        *ticks(0, 2 * MS, "start main"),
        *ticks(2 * MS, 4 * MS, "start main handle"),
        *ticks(4 * MS, 6 * MS, "start main"),
        *ticks(6 * MS, 9 * MS, "start main handle handle parse"),
        sample(7 * MS, "start main handle", 50, "misses"),
        *ticks(19 * MS, 21 * MS, "start main"),
    ]
    decoder = decoder_of(
        None, samples, [wait(9 * MS, 19 * MS, "start main handle sleep")], room=HANDLE
    )
    assert len(traces_of(decoder)) == 2
    [slow] = traces_of(decoder, slower_than=2 * MS)
    assert (slow.root.start, slow.root.end) == (6 * MS, 19 * MS)
    assert slow.root.attributes["tailsnap.estimated"]
    assert slow.root.attributes["code.stacktrace"] == "main\nstart"
    assert totals(slow.spans, "tailsnap.samples") == {"": 3, "handle": 3, "handle/parse": 3}
    assert totals(slow.spans, "tailsnap.event.misses") == {"": 50}
    assert times(slow) == (3 * MS, 10 * MS, 0, 0)


def test_a_trigger_finds_each_exact_call():
    calls = Calls().enter("main", RESUMED)
    for length in range(1009):
        calls.enter("handle").call("parse", length).leave().run(1)
    decoder = decoder_of(None, exact=exact(calls.leave()), room=HANDLE)
    traces = traces_of(decoder)
    assert [totals(trace.spans)["parse"] for trace in traces] == list(range(1009))
    assert {trace.root.attributes["tailsnap.outcome"] for trace in traces} == {"returned"}
    assert len(traces_of(decoder, slower_than=1001)) == 7


def test_a_late_counter_sample_goes_to_the_exact_call_that_it_names():
    calls = Calls().enter("main").call("lookup", 10).call("format", 90).leave()
    samples = [sample(12, "lookup", 50, "misses"), sample(60, "unheard_of", 7, "misses")]
    trace = trace_of(None, samples, exact=exact(calls))
    assert totals(trace.spans, "tailsnap.event.misses") == {
        "": 57,
        "main": 57,
        "main/lookup": 50,
        "main/format": 7,
    }


def test_samples_explain_a_thread_before_and_after_its_exact_history():
    calls = Calls(5 * MS).call("exactly", MS)
    samples = ticks(0, 5 * MS, "early") + ticks(5 * MS, 6 * MS, "exactly")
    trace = trace_of(None, samples + ticks(6 * MS, 8 * MS, "late"), exact=exact(calls))
    assert totals(trace.spans, "tailsnap.samples") == {"": 8, "early": 5, "exactly": 1, "late": 2}
    assert totals(trace.spans, "tailsnap.estimated").keys() == {"early", "late"}


def test_a_call_longer_than_the_exact_history_is_explained_from_its_start():
    calls = Calls(8 * MS).enter("main", RESUMED).enter("handle", RESUMED)
    calls.call("render", MS).enter("sleep").call("[untraced]", MS).leave(2).run(5).leave()
    samples = ticks(0, 8 * MS, "main handle parse") + ticks(8 * MS, 9 * MS, "main handle render")
    samples.append(sample(2 * MS, "main handle touch", 9, "faults"))
    waits = [wait(9 * MS, 10 * MS, "main handle sleep")]
    trace = trace_of(call(10 * MS, blocked=MS), samples, waits, exact=exact(calls))
    assert totals(trace.spans, "tailsnap.samples") == {"": 9, "parse": 8, "render": 1}
    assert totals(trace.spans, "tailsnap.event.faults") == {"": 9, "touch": 9}
    assert totals(trace.spans, "tailsnap.calls") == {"render": 1, "sleep": 1}
    assert times(trace) == (9 * MS, MS, 0, 0)


def test_events_as_text_show_each_entry_and_exit():
    waits = (wait(10, 2 * MS, None, syscall="read"),)
    snapshot = Snapshot(Mode.SAMPLING, CallgraphMode.FP, waits=waits, call=call(2 * MS))
    with LocalFiles() as files:
        assert events_text(snapshot, files).splitlines() == [
            "# worker 7/8 from 0.000000000 to 0.002000000",
            " 0.000000010 enter  [blocked] tailsnap.wait.syscall=read",
            " 0.002000000 leave  [blocked] tailsnap.wait.syscall=read",
        ]
