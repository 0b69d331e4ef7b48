"""Where net/http keeps a reply's status and its connection: struct go_reply in go_replies.c."""

import struct
from collections.abc import Iterator
from contextlib import suppress

from ...model.entry_point import Reading, RequestField
from .connections import connections
from .types import GoTypes

_LAYOUT = struct.Struct("<I4H I4H 3I2H")
_NO_WRITER = (0,) * 5


def reply_of_writer(types: GoTypes, index: int) -> Iterator[Reading]:
    """Argument `index` is the http.ResponseWriter that the server made."""
    http1 = _writer(types, "http.response", (), "remoteAddr", "rwc")
    http2 = _writer(types, "http.http2responseWriter", ("rws",), "remoteAddrStr", "conn")
    if http1 != _NO_WRITER:
        yield from _reading(types, index, (*http1, *http2))


def reply_of_connection(types: GoTypes, index: int) -> Iterator[Reading]:
    """It is x/net's serverConn. The status is gone by the time that runHandler returns."""
    owner = types.pointer_to("http2.serverConn")
    peer, socket = types.through(owner, "remoteAddrStr"), types.through(owner, "conn")
    if peer and socket:
        yield from _reading(types, index, (0, 0, 0, peer.offset, socket.offset, *_NO_WRITER))


def _writer(
    types: GoTypes, name: str, state: tuple[str, ...], peer: str, socket: str
) -> tuple[int, ...]:
    writer = types.pointer_to(name)
    paths = ("status",), ("conn",), ("conn", peer), ("conn", socket)
    members = [each for path in paths if (each := types.through(writer, *state, *path))]
    if len(members) < len(paths) or members[0].loads != (0,) * len(state):
        return _NO_WRITER
    return types.hash(writer), *(each.offset for each in members)


def _reading(types: GoTypes, index: int, writers: tuple[int, ...]) -> Iterator[Reading]:
    net = connections(types)
    with suppress(struct.error):  # no real structure is too large for it
        packed = _LAYOUT.pack(
            *writers, net.tls, net.tcp, net.tcp_address, net.local_address, net.port
        )
        *words, last = struct.unpack("<5q", packed)
        yield Reading(RequestField.REPLY, index, tuple(words), last)
