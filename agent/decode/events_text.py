"""A snapshot's call events as text, before any folding: `--debug-perf`."""

from collections.abc import Iterator

from ...exporters.text import printable
from ..binaries.files import Files
from ..model.call_events import ESTIMATED, FLAG_BITS, RESUMED, CallEvents
from ..model.snapshot import Snapshot
from ..tree.spans import wait_attributes
from .decoder import Decoder

_MAX_INDENT = 64


def events_text(snapshot: Snapshot, files: Files) -> str:
    """Times are on the snapshot's clock, as `perf script --ns` shows them."""
    decoder = Decoder.of_files(snapshot, files, snapshot.samples, include_kernel=True)
    lines = []
    for profile in decoder.profiles():
        call, thread = profile.call, profile.call.thread
        lines.append(
            f"# {printable(thread.name)} {thread.pid}/{thread.tid}"
            f" from {_seconds(call.start)} to {_seconds(call.end)}\n"
        )
        lines += _lines(profile.timeline)
    lines += (f"# {reason}: {count}\n" for reason, count in sorted(decoder.errors.items()))
    return "".join(lines)


def _lines(calls: CallEvents) -> Iterator[str]:
    names = [
        printable(" ".join([frame.name, *map("=".join, wait_attributes(frame.wait).items())]))
        for frame in calls.frames
    ]
    stack: list[int] = []
    for time, code in zip(calls.events[::2], calls.events[1::2], strict=True):
        entered = stack.pop() if code < 0 else code
        verb = "leave" if code < 0 else "resume" if code & RESUMED else "enter"
        indent = " " * min(len(stack), _MAX_INDENT)
        mark = "~" if entered & ESTIMATED else " "
        name = names[entered >> FLAG_BITS] + (f" ({-code:,} calls)" if code < -1 else "")
        yield f"{mark}{_seconds(time)} {verb:6} {indent}{name}\n"
        if code >= 0:
            stack.append(code)


def _seconds(time: int) -> str:
    return "{}.{:09}".format(*divmod(time, 10**9))
