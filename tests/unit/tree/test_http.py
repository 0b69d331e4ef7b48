import pytest

from tailsnap.agent.tree.http import Exchange, parse_exchange

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
HEADER = f"TraceParent: {PARENT}\r\n".encode()
REQUEST = (
    b"POST http://ann:SECRET@shop:80/cart/7?key=SECRET#SECRET HTTP/1.1\r\n"
    b"Cookie: SECRET\r\n" + HEADER + b"Content-Length: 6\r\n\r\nSECRET"
)


@pytest.mark.parametrize(
    ("target", "path"),
    [
        (b"/a/b?c=/d", "/a/b"),
        (b"/a#b?c", "/a"),
        (b"//a/b", "//a/b"),
        (b"/a%3Fb", "/a%3Fb"),
        (b"*", "*"),
        (b"https://ann:pw@host/a?b", "/a"),
        (b"http://host?a=/b", "/"),
        (b"ann:pw@host:443", ""),
        ("/café".encode(), "/café"),
        (b"/\x1b[2J\xff\0", r"/\x1b[2J\xff\x00"),
    ],
)
def test_only_the_path_of_a_target_is_kept(target, path):
    assert parse_exchange(b"GET " + target + b" HTTP/1.1\r\n\r\n", b"") == Exchange("GET", path)


def test_a_request_that_is_cut_anywhere_tells_no_secret_and_no_lie():
    for length in range(len(REQUEST) + 1):
        exchange = parse_exchange(REQUEST[:length], b"")
        assert exchange.method == ("POST" if length > 4 else "")
        if length > REQUEST.index(b"?"):
            assert exchange.path == "/cart/7"
        elif exchange.path:
            assert exchange.path.endswith("…")
            assert "/cart/7".startswith(exchange.path[:-1])
        has_header = HEADER in REQUEST[:length]
        assert exchange.traceparent == (PARENT if has_header else "")


@pytest.mark.parametrize(
    "rest",
    [
        b"\r\n" + HEADER,
        b"Host: a\r\n\r\nGET /next HTTP/1.1\r\n" + HEADER + b"\r\n",
        HEADER * 2 + b"\r\n",
        b"traceparent: SECRET\r\n\r\n",
        b"X-" + HEADER + b"\r\n",
    ],
)
def test_only_the_requests_own_valid_traceparent_counts(rest):
    assert parse_exchange(b"GET / HTTP/1.1\r\n" + rest, b"") == Exchange("GET", "/")


@pytest.mark.parametrize("data", [b"SECRET /x", b"GET /SECRET now\n", b"PRI * HTTP/2.0\r\n", b"\0"])
def test_what_is_no_request_says_nothing(data):
    assert parse_exchange(data, data).attributes == {}


def test_a_made_up_method_names_no_span():
    exchange = parse_exchange(b"PURGE /a HTTP/1.0\n\n", b"HTTP/1.0 204\n\n")
    assert exchange.name == "HTTP"
    assert exchange.attributes == {
        "http.request.method": "_OTHER",
        "http.request.method_original": "PURGE",
        "url.path": "/a",
        "http.response.status_code": 204,
    }


@pytest.mark.parametrize(
    ("response", "status"),
    [
        (b"HTTP/1.1 404", 404),
        (b"HTTP/1.1 40", 0),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 x\r\nA: b\r\n\r\nHTTP/1.1 201 C", 201),
        (b"HTTP/1.1 100 Continue\r\n\r\n", 0),
        (b"HTTP/1.1 101 Switching Protocols\r\n\r\nHTTP/1.1 200", 101),
    ],
)
def test_the_status_is_the_final_replys(response, status):
    assert parse_exchange(b"", response).status == status
