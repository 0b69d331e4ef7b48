"""The packet decoder, built on x86-64 only. flow.h describes the constants."""

from array import array
from collections.abc import Callable
from typing import final

NO_CODE: int
ALWAYS: int
DIRECT_CALL: int
CONDITIONAL: int
INDIRECT_JUMP: int
INDIRECT_CALL: int
NEAR_RETURN: int
FAR: int

@final
class Walker:
    def __new__(
        cls,
        data: bytes | memoryview,
        turns: array[int],
        describe: Callable[[int, int], tuple[int, int, int, int, int]],
        cpu_model: tuple[int, int, int],
        ratios: tuple[int, int, int, int],
        clock: tuple[int, int, int, int],
        /,
    ) -> Walker:
        """`turns` holds (time, address space) pairs.

        `describe(space, address)` gives the basic block there as (ending, last, next, target,
        code). `ratios` is (TSC:CTC numerator, denominator, MTC period, non-turbo ratio), and
        `clock` is (shift, mult, zero, reference).
        """

    def walk(self, limit: int, /) -> tuple[bytearray, bytearray]:
        """About `limit` more branch records, and the byte at which each new turn's start.

        There are no records once the buffer has ended.
        """

    def errors(self) -> dict[str, int]:
        """So far, by reason."""
