import os
import pty
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from support.programs import ROOT
from support.sample_traces import EPOCH, ESTIMATED, RESOURCE, deep_call, slow_call, span
from tailsnap.exporters.model import Span, Trace
from tailsnap.exporters.terminal.screen import Screen
from tailsnap.exporters.terminal.waterfall import draw
from tailsnap.exporters.terminal.words import duration


def call(*children, length=100, root=None):
    return Trace((span("handle", 0, length, -1, root), *children), RESOURCE)


def row(text, name):
    [line] = [line for line in text.splitlines() if f" {name} " in line]
    return line


def test_a_slow_call_reads_at_a_glance():
    assert draw(slow_call(), Screen()).splitlines()[:-1] == [
        "handle  61.2 ms  (slower than 10 ms)  server[4121]  on CPU 30.6  blocked 30.2  runnable 0.4",  # noqa: E501
        "├─ parse           ~20.1 ms  ██████████",
        "├─ flush            30.3 ms            ███████████████",
        "│  └─ [blocked]     30.2 ms            ░░░░░░░░░░░░░░░       in fsync",
        "└─ render          ~10.4 ms                           █████",
    ]
    assert "~ estimated from 306 samples" in draw(slow_call(), Screen())


def test_a_narrow_ascii_terminal_loses_no_fact():
    assert draw(slow_call(), Screen(44, unicode=False)).splitlines()[:8] == [
        "handle  61.2 ms  (slower than 10 ms)",
        "  server[4121]",
        "  on CPU 30.6  blocked 30.2  runnable 0.4",
        "|- parse           ~20.1 ms  #####",
        "|- flush            30.3 ms       #######",
        "|  `- [blocked]     30.2 ms       -------",
        "|       in fsync",
        "`- render          ~10.4 ms              ###",
    ]


@pytest.mark.parametrize(
    ("nanoseconds", "text"),
    [
        (0, "0 ns"),
        (999, "999 ns"),
        (1000, "1.00 µs"),
        (9_996, "10.0 µs"),
        (999_700, "1.00 ms"),
        (250_400_000, "250 ms"),
        (3600 * 10**9, "3600 s"),
    ],
)
def test_durations_have_three_figures(nanoseconds, text):
    assert duration(nanoseconds) == text


@pytest.mark.parametrize(
    ("root", "words"),
    [
        ({"tailsnap.outcome": "unwound"}, "! unwound"),
        ({"tailsnap.outcome": "exited"}, "! the thread exited"),
        ({"tailsnap.outcome": "still_running"}, "! still running"),
        ({"tailsnap.coverage": 0.429}, "! the evidence covers only 42% of this call"),
        ({"tailsnap.coverage": 0.0}, "! the evidence covers none of this call"),
        ({"tailsnap.decode_error": "it crashed"}, "! not decoded: it crashed"),
        ({"tailsnap.end_estimated": True}, "handle  ~61.2 ms"),
        ({"tailsnap.invalid_traceparent": "x"}, 'invalid traceparent "x"'),
        ({"tailsnap.event.cache-misses": 2_500_000}, "2.5M cache-misses"),
        ({"query": "select [b]1"}, 'query="select [b]1"'),
        ({"thread.id": 4130, "thread.name": "io"}, "server[4121] thread io[4130]"),
    ],
)
def test_what_is_unusual_about_a_call_is_said(root, words):
    assert words in draw(slow_call(root=root), Screen())


def test_waits_name_who_ended_them_and_who_was_in_the_way():
    def blocked(start, end, waker):
        details = {"tailsnap.wait.syscall": "futex", "tailsnap.wait.waker": waker}
        return span("[blocked]", start, end, 0, details)

    behind = span("[runnable]", 90, 100, 0, {"tailsnap.wait.ran_instead": "gzip[9]"})
    text = draw(call(blocked(0, 80, "vacuum[7]"), behind), Screen())
    assert row(text, "[blocked]").endswith("in futex, woken by vacuum[7]")
    assert row(text, "[runnable]").endswith("waiting behind gzip[9]")
    two = call(blocked(0, 10, "a[1]"), blocked(20, 90, "b[2]"))
    assert "woken by b[2] for 70.0 ms" in draw(two, Screen())


def test_a_loop_is_summed_and_only_exact_counts_are_called_calls():
    def loop(attributes):
        pairs = [
            (span("a", i, i + 0.75, 0, attributes), span("b", i + 0.75, i + 1, 0))
            for i in range(90)
        ]
        return draw(call(*(each for pair in pairs for each in pair), length=90), Screen())

    sampled = row(loop(ESTIMATED), "a")
    assert re.search(r"~67.5 ms .* 90 stretches$", sampled)
    assert sampled.count("█") in (22, 23)
    assert row(loop({"tailsnap.calls": 2}), "a").endswith("180 calls")


def test_a_fold_does_not_look_like_a_place_in_time():
    folded = span("get", 0, 50, 0, {"tailsnap.folded": True, "tailsnap.calls": 100_000})
    assert re.search("▓{15} +100,000 calls\n▓ folded", draw(call(folded), Screen()))


