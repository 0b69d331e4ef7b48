"""A language's interpreter or virtual machine, whose frames a BPF program adds to each stack."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Interpreter:
    """What a runtime has learnt from the file that holds it."""

    runtime: str  # the `name` of its Runtime
    version: str
    program: str = ""  # in bpf/src/runtimes/; empty when it has no frames to give
    words: tuple[int, ...] = ()  # for that program. Addresses are link-time ones.
    facts: bytes = field(default=b"", repr=False)  # for the runtime's own decoder
    text_shift: int = 0  # its code's link-time address less its file offset
    refusal: str = ""  # why there is no program, for the user
    language: str = ""  # that it runs, for the user
    flags: tuple[str, ...] = ()  # any of these, given to the process, answers the refusal


class Query(NamedTuple):
    """For `size` bytes of a process's memory; with no size, for the note under the key `place`."""

    place: int
    size: int = 0


@dataclass(frozen=True, slots=True)
class LoadedInterpreter:
    """One in a process."""

    pid: int
    interpreter: Interpreter
    bias: int  # what the loader added to its link-time addresses
    # With these, a snapshot decodes without its process. Empty bytes stand for a failure.
    answers: tuple[tuple[Query, bytes], ...] = field(default=(), repr=False)
