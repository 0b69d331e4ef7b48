"""Putting compiled maps and instructions into the kernel."""

import ctypes
import errno
import struct
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import partial

from . import layout
from .errors import BpfError
from .syscalls import syscall

UPROBE_LINK = 48  # BPF_TRACE_UPROBE_MULTI
_MAP_CREATE, _PROG_LOAD, _PROG_RUN, _RAW_TRACEPOINT_OPEN = 0, 5, 10, 17
_INSTRUCTION = struct.Struct("<BBhi")
_LOAD_64 = 0x18
_SOURCE_IS_MAP = 1
_LOG_INSTRUCTIONS, _LOG_VERDICT = 1, 4  # BPF_LOG_LEVEL1, BPF_LOG_STATS
_LOG_BYTES = 1 << 24
_STATISTICS = ("verification time", "stack depth")


class ProgramType(IntEnum):
    UPROBE = 2
    PERF_EVENT = 7
    RAW_TRACEPOINT = 17


def create_map(
    name: str, kind: int, key_size: int, value_size: int, entries: int, flags: int, inner: int = 0
) -> int:
    fields = (kind, key_size, value_size, entries, flags, inner, name.encode()[:15])
    attr = ctypes.create_string_buffer(struct.pack("<6I4x16s", *fields))
    return syscall("bpf", _MAP_CREATE, ctypes.addressof(attr), len(attr) - 1)


def relocated(code: bytes, map_fd: Callable[[int], int], constant: int) -> bytes:
    """`code` with our descriptors for the compiler's, and `constant` for its placeholder."""
    patched = bytearray(code)
    for index, (opcode, registers, _, low) in enumerate(_INSTRUCTION.iter_unpack(code)):
        if opcode != _LOAD_64:
            continue
        # The instruction takes two entries, each with half of the number in its last four bytes.
        at = index * _INSTRUCTION.size + 4
        number = int.from_bytes(code[at : at + 4] + code[at + 8 : at + 12], "little")
        if registers >> 4 == _SOURCE_IS_MAP:
            struct.pack_into("<I", patched, at, map_fd(low))
        elif number == layout.CONSTANT_PLACEHOLDER:
            struct.pack_into("<I", patched, at, constant & 0xFFFFFFFF)
            struct.pack_into("<I", patched, at + 8, constant >> 32)
    return bytes(patched)


def load(name: str, kind: ProgramType, code: bytes, attach_type: int) -> int:
    # bcc's own loader prints the verifier's whole log to standard error, and cannot be told not to.
    attempt = partial(_load, name, kind, code, attach_type)
    try:
        return attempt(0, None)
    except OSError as error:
        refusal = error
    # Before Linux 6.4, a log that overflows loses its end. Without the instructions it is short.
    for level in (_LOG_INSTRUCTIONS, _LOG_VERDICT):
        log = ctypes.create_string_buffer(_LOG_BYTES)
        try:
            return attempt(level, log)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                break
    lines = log.value.decode(errors="replace").splitlines()
    verdict = "; ".join([line for line in lines if not line.startswith(_STATISTICS)][-4:])
    raise BpfError(f"the kernel refused {name}: {refusal.strerror}: {verdict}") from refusal


def attach_raw_tracepoint(program: int, name: str) -> int:
    """bcc's own writes a failure to standard error, which holds the agent's JSON log."""
    text = ctypes.create_string_buffer(name.encode())
    attr = ctypes.create_string_buffer(struct.pack("<QI", ctypes.addressof(text), program))
    return syscall("bpf", _RAW_TRACEPOINT_OPEN, ctypes.addressof(attr), len(attr) - 1)


def run(program: int, argument: int) -> None:
    """Runs a raw tracepoint's program once, on this thread."""
    context = ctypes.c_uint64(argument)
    fields = (program, ctypes.sizeof(context), ctypes.addressof(context))
    attr = ctypes.create_string_buffer(struct.pack("<I36xI4xQ", *fields))
    syscall("bpf", _PROG_RUN, ctypes.addressof(attr), len(attr) - 1)


def _load(
    name: str,
    kind: ProgramType,
    code: bytes,
    attach_type: int,
    log_level: int,
    log: ctypes.Array[ctypes.c_char] | None,
) -> int:
    instructions = ctypes.create_string_buffer(code, len(code))
    licence = ctypes.create_string_buffer(b"GPL")
    attr = ctypes.create_string_buffer(
        struct.pack(
            "<IIQQIIQII16sII",
            *(kind, len(code) // _INSTRUCTION.size, ctypes.addressof(instructions)),
            *(ctypes.addressof(licence), log_level),
            *((len(log), ctypes.addressof(log)) if log else (0, 0)),
            *(0, 0, name.encode()[:15], 0, attach_type),
        )
    )
    while True:
        with suppress(BlockingIOError):  # a signal interrupted the verifier
            return syscall("bpf", _PROG_LOAD, ctypes.addressof(attr), len(attr) - 1)
