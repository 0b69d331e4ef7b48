"""Messages between the agent and its worker: msgpack, with a descriptor beside it.

Unlike pickle, msgpack gives a subverted worker no way to run code in the agent.
"""

import socket
import struct
from typing import Literal

import msgspec

from ..model.interpreter import Query
from ..model.snapshot import Region

_LENGTH = struct.Struct("Q")


class JobRequest(msgspec.Struct):
    job: str
    arguments: tuple[msgspec.Raw, ...]


class JobResult(msgspec.Struct, tag=True):
    value: msgspec.Raw


class JobFailure(msgspec.Struct, tag=True):
    cause: str
    next_step: str
    reason: str
    is_input_error: bool


class FileRequest(msgspec.Struct, tag=True):
    method: Literal["mapped", "debug_file", "debuginfod", "perf_map", "kernel_symbols"]
    region: Region | None = None
    name: bytes = b""


class MemoryRequest(msgspec.Struct, tag=True):
    queries: tuple[Query, ...]


Reply = JobResult | JobFailure | FileRequest | MemoryRequest


def send(channel: socket.socket, message: object, fd: int | None = None) -> None:
    data = msgspec.msgpack.encode(message)
    socket.send_fds(channel, [_LENGTH.pack(len(data))], [] if fd is None else [fd])
    channel.sendall(data)


def receive(channel: socket.socket, limit: int, fds: int = 0) -> tuple[bytearray, int | None]:
    """Raises EOFError when the other end is gone, and ValueError for a message past `limit`."""
    header, received, _, _ = socket.recv_fds(channel, _LENGTH.size, fds)
    if len(header) < _LENGTH.size:
        raise EOFError
    if (length := _LENGTH.unpack(header)[0]) > limit:
        raise ValueError(f"a reply of {length} bytes is past the limit of {limit}")
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data, received[0] if received else None
