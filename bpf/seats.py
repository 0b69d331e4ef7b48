"""The kernel's tables whose entries lie in a seat if they can. src/sockets/tables.c has the why."""

from collections.abc import Callable, Iterator
from ctypes import Structure, c_uint32, c_uint64
from typing import Generic, TypeVar

from .maps import Key, Map

Value = TypeVar("Value", bound=Structure)


class SeatedTable(Generic[Key, Value]):
    def __init__(
        self,
        owners: Map[c_uint32, c_uint64],
        places: range,
        seated: Map[c_uint32, Value],
        others: Map[Key, Value],
        seat_of: Callable[[Key], int],
        key_of: Callable[[int, Value], Key],
    ) -> None:
        """`places` are the table's in `owners`. `key_of` takes a seat's owner and its entry."""
        self._owners = owners
        self._places = places
        self._seated = seated
        self._others = others
        self._seat_of = seat_of
        self._key_of = key_of

    def get(self, key: Key) -> Value | None:
        return self._in_seat(key) or self._others.get(key)

    def discard(self, key: Key) -> None:
        if self._in_seat(key):
            self._owners[c_uint32(self._places[self._seat_of(key)])] = c_uint64(0)
        else:
            self._others.discard(key)

    def __iter__(self) -> Iterator[Key]:
        """Some may repeat."""
        for seat in range(len(self._places)):
            if taken := self._read(seat):
                yield taken[0]
        yield from self._others

    def _in_seat(self, key: Key) -> Value | None:
        taken = self._read(self._seat_of(key))
        return taken[1] if taken and bytes(taken[0]) == bytes(key) else None

    def _read(self, seat: int) -> tuple[Key, Value] | None:
        """None too if the seat changed hands meanwhile."""
        place = c_uint32(self._places[seat])
        if not (owner := self._owners[place].value):
            return None
        value = self._seated[c_uint32(seat)]
        return (self._key_of(owner, value), value) if self._owners[place].value == owner else None
