"""Text from traced programs, made safe to show and to export."""

import re
import unicodedata

MAX_LENGTH = 1024

# Emoji and many scripts are spelt with these: joiners, marks of direction, the tags of flags and
# the soft hyphen. The overrides and isolates, which can make text read as other text, are left out.
_SPELLING = re.compile("[\xad\u061c\u180e\u200c-\u200f\u2060\U000e0020-\U000e007f]")
# The emoji blocks, where Python's tables may be older than the terminal's.
_EMOJI = range(0x1F000, 0x1FB00)


def is_shown(character: str) -> bool:
    """Whether `printable` leaves it as it is."""
    return (
        character.isprintable()
        or unicodedata.category(character) in ("Zs", "Co")
        or ord(character) in _EMOJI
        or bool(_SPELLING.match(character))
    )


def printable(text: str | bytes, limit: int = MAX_LENGTH) -> str:
    """Escapes invalid UTF-8 and control characters, and marks where it cut a long text."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    if not text.isprintable():
        text = "".join(map(_escaped, text[: limit + 1]))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _escaped(character: str) -> str:
    if is_shown(character):
        return character
    if "\udc80" <= character <= "\udcff":  # a byte that was not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]  # a confined worker could not import a codec
