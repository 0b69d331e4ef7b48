"""A request timed at the socket is exact in its last turn, and sampled before it."""

from support.call_events import events_of
from support.sampled_snapshots import MS, THREAD, call, ticks, trace_of, wait
from support.span_trees import totals
from tailsnap.agent.decode.pt.threads import PtThreads
from tailsnap.agent.model.snapshot import PtRecording

THREADS_EVENTS = "~loop 2( other 2( )9 reply 9( render 11( )14 render 15( )18 )20 other 22( )30 )30"


def trace_from(turn_start, samples, waits=()):
    exact = events_of(THREADS_EVENTS)
    for at in range(0, len(exact.events), 2):
        exact.events[at] *= MS
    request = call(20 * MS, function="request", return_address=0, stack_pointer=0)
    pt = PtRecording((), 0, 0, (0, 0, 0), 0, 1, 0, 0, turn_start=turn_start)
    threads = PtThreads({(THREAD.pid, THREAD.tid): exact}, {})
    return trace_of(request, samples, waits, exact=threads, pt=pt)


def test_other_requests_work_on_the_thread_stays_out():
    samples = ticks(0, 2 * MS, "main loop parse") + ticks(10 * MS, 20 * MS, "main loop reply")
    trace = trace_from(10 * MS, samples, [wait(2 * MS, 10 * MS, None)])
    found = totals(trace.spans)
    assert not any("other" in path for path in found)
    assert (found["main/loop/parse"], found["main/loop/reply"]) == (2 * MS, 10 * MS)
    assert (found["main/loop/reply/render"], found["[blocked]"]) == (6 * MS, 8 * MS)
    renders = [span for span in trace.spans if span.name == "render"]
    assert not any(span.attributes.get("tailsnap.estimated") for span in renders)


def test_a_turn_after_the_history_is_sampled():
    found = totals(trace_from(31 * MS, ticks(0, 20 * MS, "main loop parse")).spans)
    assert found["main/loop/parse"] == 20 * MS
