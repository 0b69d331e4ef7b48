"""W3C Trace Context: the application's span that a call belongs under."""

import re
from dataclasses import dataclass

_TRACEPARENT = re.compile(r"([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
SAMPLED = 0x01


@dataclass(frozen=True, slots=True)
class TraceContext:
    trace_id: bytes
    span_id: int
    flags: int

    @property
    def is_sampled(self) -> bool:
        return bool(self.flags & SAMPLED)

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id.hex()}-{self.span_id:016x}-{self.flags:02x}"


def parse_traceparent(text: str) -> TraceContext | None:
    """None when it is not valid."""
    match = _TRACEPARENT.fullmatch(text.strip(" \t"))
    if not match or match[1] == "ff" or (match[1] == "00" and match[5]):
        return None
    context = TraceContext(bytes.fromhex(match[2]), int(match[3], 16), int(match[4], 16))
    return context if any(context.trace_id) and context.span_id else None
