"""Points the latency histogram's buckets at the latest trace that fell in each."""

import msgspec

from . import attributes as names
from .metrics import Exemplar, Metrics
from .model import Span
from .outcome import Outcome


class _Identifiers(msgspec.Struct):
    """Of a packed trace. The rest of it is skipped."""

    trace_id: bytes
    root_id: int


def note_exemplar(metrics: Metrics, trigger: str, root: Span, payload: bytes) -> None:
    """The histogram has only the calls whose end was seen."""
    has_ended = root.attributes.get(names.OUTCOME) not in (Outcome.STILL_RUNNING, Outcome.SNAPSHOT)
    if has_ended and not root.attributes.get(names.END_ESTIMATED):
        ids = msgspec.msgpack.decode(payload, type=_Identifiers)
        seconds = (root.end - root.start) / 1e9
        metrics.set_exemplar(trigger, Exemplar(seconds, root.end, ids.trace_id, ids.root_id))
