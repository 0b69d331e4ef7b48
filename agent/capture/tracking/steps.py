"""What the call tracker asks for."""

from dataclasses import dataclass
from enum import StrEnum

from .events import CallId, Report


class CaptureOutcome(StrEnum):
    """What became of a slow call: the `outcome` of `tailsnap_captures_total`."""

    EXPORTED = "exported"
    RATE_LIMITED = "rate_limited"
    COUNT_REACHED = "count_reached"
    DETACHED = "detached"
    DECODE_FAILED = "decode_failed"
    QUEUE_FULL = "queue_full"
    EXPORT_FAILED = "export_failed"
    PARTIALLY_EXPORTED = "partially_exported"
    SPOOLED = "spooled"


class Loss(StrEnum):
    """Reports that are dropped and have no place in the ledger."""

    CALL_UNCONFIRMED = "call_unconfirmed"
    SECOND_REPORT = "second_report_dropped"
    SNAPSHOT = "snapshot_dropped"


@dataclass(frozen=True, slots=True)
class Follow:
    call: CallId


@dataclass(frozen=True, slots=True)
class Unfollow:
    call: CallId


@dataclass(frozen=True, slots=True)
class Collect:
    """Gather the call's records, before any other event."""

    report: Report


@dataclass(frozen=True, slots=True)
class Check:
    """See whether the call's stacks show that it was really going on."""

    report: Report


@dataclass(frozen=True, slots=True)
class Decode:
    report: Report


@dataclass(frozen=True, slots=True)
class Export:
    report: Report
    trigger: str | None  # whose metrics the trace adds to, if anyone's


@dataclass(frozen=True, slots=True)
class Discard:
    """Free what was collected."""

    report: Report


@dataclass(frozen=True, slots=True)
class Stop:
    """`--count` traces have been made."""


@dataclass(frozen=True, slots=True)
class CountSlow:
    call: CallId
    trigger: str


@dataclass(frozen=True, slots=True)
class Settle:
    """Follows each `CountSlow` exactly once, unless the trigger is removed first."""

    call: CallId
    trigger: str
    outcome: CaptureOutcome


@dataclass(frozen=True, slots=True)
class CountLoss:
    reason: Loss


@dataclass(frozen=True, slots=True)
class ForgetTrigger:
    trigger: str


Work = Follow | Unfollow | Collect | Check | Decode | Export | Discard | Stop
Step = Work | CountSlow | Settle | CountLoss | ForgetTrigger
