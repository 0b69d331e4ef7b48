"""`--attribute`: Go strings, results, and memory that is read when the call ends."""

from support.live import run
from support.programs import build


def values(source, trigger, **expressions):
    options = [f"--attribute={name}={text}" for name, text in expressions.items()]
    done = run(build(source), "--trigger", trigger, "--slower-than", "10ms", *options)
    return [tuple(trace.attributes[name] for name in expressions) for trace in done.traces]


def test_a_buffer_is_read_at_the_entry_or_at_the_return():
    assert values(
        "late_values.c", "receive", old="cstr(arg1)", new="cstr(arg1)@return", result="ret"
    ) == [
        ("none", "request 1", 9),
        ("request 1", "request 10", 10),
        ("request 10", "request 100", -11),
    ]


def test_go_strings_are_read_even_from_a_stack_that_has_moved():
    assert values(
        "late_values.go",
        "main.look",
        name="gostr(arg0)",
        old="gostr(arg2+8)",
        new="gostr(arg2+8)@return",
        result="gostr(ret)",
    ) == [(name, "before", "after", "found") for name in ("apple", "", "x" * 511 + "…")]
