"""OTLP receivers on loopback, which can go away, hang, or answer as a test tells them to."""

import contextlib
import gzip
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_pb2

from .otlp import as_json, attributes_of, traces_of

PROTOCOLS = ("grpc", "http/protobuf")
_MESSAGES = {
    "traces": (trace_pb2.ExportTraceServiceRequest, trace_pb2.ExportTraceServiceResponse),
    "metrics": (metrics_pb2.ExportMetricsServiceRequest, metrics_pb2.ExportMetricsServiceResponse),
}


@dataclass(frozen=True)
class Answer:
    http: int = 200
    grpc: str = "OK"
    message: str = ""
    retry_after: float | str | None = None
    rejected: int = 0
    page: bytes = b""  # HTTP only: HTML in place of OTLP
    hang: bool = False


@dataclass(frozen=True)
class Request:
    signal: str
    time: float
    headers: dict
    size: int
    json: dict
    accepted: bool


@dataclass(frozen=True)
class Tls:
    certificate: object
    key: object
    client_authority: object = None


def free_port(host="127.0.0.1"):
    with socket.socket() as probe:
        probe.bind((host, 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return value


class Receiver:
    """`with Receiver("grpc") as receiver:` send to `receiver.url`, then read `.traces()`.

    `answers` are given to the next trace requests, and `default` after them.
    """

    def __init__(self, protocol, *, up=True, takes_metrics=True, tls=None):
        self.protocol = protocol
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.requests = []
        self.answers = []
        self.default = Answer()
        self._metrics_answer = Answer() if takes_metrics else Answer(404, "UNIMPLEMENTED")
        self._tls = tls
        self._up = up
        self._running = contextlib.ExitStack()

    def __enter__(self):
        # Holds the port through an outage, when any other socket could be given it.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", self.port))
        if self._up:
            self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reservation.close()

    def start(self):
        self._stopping = threading.Event()
        (self._start_grpc if self.protocol == "grpc" else self._start_http)()
        self._running.callback(self._stopping.set)

    def stop(self):
        self._running.close()

    def sent(self, signal="traces"):
        return [request for request in self.requests if request.signal == signal]

    def traces(self):
        return traces_of(request.json for request in self.sent() if request.accepted)

    def metrics(self):
        """The latest data points, by name and then by their labels' values in the keys' order."""
        latest = {}
        for request in self.sent("metrics"):
            for metric in request.json["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]:
                data = metric.get("sum") or metric.get("gauge") or metric["histogram"]
                for point in data["dataPoints"]:
                    labels = tuple(value for _, value in sorted(attributes_of(point).items()))
                    latest.setdefault(metric["name"], {})[labels] = point
        return latest

    def _receive(self, signal, body, headers):
        answer = self._metrics_answer
        if signal == "traces":
            answer = self.answers.pop(0) if self.answers else self.default
        request_type, response_type = _MESSAGES[signal]
        accepted = answer.http == 200 and answer.grpc == "OK" and not (answer.hang or answer.page)
        message = as_json(request_type.FromString(body))
        self.requests.append(Request(signal, time.time(), headers, len(body), message, accepted))
        if answer.hang:
            self._stopping.wait()
            answer = Answer(503, "UNAVAILABLE")
        response = response_type()
        if accepted and (answer.rejected or answer.message):
            response.partial_success.rejected_spans = answer.rejected
            response.partial_success.error_message = answer.message
        return answer, response.SerializeToString()

    def _start_grpc(self):
        def service(signal, name):
            def export(body, context):
                answer, response = self._receive(signal, body, dict(context.invocation_metadata()))
                if answer.grpc == "OK":
                    return response
                code = grpc.StatusCode[answer.grpc]
                if answer.retry_after is not None:
                    info = error_details_pb2.RetryInfo()
                    info.retry_delay.FromNanoseconds(int(answer.retry_after * 1e9))
                    status = status_pb2.Status(code=code.value[0], message=answer.message)
                    status.details.add().Pack(info)
                    trailer = "grpc-status-details-bin", status.SerializeToString()
                    context.set_trailing_metadata([trailer])
                return context.abort(code, answer.message)

            handlers = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            name = f"opentelemetry.proto.collector.{name}"
            return grpc.method_handlers_generic_handler(name, handlers)

        services = [
            service("traces", "trace.v1.TraceService"),
            service("metrics", "metrics.v1.MetricsService"),
        ]
        server = grpc.server(ThreadPoolExecutor(8), services)
        address = f"127.0.0.1:{self.port}"
        if tls := self._tls:
            authority = tls.client_authority and tls.client_authority.read_bytes()
            pair = tls.key.read_bytes(), tls.certificate.read_bytes()
            credentials = grpc.ssl_server_credentials([pair], authority, bool(authority))
            server.add_secure_port(address, credentials)
        else:
            server.add_insecure_port(address)
        server.start()
        self._running.callback(lambda: server.stop(0).wait())

    def _start_http(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                headers = {key.lower(): value for key, value in self.headers.items()}
                body = self.rfile.read(int(headers["content-length"]))
                if headers.get("content-encoding") == "gzip":
                    body = gzip.decompress(body)
                signal = self.path.partition("?")[0].removeprefix("/v1/")
                answer, response = receiver._receive(signal, body, headers)
                if answer.http != 200:
                    response = status_pb2.Status(message=answer.message).SerializeToString()
                self.send_response(answer.http)
                if answer.retry_after is not None:
                    self.send_header("Retry-After", str(answer.retry_after))
                if 300 <= answer.http < 400:
                    self.send_header("Location", f"{receiver.url}/v1/traces")
                content_type = "text/html" if answer.page else "application/x-protobuf"
                self.send_header("Content-Type", content_type)
                self.send_header("Content-Length", str(len(answer.page or response)))
                self.end_headers()
                with contextlib.suppress(OSError):
                    self.wfile.write(answer.page or response)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        server.handle_error = lambda *_: None  # clients that have given up
        if tls := self._tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key)
            if tls.client_authority:
                context.load_verify_locations(tls.client_authority)
                context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self._running.callback(server.server_close)
        self._running.callback(server.shutdown)
