"""Threads' names in `perf script` text, which prints them unquoted and unescaped."""

import re

from .syntax import EVENT, location

MAX_NAME = 15  # the kernel's limit

NamedThread = tuple[str, str]  # the thread's ID and name


class HashLines:
    """Tells the events of a thread such as "#1 worker" from events that were commented out.

    An event is commented out if its stack is too, if its thread appears elsewhere without the #,
    or if the # makes the name too long. The first two show only after the text has been read.
    """

    def __init__(self, commented_out: frozenset[NamedThread]) -> None:
        self._commented_out = set(commented_out)
        self._seen: set[NamedThread] = set()
        self._latest: NamedThread | None = None  # of the last event, if it began with #

    def is_comment(self, line: str, raw: str) -> bool:
        if not (event := EVENT.fullmatch(line)):
            if self._latest and line.endswith(")") and location(line.lstrip("# ")):
                self._commented_out.add(self._latest)
            return True
        name = event["name"] or ""
        # Bytes that are not UTF-8 stand as escapes here.
        is_too_long = len(re.sub(r"\\x..", "?", as_written(name, raw))) > MAX_NAME
        if is_comment := is_too_long or (event["tid"], name) in self._commented_out:
            self._latest = None
        return is_comment

    def note(self, event: re.Match[str]) -> None:
        thread = event["tid"], event["name"] or ""
        self._seen.add(thread)
        self._latest = thread if thread[1].startswith("#") else None

    def commented_out(self) -> frozenset[NamedThread]:
        """The threads whose lines were taken for events, and were not."""
        twins = {
            (tid, name)
            for tid, name in self._seen
            if name.startswith("#") and (tid, name[1:].lstrip()) in self._seen
        }
        return frozenset(twins | self._commented_out)


def as_written(name: str, raw: str) -> str:
    """`name` with the spaces that it has in its line, `raw`."""
    match = re.search(r"\s+".join(map(re.escape, name.split(" "))), raw)
    return match[0] if match else name
