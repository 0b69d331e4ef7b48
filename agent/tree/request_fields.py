"""What may be said of a request, from the fields that were read at a known entry point."""

import re
import struct
from collections.abc import Mapping
from dataclasses import replace

from ...exporters import attributes as names
from ...exporters.text import printable
from ...exporters.trace_context import parse_traceparent
from ..model.entry_point import RequestField
from .http import Exchange

_HTTP_METHOD = re.compile(rb"[\w-]{1,32}")
_RPC_METHOD = re.compile(rb"/?([\w.]+/\w+)")
_REPLY = struct.Struct("<HH")
_HOST_PORT = re.compile(rb"([\d.]+):\d+|\[([\da-f:.]+)(?:%[^]]*)?\]:\d+")
_COMMAND = re.compile(rb"[\w.|-]{1,64}")
# A comment within a comment matches nothing, so no word of a comment is taken for the command.
_FIRST_WORD = re.compile(rb"(?:[\s(;]|--[^\n]*\n|/\*(?:(?!/\*|\*/).)*\*/)*(\w+)", re.DOTALL)
# Any other word may be data that was sent by mistake.
_SQL_COMMANDS = frozenset(
    b"ABORT ALTER ANALYSE ANALYZE BEGIN CALL CHECKPOINT CLOSE CLUSTER COMMENT COMMIT COPY CREATE "
    b"DEALLOCATE DECLARE DELETE DISCARD DO DROP END EXECUTE EXPLAIN FETCH GRANT IMPORT INSERT "
    b"LISTEN LOAD LOCK MERGE MOVE NOTIFY PREPARE REASSIGN REFRESH REINDEX RELEASE RESET REVOKE "
    b"ROLLBACK SAVEPOINT SECURITY SELECT SET SHOW START TABLE TRUNCATE UNLISTEN UPDATE VACUUM "
    b"VALUES WITH BASE_BACKUP CREATE_REPLICATION_SLOT START_REPLICATION".split()
)


def parse_fields(fields: Mapping[str, bytes]) -> Exchange:
    def text(field: RequestField) -> bytes:
        return fields.get(field, b"")

    parent = parse_traceparent(text(RequestField.TRACEPARENT).decode("latin-1"))
    traceparent = parent.traceparent if parent else ""
    if method := _RPC_METHOD.fullmatch(text(RequestField.RPC_METHOD)):
        return Exchange(traceparent=traceparent, operation=(names.RPC_METHOD, method[1].decode()))
    if command := _COMMAND.fullmatch(text(RequestField.COMMAND)):
        name = command[0].decode().upper().replace("|", " ")
        return Exchange(operation=(names.DB_OPERATION, name))
    if (word := _FIRST_WORD.match(text(RequestField.SQL))) and word[1].upper() in _SQL_COMMANDS:
        return Exchange(operation=(names.DB_OPERATION, word[1].decode().upper()))
    method = _HTTP_METHOD.fullmatch(text(RequestField.HTTP_METHOD))
    request = Exchange(
        method[0].decode() if method else "",
        printable(text(RequestField.HTTP_PATH)),
        traceparent=traceparent,
    )
    return _with_reply(request, text(RequestField.REPLY))


def _with_reply(request: Exchange, reply: bytes) -> Exchange:
    if len(reply) < _REPLY.size:
        return request
    status, port = _REPLY.unpack_from(reply)
    peer = _HOST_PORT.fullmatch(reply, _REPLY.size)
    return replace(
        request,
        status=status if 100 <= status <= 999 else 0,
        peer=(peer[1] or peer[2]).decode() if peer else "",
        server_port=port,
    )
