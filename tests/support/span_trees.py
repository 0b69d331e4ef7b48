"""Writes call events by hand, and checks and measures the traces made from them."""

from array import array
from collections import defaultdict

from tailsnap.agent.model.call_events import FLAG_BITS, LEAVE, CallEvents, Frame

LEAVES = ("[blocked]", "[runnable]", "[untraced]")


class Calls:
    """`calls.enter("f").run(5).leave()`, or `calls.call("f", 5)`."""

    def __init__(self, start=0):
        self.start = self.now = start
        self.numbers = {}
        self.events = array("q")

    def enter(self, frame, flags=0):
        frame = Frame(frame) if isinstance(frame, str) else frame
        number = self.numbers.setdefault(frame, len(self.numbers))
        self.events.extend((self.now, number << FLAG_BITS | flags))
        return self

    def run(self, length):
        self.now += length
        return self

    def leave(self, count=1):
        self.events.extend((self.now, LEAVE) * count)
        return self

    def call(self, frame, length, flags=0):
        return self.enter(frame, flags).run(length).leave()

    def done(self):
        return CallEvents(list(self.numbers), self.events)


def check_rules(spans, max_spans=0):
    """What holds for every trace."""
    assert not max_spans or len(spans) <= max_spans
    assert spans[0].parent == -1
    free_from = {}
    for index, span in enumerate(spans):
        assert span.attributes["tailsnap.duration_ns"] == span.end - span.start >= 0
        free_from[index] = span.start
        if index:
            assert 0 <= span.parent < index
            assert spans[span.parent].name not in LEAVES
            assert free_from[span.parent] <= span.start
            assert span.end <= spans[span.parent].end
            free_from[span.parent] = span.end


def paths(spans):
    """Each span's names from below the root."""
    result = [()]
    for span in spans[1:]:
        result.append((*result[span.parent], span.name))
    return result


def totals(spans, attribute="tailsnap.duration_ns"):
    """By path, written as "a/b". The root is ""."""
    sums = defaultdict(int)
    for span, path in zip(spans, paths(spans), strict=True):
        if attribute in span.attributes:
            sums["/".join(path)] += span.attributes[attribute]
    return dict(sums)


def outline(spans):
    """(path, start, end) of all but the root."""
    named = zip(spans[1:], paths(spans)[1:], strict=True)
    return [("/".join(path), span.start, span.end) for span, path in named]
