"""Last branch record call stacks.

The CPU keeps the innermost few dozen calls: it adds one at each `call`, and drops one at each
`ret`. So the oldest are lost for good in a deep descent, none from before the recording are there,
an exception leaves some behind, and a call that the kernel emulates is missing.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from ..arch.abi import REGISTER_WORDS
from ..model.snapshot import CallgraphMode, Snapshot, Stack
from .address_space import Unwound

if TYPE_CHECKING:
    from .stacks import Symbols

Calls = tuple[tuple[int, int], ...]  # (from, to), innermost first
NameAt = Callable[[int], str]

_MAX_STITCHED = 1024
# Nothing of the program's own lies outside these.
_OUTERMOST = ("main", "_start", "__libc_start_main", "start_thread")
_ANY_ADDRESS = 4096


class LbrWalker:
    """Give it each thread's stacks in order of time."""

    def __init__(self, snapshot: Snapshot, symbols: "Symbols") -> None:
        self._symbols = symbols
        self._uses_lbr = snapshot.callgraph.uses_lbr
        self._stitches = snapshot.callgraph is CallgraphMode.LBR
        self._call_frame = snapshot.call.stack_pointer if snapshot.call else 0
        # A copy of the stack never shows a tail call's caller, and both kinds share one tree.
        self._adds_callees = not snapshot.call and not any(
            wait.stack and wait.stack.memory for wait in snapshot.waits
        )
        self._stitchers: dict[int, LbrStitcher] = defaultdict(
            lambda: LbrStitcher(snapshot.lbr_depth)
        )

    def walk(self, pid: int, tid: int, stack: Stack, time: int) -> Unwound:
        """Of any stack. Where it has a copy of the memory too, that comes first."""
        if not stack.branches and (
            not self._uses_lbr or stack.memory or stack.callchain or stack.section
        ):
            return self._symbols.walk(pid, stack, time)
        recorded = self._walk_branches(pid, tid, stack, time)
        if not stack.memory:
            return recorded
        copied = self._symbols.walk(pid, stack, time)
        passes_call = 0 < self._call_frame < max(copied.stack_pointers, default=0)
        enough = copied.complete or passes_call or len(copied.addresses) >= len(recorded.addresses)
        return copied if enough else recorded

    def _walk_branches(self, pid: int, tid: int, stack: Stack, time: int) -> Unwound:
        @cache
        def name_at(address: int) -> str:
            return self._symbols.frames(pid, address, time)[-1].name

        calls = self._stitchers[tid].stitch(stack, name_at) if self._stitches else stack.branches
        addresses = _balanced(stack.ip, calls, name_at, self._adds_callees)
        outermost = addresses[-1]
        complete = name_at(outermost) in _OUTERMOST or self._starts_thread(pid, outermost, time)
        return Unwound(tuple(addresses), (), complete)

    def _starts_thread(self, pid: int, address: int, time: int) -> bool:
        """Its unwind table says that it has no caller, which needs no symbols."""
        registers = (_ANY_ADDRESS,) * (len(REGISTER_WORDS) - 1) + (address,)
        walk = self._symbols.walk(pid, Stack(address, registers=registers), time)
        return walk.complete and bool(walk.stack_pointers)


class LbrStitcher:
    """Extends each of one thread's stacks with the older calls that its previous one held.

    This is an inference: the thread may have left those calls and come back by another way.
    So it is made only where the two stacks line up in exactly one place.
    """

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._previous = Stack(0)
        self._calls: Calls = ()
        self._has_slots = False

    def stitch(self, stack: Stack, name_at: NameAt) -> Calls:
        # Architectural LBR shifts its records, and the driver leaves the index at 0.
        self._has_slots |= stack.branch_index > 0
        joins = self._joins(stack) if stack.branches else self._returns(stack.ip, name_at)
        older = self._calls[joins[0] + 1 :] if len(joins) == 1 else ()
        self._previous, self._calls = stack, (stack.branches + older)[:_MAX_STITCHED]
        return self._calls

    def _joins(self, stack: Stack) -> list[int]:
        """Where the previous stack holds this one's oldest call."""
        oldest, previous_index = stack.branches[-1], self._previous.branch_index
        joins = [at for at, call in enumerate(self._calls) if call == oldest]
        if self._has_slots and self._depth and min(stack.branch_index, previous_index) >= 0:
            # The records are a ring, and a call keeps its slot for as long as it lasts.
            slot = stack.branch_index - (len(stack.branches) - 1)
            return [at for at in joins if (previous_index - at - slot) % self._depth == 0]
        return joins

    def _returns(self, ip: int, name_at: NameAt) -> list[int]:
        """Where the previous stack holds the function to which all recorded calls have returned."""
        if not self._calls or not _is_named(name := name_at(ip)):
            return []
        places = (self._previous.ip, *(source for source, _ in self._calls))
        return [at for at, place in enumerate(places, -1) if name_at(place) == name]


def _balanced(ip: int, calls: Calls, name_at: NameAt, adds_callees: bool) -> Sequence[int]:
    """Innermost first. Each call should come from the function that the one before it entered."""
    addresses: list[int] = []
    names: list[str] = []
    entered = 0
    for source, target in (*reversed(calls), (ip, 0)):
        name = name_at(source)
        callee = name_at(entered) if entered else name
        if callee.removesuffix("@plt") != name != callee and _is_named(name):
            if name in names:  # an exception or a longjmp landed there, past the calls since
                landed = len(names) - 1 - names[::-1].index(name)
                del addresses[landed:], names[landed:]
            elif adds_callees and _is_named(callee) and not callee.endswith("@plt"):
                addresses.append(entered)  # it left by a tail call, or by one that was emulated
                names.append(callee)
        addresses.append(source)
        names.append(name)
        entered = target
    return addresses[::-1]


def _is_named(name: str) -> bool:
    return not name.startswith("[")
