"""How to find a thread's own copy of a thread-local variable."""

from dataclasses import dataclass
from enum import StrEnum


class TlsModel(StrEnum):
    """What the loader leaves in the slot. These are the ELF TLS ABI's access models."""

    LOCAL_EXEC = "local_exec"  # no slot: only the executable's variables lie at a fixed place
    INITIAL_EXEC = "initial_exec"  # a distance from the thread pointer
    DESCRIPTOR = "descriptor"  # a function, and then that distance or a module's number and offset
    DYNAMIC = "dynamic"  # a module's number


@dataclass(frozen=True, slots=True)
class ThreadLocal:
    model: TlsModel
    offset: int  # from where the slot leads
    slot: int = 0  # its address, less that at which the file's code would put file offset 0
