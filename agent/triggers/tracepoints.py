"""Raw tracepoints that triggers share. They cost the whole node, so go with their last user."""

import os
import timeit
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...bpf.errors import BpfError
from ...bpf.layout import RUNTIME
from ...bpf.loading import ProgramType, attach_raw_tracepoint
from ..errors import TailsnapError
from .probes import ProbeThread

_ROUNDS, _CALLS = 15, 200


@dataclass(frozen=True, slots=True)
class Tracepoint:
    """Its program runs for every process, and has to pick out the watched ones itself.

    One on sys_enter calls `count_hooked_call`, which is how its trigger's overhead is known.
    """

    program: str
    name: str  # such as "sys_enter"
    constant: int = 0
    per_trigger: bool = False  # each trigger has a program of its own, with its index as constant

    def of(self, index: int) -> Self:
        return replace(self, constant=index) if self.per_trigger else self


def _system_call_time() -> float:
    """In nanoseconds. The quickest round is the one that nothing interrupted."""
    return min(timeit.repeat(os.getppid, number=_CALLS, repeat=_ROUNDS)) / _CALLS * 1e9


class Tracepoints:
    """They open and close on the probe thread, in turn, so that none is ever attached twice."""

    def __init__(self, thread: ProbeThread) -> None:
        self._thread = thread
        self._held: dict[object, Sequence[Tracepoint]] = {}
        self._open: dict[Tracepoint, int] = {}  # the probe thread's alone
        self._costs: dict[Tracepoint, float] = {}  # nanoseconds for each system call
        self._calls_before: dict[object, int] = {}

    async def hold(self, holder: object, wanted: Sequence[Tracepoint]) -> None:
        """In place of what it held. They open in order. After a TailsnapError, `release` it."""
        if not wanted:
            self.release(holder)
            return
        self._held[holder] = wanted
        self._calls_before.setdefault(holder, self._calls(wanted))
        in_use = self._in_use()
        await self._thread.run(lambda: self._become(in_use, wanted))

    def release(self, holder: object) -> None:
        if self._held.pop(holder, None):
            del self._calls_before[holder]
            in_use = self._in_use()
            self._thread.run_soon(lambda: self._become(in_use, ()))

    def cost_to_node(self, holder: object) -> float:
        """Nanoseconds that all processes have spent on its tracepoints since it took them."""
        if not (held := self._held.get(holder)):
            return 0
        calls = self._calls(held) - self._calls_before[holder]
        return calls * max(0, sum(self._costs.get(each, 0) for each in held))

    def _calls(self, held: Sequence[Tracepoint]) -> int:
        index = next((each.constant for each in held if each.per_trigger), RUNTIME)
        return self._thread.programs.hooked_calls.count(index)

    def _in_use(self) -> set[Tracepoint]:
        return {each for held in self._held.values() for each in held}

    def _become(self, in_use: set[Tracepoint], wanted: Sequence[Tracepoint]) -> None:
        for each in [each for each in reversed(self._open) if each not in in_use]:
            os.close(self._open.pop(each))
        for each in wanted:
            if each not in self._open:
                self._open[each] = self._attach(each)

    def _attach(self, tracepoint: Tracepoint) -> int:
        try:
            program = self._thread.programs.load(
                tracepoint.program, ProgramType.RAW_TRACEPOINT, tracepoint.constant
            )
            before = _system_call_time()
            attached = attach_raw_tracepoint(program, tracepoint.name)
            if tracepoint.name in ("sys_enter", "sys_exit"):
                self._costs[tracepoint] = _system_call_time() - before
            return attached
        except BpfError as error:
            raise TailsnapError(str(error), reason="program_refused") from error
        except OSError as error:
            raise TailsnapError(
                f"the kernel refused the tracepoint {tracepoint.name}: {error.strerror}",
                "Trigger on a function instead.",
                reason="probe_refused",
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for holder in list(self._held):
            self.release(holder)
