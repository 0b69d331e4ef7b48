"""OTLP over HTTP, as protobuf."""

import contextlib
import gzip
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from .endpoints import Endpoint
from .reply import Reply, ReplyKind, success, throttled

_RETRYABLE = (429, 502, 503, 504)
_UNSUPPORTED = (404, 405, 501)
_MAX_BODY = 64 << 10


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Looking at a redirect would read its whole body, of whatever length."""


class _TlsAdapter(requests.adapters.HTTPAdapter):
    """Verifies as gRPC and Go do. On Python 3.13, urllib3 would refuse a CA without keyUsage."""

    def __init__(self) -> None:
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # urllib3 loads the files into it
        self._context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._context)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, ssl_context=self._context)


class HttpTransport:
    def __init__(self, endpoint: Endpoint, user_agent: str) -> None:
        traces = endpoint.signal == "traces"
        self._endpoint = endpoint
        self._response = ExportTraceServiceResponse if traces else ExportMetricsServiceResponse
        self._session = session = _Session()
        session.mount("https://", _TlsAdapter())
        session.auth = lambda request: request  # or ~/.netrc would replace the authorization header
        session.headers.update({"Content-Type": "application/x-protobuf", "User-Agent": user_agent})
        if endpoint.gzip:
            session.headers["Content-Encoding"] = "gzip"
        session.headers.update(endpoint.headers)
        if endpoint.secure and endpoint.certificate_file and endpoint.key_file:
            session.cert = endpoint.certificate_file, endpoint.key_file

    def send(self, request: Any) -> Reply:
        endpoint, body = self._endpoint, request.SerializeToString()
        try:
            with self._session.post(
                endpoint.url,
                gzip.compress(body) if endpoint.gzip else body,
                timeout=endpoint.timeout,
                # A redirect would carry the headers to another host, or turn the POST into a GET.
                allow_redirects=False,
                stream=True,
                # REQUESTS_CA_BUNDLE would win over the session's own setting.
                verify=endpoint.authority_file or True,
            ) as response:
                return self._read(response)
        except OSError as error:
            return Reply(ReplyKind.UNAVAILABLE, _root_cause(error))

    def close(self) -> None:
        self._session.close()

    def _read(self, response: requests.Response) -> Reply:
        body = b""
        for piece in response.iter_content(_MAX_BODY):
            body += piece
            if len(body) >= _MAX_BODY:
                break
        status = response.status_code
        content_type = response.headers.get("Content-Type", "").lower()
        if 200 <= status < 300:
            if "html" in content_type:  # Jaeger's UI answers any path with its front page
                return Reply(ReplyKind.REJECTED, "it answers with a web page, not with OTLP")
            return success(_parse(self._response(), body, content_type))
        message = f"HTTP {status} {response.reason}".strip()
        if detail := _parse(Status(), body, content_type).message:
            message += f": {detail}"
        if status not in _RETRYABLE:
            return Reply(
                ReplyKind.UNSUPPORTED if status in _UNSUPPORTED else ReplyKind.REJECTED, message
            )
        delay = _retry_after(response.headers.get("Retry-After", "").strip())
        if delay is None and status != 429:
            return Reply(ReplyKind.UNAVAILABLE, message)
        return throttled(message, delay or 0)


def _parse(message: Message, body: bytes, content_type: str) -> Any:
    """The status code has the last word when the body makes no sense."""
    with contextlib.suppress(DecodeError, json_format.ParseError, ValueError):
        if "json" in content_type:
            json_format.Parse(body, message, ignore_unknown_fields=True)
        elif not content_type.startswith("text/"):
            message.ParseFromString(body)
        return message
    return type(message)()


def _retry_after(text: str) -> float | None:
    if text.isascii() and text.isdigit():
        return float(text)
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return mktime_tz(date) - time.time()
    return None


def _root_cause(error: BaseException) -> str:
    """requests wraps "Connection refused" in three layers, which also quote the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)
