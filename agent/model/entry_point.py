"""Where a known server passes each request, and where it keeps what the request was."""

from dataclasses import dataclass
from enum import StrEnum, auto

from .plan import Placement


class RequestField(StrEnum):
    HTTP_METHOD = auto()
    HTTP_PATH = auto()
    TRACEPARENT = auto()
    REPLY = auto()  # two bytes each of status and server's port, then the peer; read at the end
    RPC_METHOD = auto()
    COMMAND = auto()
    SQL = auto()  # only its first word leaves the sandbox
    IS_STREAM = auto()  # a word, of which the bits in `variant` dismiss the request


class Role(StrEnum):
    """What a call of a function means for the request that its thread or coroutine serves."""

    SERVES = auto()  # it lasts as long as the request
    BEGINS = auto()  # unless one has begun already
    ENDS = auto()
    NAMES = auto()  # its arguments say which request it is
    DISMISSES = auto()  # it is a stream, and so never slow


@dataclass(frozen=True, slots=True)
class Reading:
    """Take argument `index`; for each of `loads`, add it and read a pointer; then add `offset`."""

    field: RequestField
    index: int
    loads: tuple[int, ...] = ()
    offset: int = 0
    counted: bool = False  # a pointer and a length lie there, and not the text itself
    program: str = ""  # else a runtime's BPF program finds the text from there
    variant: int = 0  # for that program, or for IS_STREAM


@dataclass(frozen=True, slots=True)
class RequestHook:
    role: Role
    placement: Placement
    readings: tuple[Reading, ...] = ()


@dataclass(frozen=True, slots=True)
class KnownServer:
    """What one executable has of the known entry points. Without hooks it is no known server."""

    hooks: tuple[RequestHook, ...] = ()
    timed: tuple[str, ...] = ()  # what, for the user
    warnings: tuple[str, ...] = ()
