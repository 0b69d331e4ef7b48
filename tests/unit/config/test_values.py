import pytest

from tailsnap.agent.config.argument import RESULT, Argument, Form, parse_argument
from tailsnap.agent.config.callgraph_mode import parse_callgraph_mode
from tailsnap.agent.config.duration import parse_duration
from tailsnap.agent.config.event_spec import EventSpec, parse_events
from tailsnap.agent.config.number import parse_count, parse_percentage
from tailsnap.agent.config.size import parse_size
from tailsnap.agent.config.timer_resolution import TimerResolution, parse_timer_resolution
from tailsnap.agent.config.trigger_spec import parse_trigger_spec
from tailsnap.agent.errors import InputError


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_duration, "250us", 250_000),
        (parse_duration, "250µs", 250_000),
        (parse_duration, "250 μs", 250_000),
        (parse_duration, " 10\xa0MS ", 10_000_000),
        (parse_duration, "1.5s", 1_500_000_000),
        (parse_duration, ".1ms", 100_000),
        (parse_duration, "1m30s", 90_000_000_000),
        (parse_duration, "2 seconds", 2_000_000_000),
        (parse_duration, "0", 0),
        (parse_size, "4M", 4_194_304),
        (parse_size, "256Mi", 268_435_456),
        (parse_size, "1.5 gb", 1_610_612_736),
        (parse_size, "65536", 65_536),
        (parse_count, "10_000", 10_000),
        (parse_percentage, "2 %", 0.02),
        (parse_callgraph_mode, "LBR", "lbr"),
        (parse_callgraph_mode, "lbr-no-stitch", "lbr-no-stitch"),
        (parse_callgraph_mode, "Dwarf", "dwarf"),
        (parse_callgraph_mode, "Frame_pointers", "fp"),
        (parse_callgraph_mode, "(Last_branch_record)", "lbr"),
        (parse_callgraph_mode, "(Last_branch_record (stitched true))", "lbr"),
        (parse_callgraph_mode, "(Last_branch_record(stitched false))", "lbr-no-stitch"),
        (parse_timer_resolution, "High", TimerResolution("high")),
        (parse_timer_resolution, "4000", TimerResolution("custom", 4000)),
        (parse_timer_resolution, "4 kHz", TimerResolution("custom", 4000)),
        (
            parse_timer_resolution,
            "cyc, psb_period=0x2",
            TimerResolution("custom", pt_terms=(("cyc", 1), ("psb_period", 2))),
        ),
        (parse_argument, "id=arg0", Argument("id", 0)),
        (parse_argument, "db.query = CSTR( arg1 )", Argument("db.query", 1, form=Form.C_STRING)),
        (parse_argument, "q=cstr(*(arg0+8))", Argument("q", 0, (8,), 0, Form.C_STRING)),
        (parse_argument, "q=*arg2+8", Argument("q", 2, (0,), 8)),
        (parse_argument, "q=**(arg0+010)", Argument("q", 0, (10, 0))),
        (
            parse_argument,
            "q=cstr(*(*(arg5+0x10)-8)+4)",
            Argument("q", 5, (16, -8), 4, Form.C_STRING),
        ),
        (parse_argument, "q=gostr(arg1)", Argument("q", 1, form=Form.COUNTED)),
        (parse_argument, "q=gostr(arg1+0)", Argument("q", 1, form=Form.COUNTED_AT)),
        (parse_argument, "q=gostr(*(arg3+16)+56)", Argument("q", 3, (16,), 56, Form.COUNTED_AT)),
        (parse_argument, "q=ret", Argument("q", RESULT, at_return=True)),
        (parse_argument, "q=cstr(arg1) @return", Argument("q", 1, (), 0, Form.C_STRING, True)),
    ],
)
def test_a_value_reads_as_people_write_it(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("text", "events"),
    [
        ("cache-misses,branch-misses/period=100", [("cache-misses",), ("branch-misses", 100)]),
        ("page-faults/period=1, Cache-Misses,", [("page-faults", 1), ("cache-misses",)]),
        ("cycles/freq=99/,cycles/freq=99", [("cycles", None, 99)]),
        ("cpu/event=0x3c,umask=1/,r01c2", [("cpu/event=0x3c,umask=1/",), ("r01c2",)]),
        ("cpu/period=7,event=0x3c/", [("cpu/event=0x3c/", 7)]),
        ("cpu/event=0x3c/period=7,msr/tsc/", [("cpu/event=0x3c/", 7), ("msr/tsc/",)]),
        ("a/period=1,b/period=2", [("a", 1), ("b", 2)]),
    ],
)
def test_commas_separate_events_but_not_the_terms_of_one(text, events):
    assert parse_events(text) == tuple(EventSpec(*event) for event in events)


