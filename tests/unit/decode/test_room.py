"""A recording too large to hold is folded as it is read, and loses no time and no counts."""

import random
from array import array
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.call_events import events_of
from support.sampled_snapshots import MS, decoder_of, sample, times, traces_of, wait
from support.span_trees import Calls, totals
from tailsnap.agent.decode import _condense, room
from tailsnap.agent.decode.pt import _stack, threads
from tailsnap.agent.decode.pt.branches import Branches, Functions
from tailsnap.agent.decode.room import Room
from tailsnap.agent.model.call_events import FLAG_BITS, Frame
from tailsnap.agent.tree import _calls

CALLS = 2000


@pytest.fixture(autouse=True)
def _little_room(monkeypatch):
    monkeypatch.setattr(room, "MOST_SPANS", CALLS)
    monkeypatch.setattr(threads, "_BATCH_BYTES", 1)


def by_path(events):
    """The time and the number of calls on each path."""
    lengths, counts, stack = Counter(), Counter(), []
    for time, code in zip(events[::2], events[1::2], strict=True):
        stack += [code] * (code >= 0)
        lengths[tuple(stack)] += time if code < 0 else -time
        if code < 0:
            counts[tuple(stack)] -= code
            stack.pop()
    return lengths, counts


def condensed(events, roles, window, shortest=0, cuts=()):
    events, other = events[:], len(roles) << FLAG_BITS
    count, moves = _condense.condense(events, roles, array("q", cuts), window, shortest, other)
    return events[: 2 * count], memoryview(moves).cast("i")


@settings(deadline=None)
@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 5))), st.integers(0, 300))
def test_merging_keeps_each_paths_time_and_calls_and_leaves_pinned_calls_alone(steps, window):
    calls, depth = Calls(), 0
    calls.numbers = {Frame(str(number)): number for number in range(4)}
    for frame, length in steps:
        if frame >= 0 or depth:
            calls.enter(str(frame)) if frame >= 0 else calls.leave()
            depth += 1 if frame >= 0 else -1
        calls.run(length)
    before = calls.leave(depth).events
    roles = bytes([_condense.PLAIN, _condense.PLAIN, _condense.KEPT, _condense.PINNED])
    after, moves = condensed(before, roles, window)
    assert by_path(after) == by_path(before)
    for at, code in enumerate(before[1::2]):
        if code >= 0:
            assert after[2 * moves[at] + 1] == code
            slack = 0 if code >> FLAG_BITS == 3 else window
            assert abs(after[2 * moves[at]] - before[2 * at]) <= slack
    pruned, _ = condensed(before, roles, window, shortest=4)
    kinds = bytes([0, 0, 1, 2, 0])
    assert _calls.self_times(pruned, kinds) == _calls.self_times(before, kinds)


def test_nothing_merges_across_a_cut():
    events = events_of("a 0( )1 a 2( )3 a 4( )5 a 6( )7").events
    events[1::4] = array("q", [0] * 4)
    assert list(condensed(events, b"\0", 100, cuts=[4])[0]) == [0, 0, 2, -2, 4, 0, 6, -2]


def varied(count, depth, prefix="main"):
    choose = random.Random(1).choice
    stacks = (" ".join([prefix, *(choose("abc") for _ in range(depth))]) for _ in range(count))
    return [sample(n * MS, where) for n, where in enumerate(stacks)]


def test_varied_deep_stacks_keep_their_time_their_samples_and_their_common_callers():
    samples = varied(4001, 30)
    waits = [wait(n * MS + 1000, n * MS + 3000, "main a b c a b c sleep") for n in (7, 2000)]
    decoder = decoder_of(None, samples, waits, room=Room(200))
    [profile] = decoder.profiles()
    assert len(profile.timeline.events) <= 4 * CALLS + 200
    [trace] = traces_of(decoder)
    assert trace.root.attributes["tailsnap.folded"]
    assert times(trace) == (4000 * MS - 4000, 4000, 0, 0)
    counted = totals(trace.spans, "tailsnap.samples")
    assert counted[""] == counted["main"] == 4001


def test_stacks_that_only_repeat_lose_nothing_and_are_not_said_to():
    samples = [sample(n * MS, ("main a b c", "main d e f")[n % 2]) for n in range(4001)]
    [trace] = traces_of(decoder_of(None, samples, room=Room(200)))
    assert "tailsnap.folded" not in trace.root.attributes
    counted = totals(trace.spans, "tailsnap.samples")
    assert (counted["main/a/b/c"], counted["main/d/e/f"]) == (2001, 2000)


def test_a_full_timeline_that_is_too_long_folds_and_says_so():
    samples = [sample(n * MS, ("main a", "main b")[n % 2]) for n in range(4001)]
    [trace] = traces_of(decoder_of(None, samples, room=Room(0)), 0)
    assert trace.root.attributes["tailsnap.folded"]
    assert 64 < len(trace.spans) <= CALLS + 2
    assert totals(trace.spans) == {"": 4000 * MS, "main": 4000 * MS} | dict.fromkeys(
        ("main/a", "main/b"), 2000 * MS
    )


def test_every_call_of_a_trigger_survives_with_its_times():
    samples = varied(4001, 30)
    for n in range(100, 4000, 100):
        samples[n] = sample(n * MS, f"main rare{n} handle a b c d")
    traces = traces_of(decoder_of(None, samples, room=Room(200, ["handle"])))
    spans = [(trace.root.start, trace.root.end) for trace in traces]
    assert spans == [(n * MS - MS // 2, n * MS + MS // 2) for n in range(100, 4000, 100)]


def test_exact_calls_keep_their_counts_and_a_caller_that_shows_only_at_the_end():
    functions, runs, now = Functions(), [], 0

    def branch(kind, name):
        nonlocal now
        now += 10
        code = functions.code(Frame(name)) | kind | _stack.AT_START * (kind == _stack.CALL)
        runs.append(((7, 8), memoryview(array("Q", (now, code, 0, 0x1000)))))

    branch(_stack.RESUME, "loop")
    for turn in range(10_007):
        branch(_stack.CALL, ("odd", "even")[turn % 2])
        branch(_stack.RETURN, "loop")
    branch(_stack.RETURN, "main")
    exact = threads.track(Branches(functions, runs), Room(200))
    assert len(exact.events[7, 8].events) <= 4 * CALLS + 20
    [trace] = traces_of(decoder_of(None, exact=exact))
    assert totals(trace.spans, "tailsnap.calls") == {"main/loop/odd": 5004, "main/loop/even": 5003}
    assert totals(trace.spans)["main/loop/odd"] == 50_040
