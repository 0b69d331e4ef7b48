"""Reads sample records from a file. `layouts` has `Event.layout` for each event."""

ENTRY_BYTES: int
EVENT_AT: int  # where an entry has the index of its event, as 16 bits

def scan(
    fd: int,
    start: int,
    end: int,
    layouts: bytes | bytearray,
    by_id: dict[int, int],
    latest: dict[tuple[int, int], int],
    /,
) -> tuple[int, bytes, bytes, int]:
    """Checks whole sample records, up to any other record or to some thousands of them.

    Gives where it stopped, an entry and a 64-bit time for each sound one, and how many were not.
    `latest` gets each thread's last time.
    """

def read(
    entries: bytearray, number: int, layouts: bytes | bytearray, /
) -> (
    tuple[
        int,
        tuple[int, int, int, int, int],
        tuple[
            int,
            tuple[int, ...],
            tuple[int, ...],
            tuple[int, ...],
            bytes,
            tuple[tuple[int, int], ...],
            int,
        ],
    ]
    | None
):
    """Its event's index, (time, pid, tid, period, cpu), and the first fields of its `Stack`.

    None if the file no longer holds it.
    """
