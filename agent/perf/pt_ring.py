"""Reading an AUX ring, whether it overwrites or waits for its reader."""

import mmap

from .format import AUX, AUX_TRUNCATED, RECORD_HEADER, RecordType
from .pt_event import AUX_HEAD, AUX_TAIL, DATA_HEAD, DATA_TAIL, AuxEvent

_UNWRITTEN = bytes(4096)  # PT never pads for this long


def latest(event: AuxEvent) -> bytes:
    """What an overwriting ring holds, oldest first. The event must be disabled.

    The kernel publishes the head only when the event stops, and as an offset into the ring. So
    only the bytes ahead of it, zero when the ring was new, tell whether it has wrapped.
    """
    size = len(event.aux)
    head = _load(event, AUX_HEAD) % size
    wrapped = not _UNWRITTEN.startswith(event.aux[head : head + len(_UNWRITTEN)])
    return _read(event.aux, 0, head, head + size) if wrapped else event.aux[:head]


def take(event: AuxEvent) -> list[bytes]:
    """Frees what a waiting ring holds. Between two of the pieces returned, trace was lost."""
    # A loss that is reported after this line lies at or past the head, so it is cut next time.
    cuts = sorted(set(_take_losses(event)))
    tail = _load(event, AUX_TAIL)
    # The kernel reports a loss just before it moves the head there.
    head = max(tail, _load(event, AUX_HEAD), *cuts)
    pieces = [_read(event.aux, 0, *ends) for ends in zip([tail, *cuts], [*cuts, head], strict=True)]
    _store(event, AUX_TAIL, head)
    return pieces


def _take_losses(event: AuxEvent) -> list[int]:
    head = _load(event, DATA_HEAD)
    records = _read(event.control, mmap.PAGESIZE, _load(event, DATA_TAIL), head)
    _store(event, DATA_TAIL, head)
    losses, at = [], 0
    while at < len(records):
        kind, _, size = RECORD_HEADER.unpack_from(records, at)
        if kind == RecordType.AUX:
            offset, length, flags = AUX.unpack_from(records, at + RECORD_HEADER.size)
            if flags & AUX_TRUNCATED:
                losses.append(offset + length)
        at += size
    return losses


def _read(mapping: mmap.mmap, base: int, start: int, end: int) -> bytes:
    """The ring lies from `base` to the end of `mapping`; positions count all that was written."""
    with memoryview(mapping) as whole, whole[base:] as ring:
        first = start % len(ring)
        last = first + end - start
        return b"".join((ring[first:last], ring[: max(0, last - len(ring))]))


# Through a view of 64-bit items, so that the kernel never meets half of a value.
def _load(event: AuxEvent, offset: int) -> int:
    with memoryview(event.control) as page, page.cast("Q") as words:
        return words[offset // 8]


def _store(event: AuxEvent, offset: int, value: int) -> None:
    with memoryview(event.control) as page, page.cast("Q") as words:
        words[offset // 8] = value