@pytest.mark.parametrize(
    ("text", "kind", "library", "name", "provider", "number"),
    [
        ("handle", "function", "", "handle", "", 0),
        (".", "function", "", "magic_trace_stop_indicator", "", 0),
        ("libc:malloc", "function", "libc", "malloc", "", 0),
        ("db::Table::scan(int) const", "function", "", "db::Table::scan(int) const", "", 0),
        ("name[abi:cxx11]()", "function", "", "name[abi:cxx11]()", "", 0),
        ("/lib/libstdc++.so.6:std::sort", "function", "/lib/libstdc++.so.6", "std::sort", "", 0),
        ("net/http.(*conn).serve", "function", "", "net/http.(*conn).serve", "", 0),
        ("line::draw", "function", "", "line::draw", "", 0),
        ("ADDR:0x40aB", "addr", "", "", "", 0x40AB),
        ("libz:addr:0x10", "addr", "libz", "", "", 16),
        ("line:src/a.c:12", "line", "", "src/a.c", "", 12),
        ("usdt:postgresql:query__start", "usdt", "", "query__start", "postgresql", 0),
    ],
)
def test_a_spec_is_split_only_at_its_own_colons(text, kind, library, name, provider, number):
    spec = parse_trigger_spec(text)
    assert (spec.kind, spec.library, spec.name) == (kind, library, name)
    assert (spec.provider, spec.number) == (provider, number)


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_duration, "10", "has no unit"),
        *((parse_duration, bad, "not a duration") for bad in ("", "-1s", "1,5s", "5mss", "1m30")),
        (parse_duration, "9999999h", "out of range"),
        (parse_duration, "0.1ns", "out of range"),
        (parse_size, "4", r"\(4 bytes\) is out of range"),
        (parse_size, "4X", "not a size"),
        (parse_count, "1.5", "not a whole number"),
        (parse_count, "9" * 5000, "not a whole number"),
        (parse_percentage, "0.02", "with its sign"),
        (parse_percentage, "0%", "above 0"),
        (parse_callgraph_mode, "dwraf", "Did you mean dwarf"),
        (parse_timer_resolution, "hihg", "not a timer resolution"),
        (parse_timer_resolution, "0", "out of range"),
        (parse_timer_resolution, "cyc=1,cyc=0", "twice"),
        (parse_events, "cycles/period=0", "not a whole number"),
        (parse_events, "cycles instructions", "not an event"),
        (parse_events, "cycles,cycles/period=5", "two rates"),
        (parse_events, "cpu/event=1,period=1,freq=2/", "two rates"),
        (parse_events, ",".join("abcdefghi"), "8 at most"),
        *(
            (parse_trigger_spec, bad, "not a trigger")
            for bad in ("", "libc:", ":f", "addr:1234", "line:a.c", "usdt:x", "a:b:c", "f\ng")
        ),
        (parse_argument, "arg0", "NAME=EXPR"),
        (parse_argument, "x=arg6", "arg0 to arg5"),
        (parse_argument, "x=****arg0", "3 at most"),
        *((parse_argument, f"x={bad}", "not an expr") for bad in ("*(arg0", "arg0)", "arg0*2")),
        (parse_argument, "tailsnap.outcome=arg0", "itself"),
        (parse_argument, "traceparent=arg0", r"cstr\(arg0\)"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text)
