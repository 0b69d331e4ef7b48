"""Makes call events fewer while they are still being written."""

from array import array

PLAIN: int
KEPT: int  # a frame that may merge, but never goes into [other]
PINNED: int  # one that stays as and where it is, as do the calls around it

def condense(
    events: array[int],
    roles: bytes | bytearray,
    cuts: array[int],
    window: int,
    shortest: int,
    other: int,
    /,
) -> tuple[int, bytes]:
    """Rewrites the start of `events`. Gives how many there are now, and where each entry went.

    Whole calls that follow each other within `window` nanoseconds merge by calling context, and
    are laid end to end. Those that then last under `shortest` become calls of the code `other`.
    `roles` has one for each frame. Nothing merges across a time in `cuts`, which is sorted.
    Nor does anything across the MARK of call_events.h. The events need not be balanced.
    """
