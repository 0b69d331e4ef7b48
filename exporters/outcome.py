"""How a call ended: the value of `tailsnap.outcome`, and what is said about it."""

from enum import StrEnum
from typing import Self


class Outcome(StrEnum):
    error: str  # the root's error status, if it has one
    caution: str  # in the waterfall

    RETURNED = "returned"
    UNWOUND = (
        "unwound",
        "the call ended by an exception, a longjmp or a panic",
        "unwound by an exception, longjmp or panic",
    )
    EXITED = "exited", "the thread exited during the call", "the thread exited in mid-call"
    HUNG_UP = "hung_up", "the client hung up before the reply ended", "the client hung up"
    CUT_SHORT = "cut_short", "the server closed before the reply ended", "closed by the server"
    STILL_RUNNING = "still_running", "", "still running"
    SNAPSHOT = "snapshot"

    def __new__(cls, value: str, error: str = "", caution: str = "") -> Self:
        outcome = str.__new__(cls, value)
        outcome._value_, outcome.error, outcome.caution = value, error, caution
        return outcome
