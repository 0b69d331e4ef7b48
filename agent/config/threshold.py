"""`slower_than`: a duration, or a quantile of the trigger's own calls such as `p99.9`."""

import re
from dataclasses import dataclass
from decimal import Decimal

from ..errors import InputError
from .duration import parse_duration

_LOWEST, _HIGHEST = Decimal(50), Decimal("99.999")


@dataclass(frozen=True, slots=True)
class Threshold:
    slower_than: int | None = None  # with a quantile, the least that it may come to
    quantile: float | None = None


def parse_threshold(text: str) -> Threshold:
    folded = text.strip().lower()
    if not folded.startswith("p"):
        return Threshold(parse_duration(text))
    is_number = re.fullmatch(r"p[0-9]{1,9}(\.[0-9]{1,9})?", folded)
    if not is_number or not _LOWEST <= (percent := Decimal(folded[1:])) <= _HIGHEST:
        raise InputError(
            f'"{text}" is not a percentile from p{_LOWEST} to p{_HIGHEST}',
            "Write one such as p99 or p99.9, or a duration such as 5ms.",
        )
    return Threshold(0, float(percent / 100))


def percentile_name(quantile: float) -> str:
    return f"p{quantile * 100:.12g}"
