"""HotSpot's compressed numbers (UNSIGNED5), in which it keeps lines and inlined calls."""

from .structs import UnreadableError

_LONGEST = 5
_HIGH_BYTES = 64  # the values of a byte that say that another follows
_SKIPS_ZERO_FROM = 20  # the version from which no number has a zero byte


class Stream:
    def __init__(self, data: bytes, version: int) -> None:
        self._bytes = iter(data)
        self._excluded = int(version >= _SKIPS_ZERO_FROM)

    def byte(self) -> int:
        if (value := next(self._bytes, None)) is None:
            raise UnreadableError
        return value

    def unsigned(self) -> int:
        total = 0
        for place in range(_LONGEST):
            byte = self.byte()
            total += (byte - self._excluded) * _HIGH_BYTES**place
            if byte < 256 - _HIGH_BYTES:
                break
        return total & 0xFFFFFFFF

    def signed(self) -> int:
        value = self.unsigned()
        return value >> 1 ^ -(value & 1)


def line_table(stream: Stream) -> list[tuple[int, int]]:
    """The index of the bytecode at which each line starts, and the line, in order of index."""
    table, index, line = [], 0, 0
    while step := stream.byte():
        if step == 0xFF:
            index, line = index + stream.signed(), line + stream.signed()
        else:
            index, line = index + (step >> 3), line + (step & 7)
        table.append((index, line))
    return sorted(table)
