"""Whether a call whose return could have gone unseen was really still going on."""

from collections.abc import Callable
from functools import cache, partial

from ..model.snapshot import Call, Snapshot, Stack
from .address_space import AddressSpace

_WORD = 8


def is_confirmed(snapshot: Snapshot, space: AddressSpace) -> bool:
    """True when a stack from the later half of the call shows its frame."""
    if not (call := snapshot.call):
        return False
    stacks = [(sample.time, sample.stack) for sample in snapshot.samples]
    stacks += [(wait.end, wait.stack) for wait in snapshot.waits if wait.stack]
    middle = (call.start + call.end) // 2
    callee = cache(partial(space.callee_before, time=call.start))
    return any(_shows(call, stack, time, space, callee) for time, stack in stacks if time >= middle)


def _shows(
    call: Call, stack: Stack, time: int, space: AddressSpace, callee: Callable[[int], int | None]
) -> bool:
    """The function's outermost frame must be the call's own."""
    if stack.branches:
        addresses, pointers = [stack.ip, *(source for source, _ in stack.branches)], []
    else:
        unwound = space.unwind(stack, time)
        addresses, pointers = list(unwound.addresses), list(unwound.stack_pointers)
    functions = (space.function(address, time) for address in addresses)
    depths = [
        n for n, each in enumerate(functions) if each.start <= call.function_address < each.end
    ]
    # After a tail call the frame is another function's, and only its caller's code tells.
    depths += (
        n
        for n, address in enumerate(() if stack.branches else addresses[1:])
        if callee(address + 1) == call.function_address
    )
    if not depths or (caller := max(depths) + 1) == len(addresses):
        return False
    if pointers:
        return pointers[caller] == call.stack_pointer + _WORD
    return 0 < call.return_address - addresses[caller] <= _WORD
