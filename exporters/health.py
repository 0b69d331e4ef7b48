"""Serves /metrics, /healthz and /readyz."""

import contextlib
import logging
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler
from itertools import accumulate
from typing import Any, Self

from prometheus_client import CollectorRegistry, ProcessCollector, core
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from .address import parse_address
from .errors import SettingsError
from .metrics import DURATION_BOUNDS, Metrics, Series

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 32
_BOUNDS = (*map(floatToGoString, DURATION_BOUNDS), "+Inf")


class HealthServer:
    """Listens on `address`, HOST:PORT, from entry to exit. `port` is the one it got."""

    def __init__(
        self,
        address: str,
        metrics: Metrics,
        healthy: Callable[[], bool],
        ready: Callable[[], bool],
    ) -> None:
        self._address = address
        self._checks = {"/healthz": healthy, "/readyz": ready}
        self._registry = CollectorRegistry()
        self._registry.register(_Catalogue(metrics))
        ProcessCollector(registry=self._registry)

    def __enter__(self) -> Self:
        try:
            self._server = _Server(*parse_address(self._address), self._registry, self._checks)
        except (OSError, UnicodeError) as error:
            raise SettingsError(
                f"cannot serve metrics on {self._address}: {getattr(error, 'strerror', error)}",
                "Choose a free port on an address of this host, such as 127.0.0.1:9464.",
            ) from None
        self.port: int = self._server.socket.getsockname()[1]
        self._thread = threading.Thread(target=self._server.serve, name="health", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()
        self._thread.join()
        self._server.server_close()


class _Catalogue(Collector):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[core.Metric]:
        for metric, readings in self._metrics.collect().items():
            if metric.kind == "histogram":
                family = core.HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
                for key, series in readings.items():
                    family.add_metric(key, list(_buckets(series)), series.value / 1e9)
                yield family
            else:
                kind = (
                    core.GaugeMetricFamily if metric.kind == "gauge" else core.CounterMetricFamily
                )
                numbers = kind(metric.name, metric.help, labels=metric.labels)
                for key, series in readings.items():
                    numbers.add_metric(key, series.value)
                yield numbers


def _buckets(series: Series) -> Iterator[tuple[str, float] | tuple[str, float, core.Exemplar]]:
    """Only OpenMetrics has exemplars. The older text format leaves them out."""
    for index, (bound, count) in enumerate(zip(_BOUNDS, accumulate(series.buckets), strict=True)):
        if each := series.exemplars.get(index):
            ids = {"trace_id": each.trace_id.hex(), "span_id": f"{each.span_id:016x}"}
            yield bound, count, core.Exemplar(ids, each.seconds, each.time / 1e9)
        else:
            yield bound, count


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(
        self,
        host: str,
        port: int,
        registry: CollectorRegistry,
        checks: dict[str, Callable[[], bool]],
    ) -> None:
        self.registry = registry
        self.checks = checks
        self._stopped = False
        self._connections: list[socket.socket] = []
        self._lock = threading.Lock()
        host = host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        self.address_family, *_, address = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)[0]
        super().__init__(address, _Handler)  # type: ignore[arg-type]

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()

    def serve(self) -> None:
        # Unlike serve_forever, this never wakes while nobody asks.
        while not self._stopped:
            self.handle_request()

    def stop(self) -> None:
        self._stopped = True
        self.socket.shutdown(socket.SHUT_RDWR)

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            self._connections.append(request)
            # The oldest makes way, so that idle clients cannot fail the liveness probe.
            if len(self._connections) > MAX_CONNECTIONS:
                with contextlib.suppress(OSError):
                    self._connections.pop(0).shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        with self._lock, contextlib.suppress(ValueError):
            self._connections.remove(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("a health request failed", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        content_type = "text/plain; charset=utf-8"
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            status, body = 200, encode(self.server.registry)
        elif check := self.server.checks.get(path):
            status, body = (200, b"ok\n") if check() else (503, b"not ok\n")
        else:
            status, body = 404, b"Try /metrics, /healthz or /readyz.\n"
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes and probes are not news."""
