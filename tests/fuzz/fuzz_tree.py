"""Call events, sound or not, through the C loops and on to spans."""

from array import array
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["tailsnap"]):
    from tailsnap.agent.model.call_events import FLAG_BITS, LEAVE, Frame, WaitDetails
    from tailsnap.agent.tree import _calls
    from tailsnap.agent.tree.folding import FrameTable
    from tailsnap.agent.tree.spans import build_spans

from support.fuzzing import fuzz
from support.span_trees import check_rules
from tailsnap.exporters.model import Span

WAITS = [Frame("[blocked]", wait=WaitDetails(str(n % 2), str(n // 2))) for n in range(4)]
TABLE = FrameTable([*WAITS, *map(Frame, "abcd")])


def sound_events(data):
    events, counts, now, depth = array("q"), {}, 0, 0
    for action, delay in zip(data[1::2], data[2::2], strict=False):
        is_waiting = depth and 0 <= events[-1] >> FLAG_BITS < len(WAITS)  # which is a leaf
        if is_waiting or (action & 0x80 and depth):
            events.extend((now, LEAVE))
            depth -= 1
        else:
            events.extend((now, action & 0x1F))
            depth += 1
        if action & 0x40:
            counts[len(events) // 2 - 1, "xy"[delay % 2]] = delay << (delay % 56)
        now += (delay & 7) << (delay >> 3)
    events.extend((now, LEAVE) * depth)
    root, max_spans = Span("root", 0, now, -1), data[0] >> 1
    check_rules(build_spans(root, TABLE, events, counts, max_spans), max_spans)


def any_integers(data):
    extremes = {0x7F: 2**63 - 1, 0x7E: 2**62 - 1, -0x7E: 1 - 2**62, -0x7F: -(2**63)}
    values = [extremes.get(value, value) for value in array("b", data[1:])]
    label_count, series_count, apart, split, *rest = values + [0] * (4 - len(values))
    tallies, events = array("q", rest[: split % 8 * 3]), array("q", rest[split % 8 * 3 :])
    for function, *arguments in (
        (_calls.owners,),
        (_calls.outermost, data[:8], apart),
        (_calls.self_times, data[:8]),
        (_calls.fold, TABLE.labels, label_count, tallies, series_count, apart),
    ):
        with suppress(ValueError):
            function(events, *arguments)


def try_input(data):
    if data:
        (sound_events if data[0] & 1 else any_integers)(data)


if __name__ == "__main__":
    fuzz(try_input, [bytes(range(1, 256, 2)), bytes(range(1, 32)) * 20])
