"""Loops over call events. Every result is native 64-bit integers.

Each function raises ValueError unless the events are balanced and in order of time.
A position is the index of an event, not of an integer.
"""

from array import array

def owners(events: array[int], /) -> bytes:
    """For each event, the position at which the innermost call open after it began, or -1."""

def outermost(events: array[int], wanted: bytes, longer_than: int, /) -> bytes:
    """(entering, leaving) positions of the outermost calls of frames marked in `wanted`."""

def self_times(events: array[int], kinds: bytes, /) -> bytes:
    """256 sums: the time for which the innermost frame was of each kind."""

def fold(
    events: array[int],
    labels: array[int],
    label_count: int,
    tallies: array[int],
    series_count: int,
    apart: int,
    /,
) -> bytearray:
    """Merges the calls that share a parent and a function. See folding.py for the result.

    `labels` has a row for each frame: its function, then one number for each detail.
    `tallies` has (position, series, weight) rows, in order of position.
    A call that lasts `apart` or longer merges with no other, and nothing merges across it.
    """
