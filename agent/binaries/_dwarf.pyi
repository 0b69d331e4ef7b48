from typing import final

from typing_extensions import Buffer

@final
class Reader:
    """Debug information, through libdw. What is broken reads as absent.

    Ranges come as 64-bit triples of start, end and the offset of an entry, in order of start.
    """

    def __new__(cls, image: Buffer, shared_image: Buffer, /) -> Reader: ...
    def units(self) -> bytes: ...
    def functions(self, unit: int, /) -> bytes: ...
    def scopes(self, function: int, address: int, /) -> list[tuple[bytes, bytes, bytes, int, int]]:
        """Name, directory, file, line and offset of a function, then of those inlined there."""

    def inlined(self, unit: int, name: bytes, /) -> list[tuple[bytes, int]]:
        """The mangled name and the address of each inlined copy of the functions called `name`."""

    def definitions(self, unit: int, /) -> list[bytes]:
        """The mangled names of the functions that the unit defines outside any class."""

    def every_unit(self) -> list[int]:
        """Also those that the linker left without code."""

    def statements(self, unit: int, name: bytes, /) -> list[tuple[bytes, bytes, int, int]]:
        """Directory, file, line and address of each statement from files of this base name."""
