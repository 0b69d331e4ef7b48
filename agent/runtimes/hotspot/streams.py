"""HotSpot's compressed numbers (UNSIGNED5), in which it keeps lines and inlined calls."""

from .structs import UnreadableError

_LONGEST = 5
_LONG_STEP = 0xFF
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


def first_line(table: Stream) -> int:
    """A table's entries are steps in bytecodes and in lines, in one byte if they are small."""
    step = table.byte()
    if step != _LONG_STEP:
        return step & 7
    table.signed()
    return max(table.signed(), 0)
