import re
from array import array
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.span_trees import Calls, check_rules, outline, paths, totals
from tailsnap.agent.model.call_events import ESTIMATED, LEAVE, RESUMED, Frame, WaitDetails
from tailsnap.agent.tree import _calls
from tailsnap.agent.tree.folding import FrameTable
from tailsnap.agent.tree.spans import build_spans
from tailsnap.exporters.model import Span

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)


def spans_of(calls, max_spans=200, counts=None, epoch_offset=0):
    events = calls.done()
    root = Span("root", calls.start, calls.now, -1)
    table = FrameTable(events.frames)
    spans = build_spans(root, table, events.events, counts or {}, max_spans, epoch_offset)
    check_rules(spans, max_spans)
    return [replace(span, attributes=short_names(span.attributes)) for span in spans]


def short_names(attributes):
    return {re.sub(r"^tailsnap\.(event|wait)\.", "", key): each for key, each in attributes.items()}


def wait(syscall, waker):
    return Frame("[blocked]", wait=WaitDetails(syscall, waker))


steps = st.lists(
    st.tuples(
        st.sampled_from(["a", "b", "c", "d", None, None, None]),
        st.sampled_from([0, 1, 2, 7, 50, 1000]),
        st.sampled_from([0, 0, 0, ESTIMATED, RESUMED]),
        st.integers(0, 3),
    ),
    max_size=120,
)


