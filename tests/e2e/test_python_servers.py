"""Planted causes in real Python servers, on the system's own interpreter, with no trigger named."""

import http.server
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from support.live import PATIENCE, Attached, started
from support.programs import TARGETS
from support.pythons import python
from support.receivers import eventually, free_port


class Warehouse(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.3)
        self.send_response(204)
        self.end_headers()


def get(port, path):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}", timeout=PATIENCE) as reply:
        return reply.read()


@contextmanager
def serving(port, *arguments):
    """Gives the process that serves: the server's worker, if it has one."""

    def answers():
        with suppress(OSError):
            return get(port, "fast")

    # On a busy machine, waiting for a CPU would rightly be the cause.
    command = "chrt", "--rr", "1", python("system"), "-B", "-m", *arguments
    with started(*command, cwd=TARGETS) as server:
        try:
            eventually(answers, PATIENCE)
            worker = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text()
            yield int(worker or server.pid)
        finally:
            server.terminate()
            server.wait(PATIENCE)


def traces_by_path(pid, port, paths):
    with Attached(pid, "--slower-than", "50ms") as tailsnap:
        for path in [*["fast"] * 50, *paths]:
            get(port, path)

        def slow():
            found = {each.attributes["url.path"][1:]: each for each in tailsnap.written(1)}
            return found if found.keys() >= {path.partition("?")[0] for path in paths} else None

        tailsnap.until(slow)
        return slow()


def cause(trace):
    return trace.attributes["tailsnap.cause.function"], trace.attributes["tailsnap.cause.kind"]


def test_five_causes_under_gunicorn_with_flask():
    port = free_port()
    command = "gunicorn", "--bind", f"127.0.0.1:{port}", "python_shop:flask_app"
    with (
        http.server.HTTPServer(("127.0.0.1", 0), Warehouse) as warehouse,
        serving(port, *command) as worker,
    ):
        threading.Thread(target=warehouse.handle_request, daemon=True).start()
        paths = "regex", "loop", "collection", f"downstream?port={warehouse.server_port}", "gil"
        traces = traces_by_path(worker, port, paths)
    causes = {path: cause(trace) for path, trace in traces.items()}
    assert causes["regex"] == ("validate_coupon", "cpu")
    assert causes["loop"] == ("Cart.total", "cpu")
    assert causes["collection"] == ("tidy_up", "gc"), str(traces["collection"])
    assert traces["collection"].time_in("tidy_up", "gc") > 0.8 * traces["collection"].duration
    assert causes["downstream"] == ("ask_warehouse", "network")
    assert causes["gil"] == ("read_reviews", "gil")
    holders = [
        span.attributes.get("tailsnap.wait.waker_stack", "") for span in traces["gil"].walk()
    ]
    assert any(stack.startswith("rebuild_index\n") for stack in holders)


def test_a_blocking_call_under_uvicorn():
    port = free_port()
    with serving(port, "uvicorn", "--port", port, "python_shop:asgi_app") as server:
        traces = traces_by_path(server, port, ["blocking"])
    assert cause(traces["blocking"]) == ("load_prices", "timer"), traces["blocking"]
