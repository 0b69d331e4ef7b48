"""Call events to and from text."""

import re
from array import array

from tailsnap.agent.model.call_events import ESTIMATED, FLAG_BITS, LEAVE, RESUMED, CallEvents, Frame

MARKS = {"": 0, "~": RESUMED, "?": ESTIMATED}


def events_of(text):
    """`a 1( ~b 2( )3 )4`: a name, its start and later its end. ~ is resumed, and ? estimated."""
    frames, events = [], array("q")
    for mark, name, start, end in re.findall(r"([~?]?)([^\s~?)]\S*) (\d+)\(|\)(\d+)", text):
        if end:
            events.extend((int(end), LEAVE))
        else:
            events.extend((int(start), len(frames) << FLAG_BITS | MARKS[mark]))
            frames.append(Frame(name))
    return CallEvents(frames, events)


def text_of(calls):
    marks = {flags: mark for mark, flags in MARKS.items()}
    return " ".join(
        f"){time}"
        if code == LEAVE
        else f"{marks[code & 3]}{calls.frames[code >> FLAG_BITS].name} {time}("
        for time, code in zip(calls.events[::2], calls.events[1::2], strict=True)
    )
