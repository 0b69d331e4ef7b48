"""Single attempts to send OTLP, with OpenTelemetry's encoders.

Its exporters will not do, because they say only "success" or "failure": partial success is lost, a
refusal looks like an outage, and they give up after some seconds.
"""

import logging
import os
from collections.abc import Callable
from typing import Any, Protocol

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from ..resource import version
from ..trace_context import SAMPLED
from .endpoints import GRPC, Endpoint
from .reply import Reply, ReplyKind

# Their messages repeat ours, and can quote a header or a URL with its token.
for _library in ("opentelemetry", "urllib3"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)

# gRPC's core would print a line for each failed handshake, and run handlers at each fork.
_GRPC_VARIABLES = {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}


class Transport(Protocol):
    def send(self, request: Any) -> Reply: ...

    def close(self) -> None: ...


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._encode: Callable[[Any], object]
        self._encode = _encode_sampled if endpoint.signal == "traces" else encode_metrics
        self._user_agent = f"tailsnap/{version()}"
        self._transport: Transport | None = None
        # Imported now, not at the first slow call: importing holds the GIL for a long time.
        self._connect: Callable[[Endpoint, str], Transport]
        if endpoint.protocol == GRPC:
            _start_grpc()
            from .grpc_transport import GrpcTransport

            self._connect = GrpcTransport
        else:
            from .http_transport import HttpTransport

            self._connect = HttpTransport

    def send(self, data: Any) -> Reply:
        """Sends the SDK's spans or metrics once."""
        try:
            request = self._encode(data)
        except Exception:  # the encoders have no public kind of error
            return Reply(ReplyKind.REJECTED, "the request could not be encoded")
        try:
            transport = self._transport or self._connect(self._endpoint, self._user_agent)
        except OSError as error:  # a certificate in the middle of being replaced
            return Reply(ReplyKind.UNAVAILABLE, str(error))
        self._transport = transport
        reply = transport.send(request)
        if reply.kind is ReplyKind.UNAVAILABLE:
            # Starting afresh looks up the name and reads the certificates again, and escapes
            # gRPC's own wait between connections, which grows to two minutes.
            self.close()
        return reply

    def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            transport.close()


def _encode_sampled(spans: Any) -> object:
    """The encoder leaves the trace flags out, which would say that no span was sampled."""
    request = encode_spans(spans)
    for batch in request.resource_spans:
        for scope in batch.scope_spans:
            for span in scope.spans:
                span.flags |= SAMPLED
    return request


def _start_grpc() -> None:
    """gRPC reads its variables once, and the traced program must not inherit ours."""
    added = {name: value for name, value in _GRPC_VARIABLES.items() if name not in os.environ}
    os.environ.update(added)
    try:
        import grpc

        grpc.insecure_channel("unix:unused").close()  # starts the core, and connects to nothing
    finally:
        for name in added:
            del os.environ[name]
