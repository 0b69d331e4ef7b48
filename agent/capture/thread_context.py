"""The application's span that the kernel found current in a call."""

from dataclasses import replace

from ...bpf import layout
from ...exporters.trace_context import TraceContext
from ..model.snapshot import Call


def with_thread_context(call: Call, found: layout.ThreadContext) -> Call:
    if not found.valid:
        return call
    context = TraceContext(bytes(found.trace_id), int.from_bytes(found.span_id), found.flags)
    return replace(
        call,
        thread_context=context.traceparent,
        thread_context_lacks_flags=bool(found.samples_late),
    )
