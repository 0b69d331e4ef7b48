"""Sends traces to an OTLP receiver, and keeps trying through an outage."""

import random
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags

from ..delivery import DELIVERED, FAILED, PARTIAL, Job
from ..envelope import Envelope, unpack
from ..lane import Lane
from ..metrics import EXPORT_REJECTED_SPANS, Metrics
from ..pacing import paced
from ..resource import SCOPE, version
from ..spool import Spool
from ..trouble import Trouble
from .client import Client
from .endpoints import Endpoint
from .reply import Reply, ReplyKind

FIRST_BACKOFF = 0.25
LONGEST_BACKOFF = 8.0
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class SpanSender:
    """A request never mixes traces, so that a partial success has one trace to blame."""

    def __init__(self, endpoint: Endpoint, spool: Spool | None, metrics: Metrics) -> None:
        self._endpoint = endpoint
        self._spool = spool
        self._metrics = metrics
        self._client = Client(endpoint)
        self._scope = InstrumentationScope(SCOPE, version())
        self._asked: float | None = None  # when the request now under way began
        self._hurried = threading.Event()
        self._closed = threading.Event()
        reasons = (
            ReplyKind.UNAVAILABLE,
            ReplyKind.THROTTLED,
            ReplyKind.REJECTED,
            ReplyKind.PARTIAL,
        )
        name = f"the OTLP receiver {endpoint.name} ({endpoint.protocol})"
        self.trouble = Trouble(metrics, "otlp", name, *reasons)
        metrics.add(EXPORT_REJECTED_SPANS, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        asked = self._asked
        if asked is not None and (waited := time.monotonic() - asked) > 1:
            self.trouble.report(ReplyKind.UNAVAILABLE, f"no answer after {waited:.0f} s; giving up")
        self._closed.set()
        self._hurried.set()
        self._client.close()

    def hurry(self) -> None:
        """The run is ending: the receiver may be back, so do not sit out a long backoff."""
        self._hurried.set()

    def deliver(self, job: Job, lane: Lane) -> None:
        spool = self._spool
        envelope = spool.read(job.spooled) if spool and job.spooled else unpack(job.payload)
        if envelope is None:
            job.finish(FAILED)
            return
        rejected = 0
        for indices in envelope.requests():
            reply = self._send(_Spans(envelope, indices, self._scope), lane)
            if reply is None:
                return  # the lane has given the job its outcome, and the spool still has it
            rejected += self._count_rejected(reply, len(indices))
            lane.note_progress()
        if spool and job.spooled:
            spool.remove(job.spooled)
        self._metrics.add(EXPORT_REJECTED_SPANS, rejected)
        everything = len(envelope.trace.spans)
        job.finish(DELIVERED if not rejected else PARTIAL if rejected < everything else FAILED)

    def _send(self, spans: "_Spans", lane: Lane) -> Reply | None:
        """The receiver's final answer, or None when the run ends first."""
        backoff = FIRST_BACKOFF
        while not self._closed.is_set():
            self._asked = time.monotonic()
            try:
                reply = self._client.send(spans)
            finally:
                self._asked = None
            if self._closed.is_set():
                break
            lane.set_stuck(reply.kind is ReplyKind.UNAVAILABLE)
            if not reply.retry:
                return reply
            self._report(reply, "will keep trying")
            # Jitter keeps a fleet from returning all at once.
            pause = backoff * random.uniform(0.5, 1)
            start = time.monotonic()
            self._closed.wait(max(reply.delay, FIRST_BACKOFF / 2))
            if self._hurried.is_set():
                self._closed.wait(start + min(pause, 1) - time.monotonic())
            else:
                self._hurried.wait(start + pause - time.monotonic())
            backoff = min(2 * backoff, LONGEST_BACKOFF)
        return None

    def _count_rejected(self, reply: Reply, sent: int) -> int:
        if reply.kind is ReplyKind.ACCEPTED:
            if reply.message:
                self._report(reply, "took the spans with a warning", "warning")
            else:
                self.trouble.over()
            return 0
        rejected = min(reply.rejected, sent) or sent
        advice = "; check the endpoint and protocol" * (reply.kind is ReplyKind.UNSUPPORTED)
        reason = ReplyKind.PARTIAL if reply.rejected else ReplyKind.REJECTED
        self._report(reply, f"refused {rejected} of {sent} spans{advice}", reason)
        return rejected

    def _report(self, reply: Reply, consequence: str, reason: str = "") -> None:
        message = self._endpoint.redact(reply.message) or "no reason given"
        self.trouble.report(reason or reply.kind, f"{message}; {consequence}")


class _OneResource(Resource):
    """The encoder hashes each span's resource, which the SDK does by writing it out as JSON."""

    def __hash__(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class _Spans:
    """Makes the SDK's spans as the encoder asks for them, which paces the encoder too."""

    envelope: Envelope
    indices: range
    scope: InstrumentationScope

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[ReadableSpan]:
        envelope, trace = self.envelope, self.envelope.trace
        resource = _OneResource(trace.resource)
        trace_id = int.from_bytes(envelope.trace_id)
        for index in paced(self.indices):
            span = trace.spans[index]
            parent = envelope.span_id(span.parent)
            failed = index == 0 and trace.error
            yield ReadableSpan(
                span.name,
                SpanContext(trace_id, envelope.span_id(index), False, _SAMPLED),
                SpanContext(trace_id, parent, index == 0, _SAMPLED) if parent else None,
                resource,
                span.attributes,
                links=[
                    Link(SpanContext(int.from_bytes(each.trace_id), each.span_id, True))
                    for each in envelope.links(index)
                ],
                status=Status(StatusCode.ERROR, trace.error) if failed else Status(),
                start_time=span.start,
                end_time=span.end,
                instrumentation_scope=self.scope,
            )
