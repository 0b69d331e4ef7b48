from support.sample_traces import RESOURCE, slow_call, span
from tailsnap.exporters.model import Trace
from tailsnap.exporters.terminal.screen import Screen
from tailsnap.exporters.terminal.waterfall import draw

INTERNAL = {"tailsnap.internal": True}


def stack(*frames, root=None):
    """Each frame is inside the last, and as long."""
    spans = [span(name, 0, 100, index, details) for index, (name, details) in enumerate(frames)]
    return Trace((span("handle", 0, 100, -1, root), *spans), RESOURCE)


def rows(trace, **options):
    lines = draw(trace, Screen(160), **options).splitlines()
    return [line.strip("│├└─ ") for line in lines if "─ " in line]


def labels(trace, **options):
    return [row.split("  ")[0] for row in rows(trace, **options)]


def test_the_request_and_its_cause_come_first():
    root = {
        "http.request.method": "GET",
        "url.path": "/cart",
        "http.response.status_code": 200,
        "tailsnap.threshold_quantile": 0.999,
        "tailsnap.cause.function": "flush",
        "tailsnap.cause.kind": "disk",
        "tailsnap.cause.time_ns": 30_200_000,
    }
    compared = slow_call("GET", {**root, "tailsnap.cause.normal_ns": 100_000})
    assert draw(compared, Screen()).splitlines()[:2] == [
        "GET /cart 200  61.2 ms  (p99.9 is 10.0 ms)  server[4121]",
        "cause: 30.2 ms waiting for the disk in flush; a normal call spends 100 µs there",
    ]
    assert "too few normal calls" in draw(slow_call("GET", root), Screen())


def test_a_python_wait_takes_two_rows_and_all_frames_shows_every_one():
    wait = {
        "tailsnap.wait.reason": "lock",
        "tailsnap.wait.waker": "refresher[4130]",
        "tailsnap.wait.waker_stack": "clock_nanosleep\nfetch\nrebuild",
        "tailsnap.wait.waker_state": "waiting",
    }
    trace = stack(
        *((f"framework{n}", INTERNAL) for n in range(12)),
        ("view", {}),
        ("Cart.total", {"code.file.path": "/srv/shop/cart.py", "code.line.number": 42}),
        *((f"acquire{n}", INTERNAL) for n in range(10)),
        ("[blocked]", wait),
    )
    chain, blocked = rows(trace)
    assert chain.startswith("framework0 → view → Cart.total → acquire0 ")
    assert chain.endswith("cart.py:42")
    assert blocked.endswith("lock, woken by refresher[4130], which was waiting in fetch ← rebuild")
    assert len(draw(trace, Screen(400), all_frames=True).splitlines()) == len(trace.spans) + 1


def test_a_long_chain_keeps_the_programs_deepest_frame():
    trace = stack(*((f"middleware_number_{n}", {}) for n in range(9)), ("malloc", INTERNAL))
    assert labels(trace) == ["… → middleware_number_8 → malloc"]


def test_an_internal_frame_that_holds_the_time_itself_stays():
    trace = stack(*((name, INTERNAL) for name in ("newobject", "mallocgc", "gcAssist")))
    assert labels(trace) == ["newobject → gcAssist"]


def test_all_frames_has_no_depth_limit():
    assert "f1499 " in draw(stack(*((f"f{n}", {}) for n in range(1500))), Screen(), all_frames=True)


def test_scraps_of_runnable_merge_and_a_real_wait_for_a_cpu_stays_in_place():
    spans = [span("handle", 0, 100, -1)]
    for name, start, waited in (("a", 0, 1), ("b", 30, 1.5), ("c", 60, 20)):
        spans.append(span(name, start, start + 30, 0))
        spans.append(span("[runnable]", start, start + waited, len(spans) - 1))
    trace = Trace(tuple(spans))
    assert labels(trace) == ["a", "b", "c", "[runnable]", "[runnable]"]
    assert "2.50 ms" in rows(trace)[-1]
    assert rows(trace)[-1].endswith("scraps from 2 places")


def test_a_wait_names_its_peer_and_a_guess_is_marked():
    peer = {"tailsnap.wait.reason": "network", "tailsnap.wait.peer": "10.0.0.7:5432"}
    spans = (
        span("GET", 0, 100, -1),
        span("[queued]", 0, 30, 0),
        span("[other work]", 30, 60, 0, {"tailsnap.inferred": True}),
        span("[blocked]", 60, 100, 0, peer),
    )
    queued, other, blocked = rows(Trace(spans))
    assert ("█" in queued + other, other.endswith("inferred")) == (False, True)
    assert blocked.endswith("network, on 10.0.0.7:5432")
