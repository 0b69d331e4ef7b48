"""OTLP over gRPC."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2_grpc import MetricsServiceStub
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from .endpoints import Endpoint
from .reply import Reply, ReplyKind, success, throttled

_RETRYABLE = {
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DATA_LOSS,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.OUT_OF_RANGE,
    grpc.StatusCode.UNAVAILABLE,
}
_STUBS: dict[str, Any] = {"traces": TraceServiceStub, "metrics": MetricsServiceStub}


class GrpcTransport:
    def __init__(self, endpoint: Endpoint, user_agent: str) -> None:
        self._endpoint = endpoint
        target = urlsplit(endpoint.url).netloc
        # Without a pool of its own, a new channel inherits the old one's wait between connections.
        options = (("grpc.use_local_subchannel_pool", 1), ("grpc.primary_user_agent", user_agent))
        compression = grpc.Compression.Gzip if endpoint.gzip else grpc.Compression.NoCompression
        if endpoint.secure:
            files = endpoint.authority_file, endpoint.key_file, endpoint.certificate_file
            credentials = grpc.ssl_channel_credentials(
                *(Path(file).read_bytes() if file else None for file in files)
            )
            self._channel = grpc.secure_channel(target, credentials, options, compression)
        else:
            self._channel = grpc.insecure_channel(target, options, compression)
        self._stub = _STUBS[endpoint.signal](self._channel)

    def send(self, request: Any) -> Reply:
        headers, timeout = tuple(self._endpoint.headers.items()), self._endpoint.timeout
        try:
            return success(self._stub.Export(request, metadata=headers, timeout=timeout))
        except grpc.RpcError as error:
            return _failure(error)

    def close(self) -> None:
        self._channel.close()


def _failure(error: grpc.RpcError) -> Reply:
    code = error.code()
    message = f"{code.name}: {error.details()}"
    delay = _retry_delay(dict(error.trailing_metadata() or ()))  # type: ignore[arg-type]
    # RESOURCE_EXHAUSTED is also the answer to a request that is too large, for good.
    if delay is not None and (code in _RETRYABLE or code is grpc.StatusCode.RESOURCE_EXHAUSTED):
        return throttled(message, delay)
    if code in _RETRYABLE:
        return Reply(ReplyKind.UNAVAILABLE, message)
    unsupported = code is grpc.StatusCode.UNIMPLEMENTED
    return Reply(ReplyKind.UNSUPPORTED if unsupported else ReplyKind.REJECTED, message)


def _retry_delay(trailers: dict[str, bytes]) -> float | None:
    info = error_details_pb2.RetryInfo()
    try:
        status = status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b""))
        if not any(detail.Unpack(info) for detail in status.details):
            info.ParseFromString(trailers["google.rpc.retryinfo-bin"])
    except (DecodeError, KeyError):
        return None
    return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
