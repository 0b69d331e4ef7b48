"""Each thread's exact calls, from Intel PT packets or from branches read as text."""

import platform
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...errors import InputError
from ...model.call_events import FLAG_BITS, CallEvents, Frame
from ...model.snapshot import Call, Snapshot
from ..address_space import AddressSpace
from ..function_names import names_function
from ..room import BoundedEvents, Room, folding_role
from ..states import GAP_FRAMES, OTHER_FRAME
from ..thread_samples import ThreadKey
from . import _stack
from .branches import MAX_RECORDS, RECORD_BYTES, Branches, BranchRun, role_of

# The tracker looks this far ahead for a sign that a thread changes stacks.
_BATCH_BYTES = RECORD_BYTES << 17


@dataclass(frozen=True, slots=True)
class PtThreads:
    events: Mapping[ThreadKey, CallEvents]
    errors: Mapping[str, int]  # by reason
    folded: frozenset[ThreadKey] = frozenset()


def decode_pt(
    snapshot: Snapshot, spaces: Callable[[int], AddressSpace], room: Room | None = None
) -> PtThreads:
    if platform.machine() != "x86_64":
        raise InputError(
            "Intel PT can be decoded only on x86-64",
            "decode the file on such a machine, or give the text of `perf script --itrace=be`",
            reason="unsupported",
        )
    from .x86_64_packets import read_branches

    call = snapshot.call
    cuts = (call.start, call.end, snapshot.pt.turn_start) if call and snapshot.pt else ()
    return track(read_branches(snapshot, spaces), room, call, cuts)


def track(
    branches: Branches, room: Room | None = None, call: Call | None = None, cuts: Sequence[int] = ()
) -> PtThreads:
    """A thread whose trace stops before the call's end stays where it was, untraced, until then."""
    room, functions, roles = room or Room(), branches.functions, bytearray()
    gaps = [functions.number(gap) for gap in GAP_FRAMES]
    threads: dict[ThreadKey, tuple[_stack.Tracker, BoundedEvents]] = defaultdict(
        lambda: (_stack.Tracker(*gaps), BoundedEvents(room, cuts))
    )
    for batch in _batches(branches.runs):
        for key, pieces in batch.items():
            tracker, bounded = threads[key]
            bounded.events.frombytes(tracker.follow(pieces))
            if len(bounded.events) > bounded.limit:
                other = functions.number(OTHER_FRAME) << FLAG_BITS
                roles.extend(_role(each, room, call) for each in functions.frames[len(roles) :])
                bounded.fold(roles, other, [])
        if sum(len(bounded.events) for _, bounded in threads.values()) > 2 * MAX_RECORDS:
            branches.errors["pt_too_long"] += 1
            break
    found = {}
    for key, (tracker, bounded) in threads.items():
        events = bounded.events
        last, missing = tracker.stop(call.end if call else 0)
        events.frombytes(last + bytes(16 * missing))
        del events[: 2 * tracker.complete(events)]
        if events:
            found[key] = CallEvents(functions.frames, events)
    folded = frozenset(key for key, (_, bounded) in threads.items() if bounded.is_folded)
    return PtThreads(found, dict(branches.errors), folded)


def _batches(runs: Iterable[BranchRun]) -> Iterator[dict[ThreadKey, list[memoryview]]]:
    batch, size = defaultdict(list), 0
    for key, run in runs:
        batch[key].append(run)
        if (size := size + run.nbytes) >= _BATCH_BYTES:
            yield batch
            batch, size = defaultdict(list), 0
    yield batch


def _role(frame: Frame, room: Room, call: Call | None) -> int:
    """Waits are put into gaps by their times, and a call is cut out by its frame and switches."""
    bounds_call = call and (
        names_function(call.function, frame.name) or role_of(frame.name) & _stack.SWITCH
    )
    return folding_role(frame, frame in GAP_FRAMES or room.is_trigger(frame) or bool(bounds_call))
