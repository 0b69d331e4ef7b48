"""Python's view of src/sockets/layout.h, which explains the fields. A test compares the two."""

from ctypes import Structure, c_uint8, c_uint16, c_uint32, c_uint64
from enum import IntEnum, IntFlag

from . import layout
from .layout import Strand, StrandKey, _fields, _words

MAX_TURNS = 32
REQUEST_LINE_BYTES = 1024
TRACEPARENT_BYTES = 80
STATUS_BYTES = 16
EXCHANGES = 1024
JOBS = 1024
SERVER_VERSIONS = 4096
THREAD_SEATS = 128
REQUEST_SEATS = 128
SEAT_SCATTER = 0x9E3779B9
REQUEST_MARK = 1 << 63

TurnCause = IntEnum("TurnCause", "UNKNOWN ARRIVAL CLIENT SERVICE", start=0)
TurnFlag = IntFlag("TurnFlag", "DOUBTFUL CLAIMED AFTER_GAP IN_LOOP SHARED")
RequestFate = IntEnum("RequestFate", "ANSWERED HUNG_UP CUT_SHORT", start=0)
TlsFunction = IntFlag("TlsFunction", "WRITES COUNTS_IN_MEMORY")
UntimedReason = IntEnum(
    "UntimedReason",
    "HTTP2 TLS OTHER_PROTOCOL IO_URING TABLE_FULL FRAMING_LOST REQUEST_UNSEEN",
    start=0,
)


def is_request(key: StrandKey) -> bool:
    return bool(key.coroutine & REQUEST_MARK)


class Server(Structure):
    _fields_ = _fields(triggers=c_uint32 * layout.MAX_NESTED, hands_off=c_uint32)


class ConnectionKey(Structure):
    _fields_ = _fields(pid=c_uint32, inode=c_uint32)


class TlsKey(Structure):
    _fields_ = _words("pid ssl")


class PeerName(Structure):
    _fields_ = _fields(family=c_uint16, port=c_uint16, address=c_uint8 * 108)


class Turn(Structure):
    _fields_ = _words(
        "start end ready peer unclaimed_start unclaimed_end first_record end_record first_event"
    ) + _fields(thread=c_uint32, cause=c_uint16, flags=c_uint16)


class OpenTurn(Structure):
    _fields_ = _fields(pid=c_uint32, is_polling=c_uint32, request=c_uint64, turn=Turn)


class RequestEvent(Structure):
    _fields_ = _fields(
        kind=c_uint64,
        key=StrandKey,
        awaited=c_uint64,
        task=c_uint64,
        thread=c_uint32,
        turn_count=c_uint32,
        line_bytes=c_uint32,
        traceparents=c_uint32,
        fate=c_uint16,
        server_port=c_uint16,
        client=PeerName,
        status=c_uint8 * STATUS_BYTES,
        traceparent=c_uint8 * TRACEPARENT_BYTES,
        line=c_uint8 * REQUEST_LINE_BYTES,
        turns=Turn * MAX_TURNS,
    )


class Request(Structure):
    _fields_ = _fields(
        strand=Strand,
        ordinal=c_uint64,
        reader=c_uint32,
        deadline=c_uint32,
        waits_for_client=c_uint32,
        event=RequestEvent,
    )


class ServiceExchange(Structure):
    _fields_ = _words("start answered read woke peer") + _fields(pid=c_uint32, thread=c_uint32)


class ServiceExchanges(Structure):
    _fields_ = _fields(count=c_uint64, each=ServiceExchange * EXCHANGES)


class PoolJob(Structure):
    _fields_ = _words("start end end_record") + _fields(pid=c_uint32, thread=c_uint32)


class PoolJobs(Structure):
    _fields_ = _fields(count=c_uint64, each=PoolJob * JOBS)


class Untimed(Structure):
    _fields_ = _fields(counts=c_uint64 * len(UntimedReason))
