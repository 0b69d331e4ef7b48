"""Any bytes parse to bounded, printable text, and no secret that is planted in them gets out."""

import re

import atheris

from support.fuzzing import fuzz

with atheris.instrument_imports(include=["tailsnap", "email"]):
    from tailsnap.agent.model.entry_point import RequestField
    from tailsnap.agent.tree.http import parse_exchange
    from tailsnap.agent.tree.request_fields import parse_fields
    from tailsnap.exporters.text import MAX_LENGTH, is_shown
    from tailsnap.exporters.trace_context import parse_traceparent

SECRET = b"Zq9sEcReT"
SEEDS = [
    b"GET /a/b?c=d HTTP/1.1\r\nHost: h\r\ntraceparent: 00-%s-%s-01\r\n\r\n"
    % (b"a" * 32, b"b" * 16),
    b"POST http://u:p@h:1/a#b HTTP/1.0\nA: b\n c\nContent-Length: 2\n\nab",
    b"OPTIONS * HTTP/1.1\r\n\r\n",
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\n",
    b"/* a */ -- b\n(select 1)",
]


def check_text(exchange):
    for value in (exchange.name, *exchange.attributes.values()):
        assert len(str(value)) <= MAX_LENGTH
        assert all(map(is_shown, str(value)))
    assert not exchange.traceparent or parse_traceparent(exchange.traceparent)


def with_secrets(data):
    """In the query, the fragment, the user's name, and every line after the first."""
    line, newline, rest = data.lstrip(b"\r\n").partition(b"\n")
    line = re.sub(rb"[?#]|^\S+ +[a-z]+://", lambda found: found[0] + SECRET, line)
    return line + newline + re.sub(rb"^|(?<=[\n:])", SECRET, rest) * bool(newline)


def try_input(data):
    exchange = parse_exchange(data, data)
    check_text(exchange)
    assert not set(exchange.path) & set("?#")
    for field in RequestField:
        check_text(parse_fields({field: data}))
    if SECRET not in data:
        planted = with_secrets(data)
        assert SECRET.decode() not in repr(parse_exchange(planted, planted))


if __name__ == "__main__":
    fuzz(try_input, SEEDS)
