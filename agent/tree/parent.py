"""Which of the application's spans a call belongs under."""

from dataclasses import dataclass, replace
from typing import Self

from ...exporters import attributes as names
from ...exporters.model import Attributes
from ...exporters.trace_context import SAMPLED, TraceContext, parse_traceparent
from ..model.snapshot import Call
from .http import Exchange

TRACEPARENT = "traceparent"  # the name of the trigger's attribute that gives a parent


@dataclass(frozen=True, slots=True)
class Parent:
    traceparent: str = ""
    source: str = ""
    link: str = ""  # in place of `traceparent`

    @classmethod
    def found(cls, context: TraceContext, source: str) -> Self:
        """No backend has a trace that is not sampled, so a child of it would be an orphan."""
        if context.is_sampled:
            return cls(context.traceparent, source)
        return cls(source=source, link=context.traceparent)

    @property
    def attributes(self) -> Attributes:
        return {names.PARENT_SOURCE: self.source} if self.source else {}


def parent_of(call: Call, exchange: Exchange) -> Parent:
    """What the user asked for comes first, and then the nearer span."""
    asked = str(call.attributes.get(TRACEPARENT, ""))
    if parse_traceparent(asked):
        return Parent(asked, "attribute")
    header = parse_traceparent(exchange.traceparent)
    if current := parse_traceparent(call.thread_context):
        if call.thread_context_lacks_flags and not current.is_sampled:
            # Only the caller's decision on the same trace can then say that it is not sampled.
            flags = header.flags if header and header.trace_id == current.trace_id else SAMPLED
            current = replace(current, flags=flags)
        return Parent.found(current, "thread_context")
    return Parent.found(header, "header") if header else Parent(asked)
