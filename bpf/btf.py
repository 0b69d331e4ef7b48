"""Offsets in the running kernel's structures, from its BTF, read with libbpf."""

import ctypes
import functools
import re
import struct
from collections.abc import Iterable
from pathlib import Path

from .errors import BpfError

KERNEL_BTF = Path("/sys/kernel/btf/vmlinux")
_STRUCT, _VARIABLE, _SECTION = 4, 14, 15
_TYPEDEF, _FUNCTION = 8, 12
_RECORD = struct.Struct("III")  # struct btf_type, btf_member and btf_var_secinfo


def kernel_offsets(fields: Iterable[str]) -> dict[str, int]:
    """The byte offset of each field, named as "structure_member"."""
    with _Btf() as btf:
        return {field: btf.offset(field) for field in fields}


def other_field_macros(source: str) -> dict[str, int]:
    """For the source's OPTIONAL_ fields, their offsets or -1; for its BIT_ fields, their bits."""
    macros = {}
    with _Btf() as btf:
        for field in sorted(set(re.findall(r"\bOPTIONAL_(\w+)", source))):
            try:
                macros[f"OPTIONAL_{field}"] = btf.offset(field)
            except BpfError:
                macros[f"OPTIONAL_{field}"] = -1
        for field in sorted(set(re.findall(r"\bBIT_(\w+)", source))):
            macros[f"BIT_{field}"] = btf.bit(field)
    return macros


def nested_offset(structure: str, *members: str) -> int:
    """Of a member of a member, whose type need have no name."""
    with _Btf() as btf:
        return btf.nested_offset(structure, members)


@functools.cache
def has_tracepoint(name: str) -> bool:
    with _Btf() as btf:
        return btf.find(f"btf_trace_{name}", _TYPEDEF) > 0


def function_id(name: str) -> int:
    """Negative if the kernel has none."""
    with _Btf() as btf:
        return btf.find(name, _FUNCTION)


def structure_id(name: str) -> int:
    with _Btf() as btf:
        return btf.find(name, _STRUCT)


def preempt_count_macros() -> dict[str, int]:
    """The way from a task to its CPU's preempt_count; empty if this kernel's BTF shows none.

    A task points to its CPU's run queue, and per-CPU variables lie at fixed distances.
    """
    with _Btf() as btf:
        try:
            variables = btf.per_cpu_variables("runqueues", "__preempt_count", "pcpu_hot")
            if "pcpu_hot" in variables:  # Linux 6.2 to 6.14
                count = variables["pcpu_hot"] + btf.offset("pcpu_hot_preempt_count")
            else:
                count = variables["__preempt_count"]
            return {
                "RUNQUEUE_IN_TASK": sum(map(btf.offset, ("task_struct_se", "sched_entity_cfs_rq"))),
                "RUNQUEUE_IN_QUEUE": btf.offset("cfs_rq_rq"),
                "PREEMPT_COUNT_FROM_RUNQUEUE": count - variables["runqueues"],
            }
        except (KeyError, BpfError):
            return {}


class _Btf:
    def __init__(self) -> None:
        self._libbpf = library = ctypes.CDLL("libbpf.so.1")
        library.btf__parse_raw.restype = library.btf__type_by_id.restype = ctypes.c_void_p
        library.btf__name_by_offset.restype = ctypes.c_char_p
        self._handle = ctypes.c_void_p(library.btf__parse_raw(bytes(KERNEL_BTF)))
        if not self._handle:
            raise BpfError(f"libbpf cannot read the kernel's type information in {KERNEL_BTF}")

    def offset(self, field: str) -> int:
        return self.bit(field) // 8

    def bit(self, field: str) -> int:
        for cut in (index for index, letter in enumerate(field) if letter == "_"):
            name = field[:cut].encode()
            structure = self._libbpf.btf__find_by_name_kind(self._handle, name, _STRUCT)
            if structure > 0 and (bits := self._find(structure, field[cut + 1 :])) is not None:
                return bits
        raise BpfError(
            f"this kernel's BTF has no field {field}; it may lack uprobes or perf events"
        )

    def find(self, name: str, kind: int) -> int:
        return int(self._libbpf.btf__find_by_name_kind(self._handle, name.encode(), kind))

    def nested_offset(self, structure: str, members: Iterable[str]) -> int:
        parent, bits = self.find(structure, _STRUCT), 0
        for member in members:
            for name, kind, offset in self._members(parent) if parent > 0 else ():
                if self._libbpf.btf__name_by_offset(self._handle, name).decode() == member:
                    parent, bits = kind, bits + (offset & 0xFFFFFF)
                    break
            else:
                raise BpfError(f"this kernel's BTF has no field {member} in {structure}")
        return bits // 8

    def per_cpu_variables(self, *names: str) -> dict[str, int]:
        """The offsets of those that exist."""
        find = self._libbpf.btf__find_by_name_kind
        wanted = {find(self._handle, name.encode(), _VARIABLE): name for name in names}
        section = find(self._handle, b".data..percpu", _SECTION)
        members = self._members(section) if section > 0 else ()
        return {wanted[variable]: offset for variable, offset, _ in members if variable in wanted}

    def _members(self, parent: int) -> Iterable[tuple[int, ...]]:
        address = self._libbpf.btf__type_by_id(self._handle, parent)
        _, info, _ = _RECORD.unpack(ctypes.string_at(address, _RECORD.size))
        members = ctypes.string_at(address + _RECORD.size, (info & 0xFFFF) * _RECORD.size)
        return _RECORD.iter_unpack(members)

    def _find(self, structure: int, member: str) -> int | None:
        for name_offset, member_type, offset in self._members(structure):
            bits: int = offset & 0xFFFFFF
            name = self._libbpf.btf__name_by_offset(self._handle, name_offset).decode()
            if name == member:
                return bits
            if not name and (inner := self._find(member_type, member)) is not None:
                return bits + inner
        return None

    def __enter__(self) -> "_Btf":
        return self

    def __exit__(self, *_: object) -> None:
        self._libbpf.btf__free(self._handle)
