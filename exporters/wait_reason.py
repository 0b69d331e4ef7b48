"""What a wait was for. The values are public, and docs/traces.md explains them."""

from enum import StrEnum


class WaitReason(StrEnum):
    LOCK = "lock"
    GIL = "gil"
    GC = "gc"
    NETWORK = "network"
    DISK = "disk"
    TIMER = "timer"
    PAGE_FAULT = "page_fault"
    OTHER = "other"
    THROTTLED = "throttled"  # the only reason of a [runnable], and never one of a [blocked]


class WakerState(StrEnum):
    """What the thread that ended a wait did in the stack that is shown for it."""

    RUNNING = "running"
    WAITING = "waiting"
    WAKING = "waking"  # the stack is only the moment at which it ended the wait
