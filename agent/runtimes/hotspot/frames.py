"""Names the frames of a walk, where it can be shown that the JVM still has what was running.

The JVM's memory is read after the sample. Meanwhile it may have freed compiled code, or a class,
and put another in its place. So each sample has a stamp of two counters that only go up.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple, Self

from ...model.call_events import Frame
from .code_cache import CodeCache, CompiledMethod
from .methods import Methods
from .sites import next_site
from .stacks import Generated, Interpreted
from .structs import UnreadableError

UNKNOWN = Frame("[unknown]")
_STAMP = struct.Struct("<3Q")  # struct hotspot_stamp in bpf/src/runtimes/hotspot.c


class Stamp(NamedTuple):
    compile_id: int  # the last that had been given out
    unloads: int
    operation: int  # the link-time address of the vtable of the VM thread's, or 0

    @classmethod
    def of(cls, section: bytes) -> Self | None:
        return cls(*_STAMP.unpack(section)) if len(section) == _STAMP.size else None


class JavaFrames:
    def __init__(self, code: CodeCache, methods: Methods, unloads: Callable[[], int]) -> None:
        """`unloads` reads that counter, later than all that has been read of methods so far."""
        self._code, self._methods, self._unloads = code, methods, unloads
        self._scopes: dict[tuple[int, bool], list[int]] = {}
        self._installed: dict[tuple[int, ...], int | None] = {}
        self._frames: dict[int, Frame] = {}

    def interpreted(self, step: Interpreted, stamp: Stamp | None) -> Frame:
        if self._has_stayed(step.method, stamp):
            return self._frame(step.method)
        # A method whose compilation was asked for before the sample was there by then.
        compile_id = self._installed_id([step.method]) if step.method else None
        is_old = stamp and compile_id and compile_id <= stamp.compile_id
        return self._frame(step.method) if is_old else UNKNOWN

    def generated(self, step: Generated, stamp: Stamp | None) -> list[Frame] | None:
        """Innermost first. None if it is not the code that ran, and tells nothing of callers."""
        if not (compiled := step.blob.compiled):
            return [Frame(f"[{step.blob.name or 'stub'}]", internal=True)]
        if stamp and compiled.compile_id > stamp.compile_id:
            return None
        if not stamp and not (step.is_calling and self._code.is_site(step.blob, step.address)):
            return [UNKNOWN]
        if (key := (step.address, step.is_calling)) not in self._scopes:
            self._scopes[key] = self._find_scopes(step, compiled.method)
        methods = self._scopes[key]
        if not methods or not self._have_stayed(methods, compiled, stamp):
            return [UNKNOWN]
        return [self._frame(each) for each in methods]

    def _find_scopes(self, step: Generated, method: int) -> list[int]:
        site: int | None = step.address
        if step.address <= step.blob.frame_complete:
            return [method]
        if not (step.is_calling and self._code.is_site(step.blob, step.address)):
            site = next_site(self._code, step.blob, step.address)
        try:
            scopes = (site and self._code.scopes(step.blob, site)) or [method]
        except UnreadableError:
            return []
        return scopes if scopes[-1] == method else []

    def _have_stayed(self, methods: list[int], code: CompiledMethod, stamp: Stamp | None) -> bool:
        if all(self._has_stayed(each, stamp) for each in methods):
            return True
        # Before the JVM frees a class, it uninstalls all code that has one of its methods in it.
        return stamp is not None and self._installed_id(methods) == code.compile_id

    def _installed_id(self, methods: list[int]) -> int | None:
        """Of the outermost one's code, read after all their names so that it vouches for them."""
        if (key := tuple(methods)) not in self._installed:
            are_read = all(map(self._methods.at, methods))
            self._installed[key] = self._methods.compile_id(methods[-1]) if are_read else None
        return self._installed[key]

    def _has_stayed(self, address: int, stamp: Stamp | None) -> bool:
        if not (method := self._methods.at(address)):
            return False
        return method.is_permanent or self._unloads() == (stamp.unloads if stamp else 0)

    def _frame(self, address: int) -> Frame:
        if address not in self._frames and (method := self._methods.at(address)):
            frame = Frame(method.name, method.file, method.line, internal=method.is_internal)
            self._frames[address] = frame
        return self._frames.get(address, UNKNOWN)
