"""Putting compiled maps and instructions into the kernel."""

import ctypes
import struct
from collections.abc import Mapping
from enum import IntEnum

from . import layout
from .errors import BpfError
from .syscalls import syscall

UPROBE_LINK = 48  # BPF_TRACE_UPROBE_MULTI
_MAP_CREATE, _PROG_LOAD = 0, 5
_INSTRUCTION = struct.Struct("<BBhi")
_LOAD_64 = 0x18
_SOURCE_IS_MAP = 1


class ProgramType(IntEnum):
    UPROBE = 2
    PERF_EVENT = 7
    RAW_TRACEPOINT = 17


def create_map(
    name: str, kind: int, key_size: int, value_size: int, entries: int, flags: int
) -> int:
    fields = (kind, key_size, value_size, entries, flags, name.encode()[:15])
    attr = ctypes.create_string_buffer(struct.pack("<5I8x16s", *fields))
    return syscall("bpf", _MAP_CREATE, ctypes.addressof(attr), len(attr) - 1)


def relocated(code: bytes, fds: Mapping[int, int], constant: int) -> bytes:
    """`code` with our descriptors for the compiler's, and `constant` for its placeholder."""
    patched = bytearray(code)
    for index, (opcode, registers, _, low) in enumerate(_INSTRUCTION.iter_unpack(code)):
        if opcode != _LOAD_64:
            continue
        # The instruction takes two entries, each with half of the number in its last four bytes.
        at = index * _INSTRUCTION.size + 4
        number = int.from_bytes(code[at : at + 4] + code[at + 8 : at + 12], "little")
        if registers >> 4 == _SOURCE_IS_MAP:
            struct.pack_into("<I", patched, at, fds[low])
        elif number == layout.CONSTANT_PLACEHOLDER:
            struct.pack_into("<I", patched, at, constant & 0xFFFFFFFF)
            struct.pack_into("<I", patched, at + 8, constant >> 32)
    return bytes(patched)


def load(name: str, kind: ProgramType, code: bytes, attach_type: int, log_size: int = 0) -> int:
    # bcc's own loader prints the verifier's whole log to standard error, and cannot be told not to.
    instructions = ctypes.create_string_buffer(code, len(code))
    licence = ctypes.create_string_buffer(b"GPL")
    log = ctypes.create_string_buffer(log_size)
    attr = ctypes.create_string_buffer(
        struct.pack(
            "<IIQQIIQII16sII",
            *(kind, len(code) // _INSTRUCTION.size, ctypes.addressof(instructions)),
            *(ctypes.addressof(licence), bool(log_size), log_size),
            *(ctypes.addressof(log) if log_size else 0, 0, 0, name.encode()[:15], 0, attach_type),
        )
    )
    try:
        return syscall("bpf", _PROG_LOAD, ctypes.addressof(attr), len(attr) - 1)
    except BlockingIOError:  # a signal interrupted the verifier
        return load(name, kind, code, attach_type, log_size)
    except OSError as error:
        if not log_size:
            return load(name, kind, code, attach_type, 1 << 24)
        verdict = "; ".join(log.value.decode(errors="replace").splitlines()[-4:])
        raise BpfError(f"the kernel refused {name}: {error.strerror}: {verdict}") from error
