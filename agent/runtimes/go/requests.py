"""Where Go's servers keep what a request was. A field that cannot be found is left out."""

from collections.abc import Iterator

from ...binaries.binary import Binary
from ...binaries.symbols import Symbol
from ...model.entry_point import Reading, RequestField
from .replies import reply_of_connection, reply_of_writer
from .table import GoTable
from .types import MAP, STRING, GoTypes, Member

# A function's name, the bytes of its arguments, and which word of them points to the request.
_HTTP = {
    ("net/http.serverHandler.ServeHTTP", 32): 3,
    ("golang.org/x/net/http2.(*serverConn).runHandler", 32): 2,
}
_GRPC = {
    ("google.golang.org/grpc.(*Server).processUnaryRPC", 56): 3,
    ("google.golang.org/grpc.(*Server).processUnaryRPC", 72): 5,
    ("google.golang.org/grpc.(*Server).processRPC", 56): 3,
}
_TRANSPORT = "google.golang.org/grpc/internal/transport"
# The size and fields of a group of http.Header's entries, and go_headers.c's number for it.
_MAP_LAYOUTS = {
    (328, ("ctrl", "slots")): 0,
    (336, ("topbits", "keys", "elems", "overflow")): 1,
}
_METADATA = 2


def request_readings(binary: Binary, function: Symbol) -> tuple[Reading, ...]:
    if not isinstance(table := binary.function_table, GoTable):
        return ()
    signature, types = (function.name, table.argument_bytes(function.start)), GoTypes(binary.elf)
    if signature in _HTTP:
        is_own = function.name.startswith("net/http.")
        reply = reply_of_writer(types, 1) if is_own else reply_of_connection(types, 0)
        return (*_http(types, _HTTP[signature]), *reply)
    if signature not in _GRPC:
        return ()
    index = _GRPC[signature]
    streams = _is_stream(types, index + 2) if function.name.endswith(".processRPC") else ()
    return (*_grpc(types, index), *streams)


def _http(types: GoTypes, index: int) -> Iterator[Reading]:
    if not (request := types.structure("net/http", "Method", "URL", "Header", "RequestURI")):
        return
    yield from _string(types, RequestField.HTTP_METHOD, index, types.member(request, "Method"))
    yield from _string(types, RequestField.HTTP_PATH, index, types.member(request, "URL", "Path"))
    header = types.member(request, "Header")
    if header and (layout := _map_layout(types, header.type)) is not None:
        field, loads = RequestField.TRACEPARENT, (header.offset,)
        yield Reading(field, index, loads, program="on_go_headers", variant=layout)


def _map_layout(types: GoTypes, map_type: int) -> int | None:
    if not map_type or types.kind(map_type) != MAP:
        return None
    group = types.group_of(map_type)
    return _MAP_LAYOUTS.get((types.size(group), (*types.fields(group),)))


def _grpc(types: GoTypes, index: int) -> Iterator[Reading]:
    """Later versions pass a ServerStream, which embeds the Stream that earlier ones pass."""
    if stream := types.structure(_TRANSPORT, "Stream", "st"):
        path: tuple[str, ...] = ("Stream",)
    elif stream := types.structure(_TRANSPORT, "method", "st", "recvCompress"):
        path = ()
    else:
        return
    yield from _string(types, RequestField.RPC_METHOD, index, types.member(stream, *path, "method"))
    if context := types.member(stream, *path, "ctx"):
        yield from _metadata(types, index, context)


def _metadata(types: GoTypes, index: int, context: Member) -> Iterator[Reading]:
    """It is a value in the stream's context. In place of an offset goes the hash of its key."""
    key = types.hash(types.element(types.pointer_to("metadata.mdIncomingKey")))
    layout = _map_layout(types, types.element(types.pointer_to("metadata.MD")))
    if key and layout is not None:
        field, loads = RequestField.TRACEPARENT, (*context.loads, context.offset + 8)
        yield Reading(field, index, loads, key, program="on_go_headers", variant=layout | _METADATA)


def _is_stream(types: GoTypes, index: int) -> Iterator[Reading]:
    """A StreamDesc has a flag for each direction, side by side."""
    if owner := types.structure(
        "google.golang.org/grpc", "desc", "maxReceiveMessageSize", "trInfo"
    ):
        sends = types.member(owner, "desc", "ServerStreams")
        receives = types.member(owner, "desc", "ClientStreams")
        if sends and receives and receives.offset == sends.offset + 1:
            yield Reading(RequestField.IS_STREAM, index, (sends.offset,), variant=0xFFFF)


def _string(
    types: GoTypes, field: RequestField, index: int, member: Member | None
) -> Iterator[Reading]:
    if member and types.kind(member.type) == STRING:
        yield Reading(field, index, member.loads, member.offset, counted=True)