def play(program):
    """The calls and their counts, with the truth: each call's (path, start, end), and sums."""
    calls, counts, truth, stack, counted = Calls(100), Counter(), [], [], Counter()
    for name, length, flags, amount in [*program, *[(None, 0, 0, 0)] * len(program)]:
        if name:
            stack.append(len(truth))
            truth.append([f"{truth[stack[-2]][0]}/{name}" if stack[1:] else name, calls.now, None])
            calls.enter(name, flags)
        elif stack:
            truth[stack.pop()][2] = calls.now
            calls.leave()
        calls.run(length)
        if amount:
            counts[len(calls.events) // 2 - 1, "n"] += amount
            for path in ["", *(truth[index][0] for index in stack)]:
                counted[path] += amount
    return calls, counts, [tuple(each) for each in truth], dict(counted)


@seeded
@given(steps, st.sampled_from([0, 121]))
def test_within_the_limit_every_call_is_a_span_at_its_true_time(program, max_spans):
    calls, counts, truth, counted = play(program)
    spans = spans_of(calls, max_spans, counts)
    assert outline(spans) == truth
    assert totals(spans, "n") == counted
    assert not any("tailsnap.folded" in span.attributes for span in spans)


@seeded
@given(steps, st.integers(1, 40))
def test_folding_keeps_the_rules_and_loses_no_time_or_count(program, max_spans):
    calls, counts, truth, counted = play(program)
    spans = spans_of(calls, max_spans, counts)
    true_time = Counter()
    for path, start, end in truth:
        true_time[path] += end - start
    assert spans[0].attributes.get("n") == counted.get("")
    if max_spans == 1:
        return

    def callees(sums, parent):
        return sum(n for path, n in sums.items() if path and path.rpartition("/")[0] == parent)

    for attribute, true in (("tailsnap.duration_ns", true_time), ("n", counted)):
        shown = totals(spans, attribute)
        assert callees(shown, "") == callees(true, "")
        for path, amount in shown.items():
            if not path or "[other]" in path:
                continue
            steps_up = [path.rsplit("/", up)[0] for up in range(1, path.count("/") + 1)]
            beside = {"[other]", *(f"{above}/[other]" for above in steps_up)}
            if beside & totals(spans).keys():
                assert amount <= true[path]
            else:
                assert amount == true[path]
                assert callees(shown, path) == callees(true, path)


def test_repeated_calls_fold_into_one_span_of_their_summed_time():
    calls = Calls()
    for _ in range(1009):
        calls.enter("step").call("get", 3).run(2).leave().call("put", 7).run(1)
    spans = spans_of(calls)
    assert outline(spans) == [("step", 0, 5045), ("step/get", 0, 3027), ("put", 5045, 12108)]
    assert totals(spans, "tailsnap.calls") == {"step": 1009, "step/get": 1009, "put": 1009}
    assert all(span.attributes["tailsnap.folded"] for span in spans[1:])


def test_one_long_wait_among_100000_tiny_calls_keeps_its_place_and_its_details():
    calls = Calls()
    for index in range(100_000):
        calls.enter("step").run(9)
        if index == 60_000:
            calls.call(wait("futex", "holder[7]"), 500_000)
        else:
            calls.call(wait("read", f"peer[{index % 3}]"), 1)
        calls.leave()
    spans = spans_of(calls)
    [long] = [span for span in spans if span.attributes.get("waker")]
    assert (long.start, long.end, long.attributes["waker"]) == (600_009, 1_100_009, "holder[7]")
    assert "tailsnap.folded" not in long.attributes
    assert totals(spans, "tailsnap.calls") == {"step": 100_000}


def test_waits_fold_despite_their_details_and_keep_only_those_they_share():
    calls = Calls()
    for index in range(300):
        calls.call(wait("read", f"peer[{index}]"), 5)
    [_, folded] = spans_of(calls)
    assert folded.attributes["syscall"] == "read"
    assert "waker" not in folded.attributes


def test_the_smallest_go_into_other():
    calls = Calls()
    for length in range(1, 101):
        calls.call(f"f{length}", length)
    shown = totals(spans_of(calls, 5))
    assert shown == {"": 5050, "f100": 100, "f99": 99, "f98": 98, "[other]": 5050 - 297}


def test_large_repeated_calls_fold_when_keeping_them_apart_would_hide_time():
    calls = Calls()
    for _ in range(8):
        calls.enter("f").call("g", 100).leave()
    assert totals(spans_of(calls, 6)) == {"": 800, "f": 800, "f/g": 800}


def test_a_short_function_with_most_of_a_counter_survives_folding():
    calls = Calls().call("touch", 0)
    for index in range(500):
        calls.call(f"f{index}", 10)
    spans = spans_of(calls, 10, {(0, "faults"): 900, (2, "faults"): 100})
    assert totals(spans, "faults") == {"": 1000, "touch": 900, "f0": 100}


@pytest.mark.parametrize("max_spans", [12, 200])
def test_the_bottom_of_a_very_deep_stack_survives(max_spans):
    calls = Calls()
    for depth in range(50_000):
        calls.enter("ab"[depth % 2]).run(1)
    calls.enter("flush").call("[blocked]", 10**7).leave(50_001)
    spans = spans_of(calls, max_spans)
    [path] = [path for path in paths(spans) if path[-1:] == ("[blocked]",)]
    assert path[0] == "a"
    assert "[other]" in path
    assert totals(spans)["/".join(path)] == 10**7


def test_without_a_limit_a_very_deep_stack_is_kept_whole():
    calls = Calls()
    for _ in range(20_000):
        calls.enter("f").run(1)
    assert len(spans_of(calls.leave(20_000), 0)) == 20_001


def test_estimates_and_resumed_frames_are_not_counted_as_calls_nor_folded_with_exact_ones():
    calls = Calls()
    for flags in [ESTIMATED] * 200 + [RESUMED] + [0] * 99:
        calls.call("f", 1, flags)
    _, sampled, exact = (span.attributes for span in spans_of(calls))
    assert sampled["tailsnap.estimated"]
    assert "tailsnap.calls" not in sampled
    assert (exact["tailsnap.calls"], exact["tailsnap.duration_ns"]) == (99, 100)
    assert "tailsnap.estimated" not in exact


def test_spans_carry_safe_names_source_lines_and_wall_time():
    [root, span] = spans_of(Calls(5).call(Frame("f\x1b[2J", "a.c", 12), 3), epoch_offset=1000)
    assert (root.start, span.start, span.name) == (1005, 1005, "f\\x1b[2J")
    assert span.attributes["code.function.name"] == span.name
    assert (span.attributes["code.file.path"], span.attributes["code.line.number"]) == ("a.c", 12)


@pytest.mark.parametrize(
    "events",
    [[0, LEAVE], [0, 0], [5, 0, 4, LEAVE], [0, 4, 1, LEAVE], [0, -2], [0], [0, 0, 2**62, LEAVE]],
)
def test_malformed_events_are_refused(events):
    with pytest.raises(ValueError, match=r"."):
        _calls.fold(array("q", events), array("q", [0]), 1, array("q"), 0, 0)


def test_a_long_recursion_does_not_crowd_out_a_shorter_wait():
    calls = Calls()
    for _ in range(30):
        calls.enter("parse").call("scan", 10)
    calls.leave(30).enter("flush").call("[blocked]", 80).leave()
    assert totals(spans_of(calls, 16))["flush/[blocked]"] == 80
