"""Each thread's exact calls, from Intel PT packets or from branches read as text."""

import platform
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ...errors import InputError
from ...model.call_events import CallEvents
from ...model.snapshot import Snapshot
from ..address_space import AddressSpace
from ..states import DECODE_ERROR_FRAME, UNTRACED_FRAME
from . import _stack
from .branches import Branches


@dataclass(frozen=True, slots=True)
class PtThreads:
    events: Mapping[tuple[int, int], CallEvents]  # by (pid, tid)
    errors: Mapping[str, int]  # by reason


def decode_pt(snapshot: Snapshot, spaces: Callable[[int], AddressSpace]) -> PtThreads:
    if platform.machine() != "x86_64":
        raise InputError(
            "Intel PT can be decoded only on x86-64",
            "decode the file on such a machine, or give the text of `perf script --itrace=be`",
            reason="unsupported",
        )
    from .x86_64_packets import read_branches

    return track(read_branches(snapshot, spaces), snapshot.call.end if snapshot.call else 0)


def track(branches: Branches, end: int = 0) -> PtThreads:
    """A thread whose trace stops before `end` stays where it was, untraced, until then."""
    functions = branches.functions
    gaps = functions.number(UNTRACED_FRAME), functions.number(DECODE_ERROR_FRAME)
    tracked = {key: _stack.track(runs, *gaps, end) for key, runs in branches.threads.items()}
    errors, threads = dict(branches.errors), {}
    # Each stage is as large as the next, so let go of it first.
    del branches
    for key in list(tracked):
        if events := array("q", tracked.pop(key)):
            threads[key] = CallEvents(functions.frames, events)
    return PtThreads(threads, errors)