def test_small_spans_are_summed_unless_they_hold_a_counters_events():
    faults = {"tailsnap.event.page-faults": 1009}
    small = [
        span(f"tiny{i}", i / 10, (i + 1) / 10, 0, faults if i == 7 else {}) for i in range(150)
    ]
    text = draw(call(*small, span("big", 15, 100, 0), root=faults), Screen())
    assert "14.9 ms" in row(text, "… 149 more")
    assert row(text, "tiny7").endswith("1,009 page-faults")
    assert "3 of 152 spans shown" in text


def test_a_flat_profile_still_names_its_longest_functions():
    spans = [span(f"f{i}", i, i + 0.5 + i / 1000, 0) for i in range(199)]
    text = draw(call(*spans, length=200), Screen())
    assert "698 µs" in row(text, "f198")
    assert "… 187 more" in text


def test_deep_recursion_shows_its_top_and_its_bottom():
    text = draw(deep_call(3000), Screen())
    assert all(words in text for words in ("level1 ", "2,979 more frames", "level2999"))
    assert len(text.splitlines()) < 25


def test_a_deep_stack_that_sheds_time_on_the_way_still_shows_where_it_ends():
    spans = [span(f"f{i}", 0, 100 - i / 10, i - 1) for i in range(400)]
    text = draw(Trace((*spans, span("[blocked]", 0, 55, 399))), Screen())
    assert "55.0 ms" in row(text, "[blocked]")


def test_a_span_far_outside_its_root_is_drawn_up_to_the_edge():
    assert row(draw(call(span("f", -(10**11), 50, 0)), Screen()), "f").count("█") == 15


def test_long_names_give_up_their_brackets_first():
    name = (
        "db::Table<std::map<std::string, std::vector<int> > >::scan(db::Filter const&, int) const"
    )
    assert " db::Table<…>::scan(…) const " in draw(call(span(name, 0, 9, 0)), Screen(70))


@st.composite
def traces(draw_value):
    names = st.sampled_from(["f", "[blocked]", "[other]", "漢字" * 30, "a<b<c>>::d(e)" * 9, "é"])
    details = st.dictionaries(
        st.sampled_from(["tailsnap.wait.waker", "tailsnap.folded", "tailsnap.event.x", "q"]),
        names | st.integers(0, 10**12),
    )
    length = draw_value(st.sampled_from([0, 7, 10**6, 10**14]))
    spans = [Span(draw_value(names), EPOCH, EPOCH + length, -1, draw_value(details))]
    path, cursor = [0], EPOCH
    for leave, share in draw_value(st.lists(st.tuples(st.integers(-6, 3), st.floats(0, 1)))):
        for _ in range(min(leave, len(path) - 1)):
            cursor = spans[path.pop()].end
        end = cursor + int((spans[path[-1]].end - cursor) * share**0.1)
        spans.append(Span(draw_value(names), cursor, end, path[-1], draw_value(details)))
        path.append(len(spans) - 1)
    return Trace(tuple(spans), RESOURCE, draw_value(st.sampled_from(["", "why " * 50])))


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(traces(), st.integers(32, 160), st.booleans())
def test_any_trace_fits_any_screen(trace, width, unicode):
    screen = Screen(width, unicode)
    text = draw(trace, screen, "0" * 32)
    assert max(map(cell_len, text.splitlines())) <= width
    assert unicode or text.isascii()
    coloured = draw(trace, replace(screen, colour=True), "0" * 32)
    assert re.sub("\x1b\\[[0-9]+m", "", coloured) == text


def printed(to_stdout=False, stderr=subprocess.PIPE, **variables):
    script = f"""
from support.sample_traces import slow_call
from tailsnap.exporters.outputs import ExportSettings, Metrics, Outputs
with Outputs(ExportSettings(waterfall=True, waterfall_to_stdout={to_stdout}), Metrics()) as outputs:
    outputs.submit(slow_call("caf\\xe9\\x1b]0;x\\x07"), None)
"""
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=ROOT / "tests",
        env={**os.environ, "LC_ALL": "C.UTF-8", "TERM": "xterm", **variables},
        stdout=subprocess.PIPE,
        stderr=stderr,
        check=True,
    )


def test_standard_output_is_left_to_the_program_and_a_pipe_gets_no_escapes():
    run = printed()
    assert run.stdout == b""
    assert run.stderr.decode().startswith(r"café\x1b]0;x\x07  61.2 ms")
    assert b"\x1b" not in run.stderr


def test_the_c_locale_gets_ascii():
    run = printed(to_stdout=True, LC_ALL="C")
    assert (run.stdout.isascii(), b"|- parse" in run.stdout, run.stderr) == (True, True, b"")


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(no_color, coloured):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        printed(stderr=terminal, NO_COLOR=no_color)
        assert (b"\x1b[1m" in screen.read(4096)) == coloured


def test_a_wait_blames_nobody_who_explains_little_of_it():
    packet = {"tailsnap.wait.reason": "network", "tailsnap.wait.waker": "interrupt"}
    brief = span("[runnable]", 50, 51, 0, {"tailsnap.wait.ran_instead": "cron[9]"})
    text = draw(
        call(span("[blocked]", 0, 50, 0, packet), brief, span("[runnable]", 52, 99, 0)), Screen()
    )
    assert row(text, "[blocked]").endswith("network")
    assert "cron" not in text
