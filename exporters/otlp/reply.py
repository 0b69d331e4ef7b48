"""What a receiver's answer means for the request, by the OTLP specification."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

_LONGEST_DELAY = 600.0


class ReplyKind(StrEnum):
    ACCEPTED = "accepted"
    PARTIAL = "partial_success"  # never retried, as the rest was taken
    REJECTED = "rejected"
    UNSUPPORTED = "unsupported"  # the receiver does not take this signal
    THROTTLED = "throttled"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True, slots=True)
class Reply:
    kind: ReplyKind
    message: str = ""  # not yet fit for a log
    rejected: int = 0
    delay: float = 0  # how long the receiver asked us to wait

    @property
    def retry(self) -> bool:
        return self.kind in (ReplyKind.THROTTLED, ReplyKind.UNAVAILABLE)


def success(response: Any) -> Reply:
    """Reads an ExportTraceServiceResponse or an ExportMetricsServiceResponse."""
    partial = response.partial_success
    rejected = getattr(partial, "rejected_spans", 0) or getattr(partial, "rejected_data_points", 0)
    kind = ReplyKind.PARTIAL if rejected > 0 else ReplyKind.ACCEPTED
    return Reply(kind, partial.error_message, max(rejected, 0))


def throttled(message: str, seconds: float) -> Reply:
    # A wrong clock or a stray digit must not stop the export for days.
    return Reply(ReplyKind.THROTTLED, message, delay=min(max(seconds, 0), _LONGEST_DELAY))
