"""What a stream can show: its width, its characters, its colours."""

import locale
import os
import re
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len

PIPE_WIDTH = 100
_NARROWEST = 32
_DRAWING = "█░▒▓·├└│─↳…µ→←"
_TO_ASCII = str.maketrans(dict(zip(_DRAWING, [*"#-+=.|`|->", "...", "u", ">", "<"], strict=True)))
_MARKS = {"<": "\0", "(": "\1"}  # no printable name holds these
_INNERMOST_BRACKETS = re.compile(r"(?<=\w)<[^<>]+>|(?<=[\w\0])\([^()]+\)")


@dataclass(frozen=True, slots=True)
class Screen:
    width: int = PIPE_WIDTH
    unicode: bool = True
    colour: bool = False

    @staticmethod
    def of(stream: TextIO) -> "Screen":
        terminal = stream.isatty()
        columns = os.environ.get("COLUMNS", "")
        width = int(columns) if re.fullmatch("[0-9]{1,4}", columns) else 0
        if terminal and not width:
            width = os.get_terminal_size(stream.fileno()).columns
        # Python writes UTF-8 under LC_ALL=C too, but the user has asked for something else.
        encodings = (stream.encoding or "utf-8", locale.getencoding())
        return Screen(
            max(width or PIPE_WIDTH, _NARROWEST),
            all(encoding.lower() in ("utf-8", "utf8") for encoding in encodings),
            terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb",
        )

    def spell(self, text: str) -> str:
        """In characters that the stream has. Do this before measuring."""
        if self.unicode:
            return text
        return text.translate(_TO_ASCII).encode("ascii", "backslashreplace").decode()

    def paint(self, text: str, style: str) -> str:
        """`style` holds SGR parameters."""
        return f"\x1b[{style}m{text}\x1b[0m" if self.colour and style and text else text

    def cut(self, text: str, width: int, keep_end: float = 0) -> str:
        """Spells `text` within `width` cells, keeping that share of them for its end."""
        text = self.spell(text)
        if cell_len(text) <= width:
            return text
        dots = self.spell("…")
        room = max(0, width - len(dots))
        end = _start_of(text[::-1], int(room * keep_end))[::-1]
        return (_start_of(text, room - cell_len(end)) + dots + end) if room else dots[:width]

    def cut_name(self, name: str, width: int) -> str:
        """C++ and Rust names give up their brackets' contents first, and then their middle."""
        short = name
        while cell_len(self.spell(name)) > width:
            short, count = _INNERMOST_BRACKETS.subn(lambda match: _MARKS[match[0][0]], short)
            if not count:
                break
            name = short.replace("\0", "<…>").replace("\1", "(…)")
        return self.cut(name, width, keep_end=0.65)


def _start_of(text: str, width: int) -> str:
    used = 0
    for index, character in enumerate(text):
        used += cell_len(character)
        if used > width:
            return text[:index]
    return text
