import pytest

from tailsnap.agent.tree.request_fields import parse_fields


@pytest.mark.parametrize(
    ("field", "data", "name"),
    [
        ("sql", b"select 'secret'", "SELECT"),
        ("sql", b" -- delete\n/* drop */ (With x as", "WITH"),
        ("sql", b"/* a /* b */ delete */ select 1", ""),
        ("sql", b"/* select, and the rest was cut", ""),
        ("sql", b"hunter2", ""),
        ("command", b"config|get", "CONFIG GET"),
        ("command", b"\x1b[2J", ""),
        ("rpc_method", b"/shop.v1.Cart/Total", "shop.v1.Cart/Total"),
        ("http_method", b"POST", "POST"),
        ("http_method", b"BREW", "HTTP"),
    ],
)
def test_a_request_is_named_only_by_what_is_safe_to_show(field, data, name):
    exchange = parse_fields({field: data})
    assert exchange.name == name
    assert bool(exchange.attributes) == bool(name)


def test_an_invalid_traceparent_is_dropped():
    assert not parse_fields({"http_method": b"GET", "traceparent": b"secret"}).traceparent
