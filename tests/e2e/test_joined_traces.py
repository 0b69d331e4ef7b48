"""Tailsnap's spans inside the traces of services that have a tracer of their own."""

import os
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request

from support.backends import Jaeger, fetch
from support.live import Attached, started
from support.programs import ROOT, require
from support.receivers import eventually, free_port

SERVICES = ROOT / "build/tools/services"
SECRET = "hunter2secret"
SLOW = ("--slower-than", "60ms")


@contextmanager
def serving(command, address, **environment):
    require(Path(command[0]).exists(), "the services; `make e2e` installs them")
    with started(*command, env=os.environ | environment, cwd=ROOT / "tests/e2e/services") as server:

        def answers():
            try:
                return fetch(f"http://{address}/") is not None
            except OSError as error:
                return hasattr(error, "status")

        try:
            eventually(answers, 90)
            yield server
        finally:
            server.terminate()
            server.wait()


def gunicorn(module, address):
    return (
        SERVICES / "venv/bin/gunicorn",
        "--bind",
        address,
        "--graceful-timeout",
        1,
        f"{module}:app",
    )


def worker_of(server):
    return int(Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text())


def spans_in(jaeger, trace_id):
    """Each with whether it is Tailsnap's, its tags, and the spans that it refers to."""
    traces = (each for each in jaeger.raw_traces("front") if each["traceID"] == trace_id)
    for trace in traces:
        for span in trace["spans"]:
            process = trace["processes"][span["processID"]]
            resource = {tag["key"]: tag["value"] for tag in process["tags"]}
            yield span | {
                "service": process["serviceName"],
                "is_ours": resource.get("telemetry.distro.name") == "tailsnap",
                "tags": {tag["key"]: tag["value"] for tag in span["tags"]},
            }


def test_spans_join_go_and_python_traces_in_jaeger_and_no_secret_leaves(tmp_path):
    go, python = (f"127.0.0.1:{free_port()}" for _ in range(2))
    sampled, dropped, caller = "a1" * 16, "b2" * 16, "c3" * 8
    outputs = [tmp_path / f"traces.{suffix}" for suffix in ("jsonl", "pftrace", "html")]
    with Jaeger() as jaeger:
        otel = {"OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.endpoint(), "OTEL_BSP_SCHEDULE_DELAY": "100"}
        go_command = (SERVICES / "front", go, f"http://{python}/price?key={SECRET}")
        with (
            serving(go_command, go, OTEL_SERVICE_NAME="front", **otel) as front,
            serving(gunicorn("prices", python), python, OTEL_SERVICE_NAME="prices", **otel) as back,
            Attached(
                [front.pid, worker_of(back)],
                *(*SLOW, "--otlp-endpoint", jaeger.endpoint()),
                *(word for path in outputs for word in ("-o", path)),
            ) as tailsnap,
        ):
            headers = {"Cookie": SECRET, "traceparent": f"00-{sampled}-{caller}-01"}
            fetch(Request(f"http://{go}/checkout?key={SECRET}", headers=headers))
            for url in (f"http://{go}/stock", f"http://{python}/price"):
                for traceparent in (f"00-{dropped}-{caller}-00", SECRET):
                    headers = {"Authorization": SECRET, "traceparent": traceparent}
                    request = Request(f"{url}?{SECRET}", SECRET.encode(), headers)
                    assert fetch(request) == SECRET.encode()
            tailsnap.traces(7)
            exposed = repr(tailsnap.metrics())
            traces = tailsnap.stop()
            exposed += tailsnap.log()
            # Two server spans and two client spans of Go's, and a server span of Python's.
            eventually(lambda: sum(not s["is_ours"] for s in spans_in(jaeger, sampled)) == 5, 30)
        spans = {span["spanID"]: span for span in spans_in(jaeger, sampled)}
        assert not list(spans_in(jaeger, dropped))

    roots = {s["tags"]["url.path"]: s for s in spans.values() if "tailsnap.trigger" in s["tags"]}
    assert {path: root["service"] for path, root in roots.items()} == {
        "/checkout": "front",
        "/stock": "front",
        "/price": "prices",
    }
    for path, root in roots.items():
        [parent] = root["references"]
        assert (parent["refType"], root["tags"]["tailsnap.parent.source"]) == ("CHILD_OF", "header")
        if path == "/checkout":
            assert parent["spanID"] == caller
        else:
            assert path in spans[parent["spanID"]]["tags"]["url.full"]
    linked = [each for each in traces if each.links]
    assert [(each.attributes["url.path"], each.links, each.parent_id) for each in linked] == [
        (path, [(dropped, caller)], "") for path in ("/stock", "/price")
    ]
    assert SECRET not in exposed + repr([span for span in spans.values() if span["is_ours"]])
    for path in outputs:
        assert SECRET.encode() not in path.read_bytes(), path


def test_under_ddtrace_the_parent_is_the_span_that_was_current():
    address = f"127.0.0.1:{free_port()}"
    datadog = {
        "DD_TRACE_AGENT_URL": f"http://127.0.0.1:{free_port()}",
        "DD_DOGSTATSD_URL": f"udp://127.0.0.1:{free_port()}",
        "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
        "DD_REMOTE_CONFIGURATION_ENABLED": "false",
        "DD_CRASHTRACKING_ENABLED": "false",
        "DD_AGENTLESS_ENABLED": "false",
    }
    with (
        serving(gunicorn("datadog_prices", address), address, **datadog) as server,
        Attached(worker_of(server), *SLOW) as tailsnap,
    ):
        current = [fetch(f"http://{address}/price").decode().split() for _ in range(5)]
        traces = tailsnap.traces(5)
    assert [[each.trace_id, each.parent_id] for each in traces] == current
    assert {each.attributes["tailsnap.parent.source"] for each in traces} == {"thread_context"}
