from array import array
from dataclasses import replace

import pytest

from tailsnap.agent.explain.normal import REMEMBERED_CALLS, with_calls
from tailsnap.agent.explain.paths import path_times, table_by_kind
from tailsnap.agent.explain.traces import explained_traces
from tailsnap.agent.model.call_events import FLAG_BITS, LEAVE, CallEvents, Frame, WaitDetails
from tailsnap.agent.model.normal import MAX_NORMAL_PATHS, NormalCall
from tailsnap.agent.model.profile import Profile, Times
from tailsnap.agent.model.snapshot import Call, CallgraphMode, Mode, Outcome, Thread

MS = 1_000_000


def frame(word):
    """`_f` is libc's, `GC` is a collector, and `:reason` is a wait."""
    if word.startswith(":"):
        return Frame("[blocked]", wait=WaitDetails(reason=word[1:]))
    return Frame(word, internal=word[0] in "_G", cause_kind="gc" if word == "GC" else "")


def call(*stretches):
    """From (stack, milliseconds), with a tick for each millisecond on the CPU."""
    frames, events, counts, now = [], array("q"), {}, 0
    for stack, length in stretches:
        for word in stack.split():
            events.extend((now, len(frames) << FLAG_BITS))
            frames.append(frame(word))
        if not frames[-1].name.startswith("["):
            counts[len(events) // 2 - 1, None] = max(1, round(length))
        now += round(length * MS)
        events.extend((now, LEAVE) * len(stack.split()))
    whole = Call("handle", "handle", Thread(1, 1, ""), 0, now, Outcome.RETURNED)
    timeline, times = CallEvents(frames, events), Times(now, 0, 0, 0)
    return Profile(whole, Mode.SAMPLING, CallgraphMode.DWARF, 0, timeline, times, counts, ())


def average(*calls, into=NormalCall()):  # noqa: B008
    paths = [path_times(each, table_by_kind(each.timeline.frames)) for each in calls]
    return with_calls(into, paths)


def trace(profile, normal):
    [(_, explained)] = explained_traces([profile], 200, normal)
    return explained


def cause(profile, normal):
    root = trace(profile, normal).root.attributes
    return root["tailsnap.cause.function"], root["tailsnap.cause.kind"]


BASE = ("render draw", 20)
USUAL = average(*[call(BASE, ("load _read :network", 10))] * 10)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ([("parse scan _memchr", 6)], ("scan", "cpu")),
        ([("retry _nanosleep :timer", 6)], ("retry", "timer")),
        ([("load _read :disk", 6)], ("load", "disk")),
        ([("parse a", 4), ("parse b", 4), ("parse c", 4)], ("parse", "cpu")),
        ([(f"{each} flush :disk", 3) for each in "abc"], ("flush", "disk")),
        ([("walk walk walk visit", 9)], ("visit", "cpu")),
        ([("sort _qsort compare", 9)], ("compare", "cpu")),
        ([("build _alloc GC _mark", 9)], ("build", "gc")),
        ([("[runnable]", 9)], ("handle", "runnable")),
        ([("render draw [runnable]", 9)], ("handle", "runnable")),
        ([("spin", 2), ("spin [runnable]", 9)], ("spin", "runnable")),
        ([("lookup [runnable]", 9)], ("handle", "runnable")),
        ([("[untraced]", 9)], ("handle", "unknown")),
        ([("parse", 1)], ("handle", "unknown")),
        ([], ("handle", "unknown")),
    ],
)
def test_the_cause_is_in_the_excess_and_not_in_what_every_call_pays(extra, expected):
    assert cause(call(BASE, ("load _read :network", 10), *extra), USUAL) == expected


def test_time_saved_in_one_place_does_not_hide_the_excess_in_another():
    slow = call(("rebuild", 24), ("load _read :network", 10), ("[runnable]", 5))
    assert cause(slow, USUAL) == ("rebuild", "cpu")


def test_time_on_the_cpu_that_no_sample_saw_names_no_function():
    assert cause(replace(call(("lookup", 0.1)), self_counts={}), NormalCall())[1] == "unknown"


def test_with_too_few_normal_calls_time_alone_ranks():
    explained = trace(call(BASE, ("parse", 6)), average(call(BASE), call(BASE)))
    root = explained.root.attributes
    assert (root["tailsnap.cause.function"], root["tailsnap.normal_calls"]) == ("draw", 2)
    assert not any("normal_ns" in key for span in explained.spans for key in span.attributes)


def test_spans_carry_what_a_normal_call_spends_on_their_path():
    explained = trace(call(("render draw", 30), ("draw", 2)), USUAL)
    usual = [(span.name, span.attributes["tailsnap.normal_ns"] / MS) for span in explained.spans]
    assert usual == [("handle", 30), ("render", 20), ("draw", 20), ("draw", 0)]
    root = explained.root.attributes
    assert (root["tailsnap.cause.time_ns"], root["tailsnap.cause.normal_ns"]) == (32 * MS, 20 * MS)


def test_the_few_ticks_of_short_calls_stand_for_them_all():
    normal = average(*[call(("[untraced]", 0.1))] * 90, *[call(("hash", 0.1))] * 10)
    assert trace(call(("hash", 9)), normal).spans[1].attributes["tailsnap.normal_ns"] == MS // 10


def test_old_calls_fade_and_the_profile_stays_bounded():
    normal = USUAL
    for round_ in range(20):
        calls = (call((f"f{round_}_{n} leaf", 1), ("steady", 4)) for n in range(64))
        normal = average(*calls, into=normal)
    assert (normal.calls, len(normal.paths)) == (REMEMBERED_CALLS, MAX_NORMAL_PATHS)
    assert sum(path.time for path in normal.paths) == pytest.approx(5 * MS, rel=0.01)
