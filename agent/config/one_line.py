"""What a name, a glob or a path may hold."""

from ...exporters.text import is_shown
from ..errors import InputError


def one_line(text: str, what: str, limit: int) -> str:
    """`what` is for the error, as in "the name"."""
    if len(text) > limit:
        raise InputError(f"{what} is too long: {len(text):,} characters", f"Keep to {limit:,}.")
    odd = next((character for character in text if not is_shown(character)), None)
    if odd is None:
        return text
    if odd in "\n\r":
        raise InputError(f"{what} has a line break", "Keep to one line.")
    if "\udc80" <= odd <= "\udcff":
        raise InputError(f"{what} has a byte that is not UTF-8, 0x{ord(odd) & 255:X}", "Remove it.")
    raise InputError(f"{what} has a control or invisible character, U+{ord(odd):04X}", "Remove it.")
