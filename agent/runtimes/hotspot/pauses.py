"""Why a Java thread waits, from the JVM's own functions at the top of its stack."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ...model.snapshot import Wait, WaitReason

AT_SAFEPOINT = "SafepointSynchronize::block"
_SAFEPOINT = "safepoint: "
_COLLECTION = re.compile(
    r"Collect|(?:^|[a-z\d])GC|^G1(?:Pause|Concurrent)|^[XZ](?:Mark|Relocate)|^Shenandoah"
)
# Where a thread asks for a collection, or waits for one to free some memory.
_COLLECTOR = re.compile(
    r"JVM_GC$|MemAllocator::|GCLocker::|(?:\w*CollectedHeap|SerialHeap|ParallelScavengeHeap"
    r"|ShenandoahHeap)::|[XZ]PageAllocator::"
)
_ENTERS_MONITOR = re.compile(
    r"ObjectMonitor::(?:enter|EnterI|ReenterI|reenter)|(?:Object|Lightweight)Synchronizer::enter"
)
_SLEEPS = re.compile(r"JVM_Sleep|JavaThread::sleep")


def safepoint_name(operation: str) -> str:
    return _SAFEPOINT + operation


def enters_monitor(functions: Sequence[str]) -> bool:
    return AT_SAFEPOINT not in functions and any(map(_ENTERS_MONITOR.match, functions))


def wait_reason(functions: Sequence[str], operation: str) -> WaitReason | None:
    """`operation` is what the VM thread was doing when the wait began."""
    if AT_SAFEPOINT in functions:
        return WaitReason.GC if _COLLECTION.search(operation) else WaitReason.OTHER
    if enters_monitor(functions):
        return WaitReason.LOCK
    if any(map(_COLLECTOR.match, functions)):
        return WaitReason.GC
    if "VMThread::execute" in functions:
        return WaitReason.OTHER
    return WaitReason.TIMER if any(map(_SLEEPS.match, functions)) else None


def with_holders(waits: Sequence[Wait], entering: Sequence[bool]) -> list[Wait]:
    """One thread that waits for a monitor wakes itself after 1, 8, 64 ms and so on, to look again.

    Those sleeps are one wait, which the thread that ended the last of them ended.
    """
    found = list(waits)
    later: dict[int, Wait] = {}  # by thread: its next wait, if that is for a monitor
    for index in reversed(range(len(found))):
        wait = found[index]
        if wait.woken == wait.start:  # a preemption
            continue
        last = later.pop(wait.tid, None)
        if entering[index]:
            if last and wait.waker in ("", "interrupt"):
                found[index] = replace(wait, waker=last.waker)
            later[wait.tid] = found[index]
    return found
