"""Snapshots written by hand, with made-up code in place of binaries."""

from support.span_trees import check_rules
from tailsnap.agent.decode.address_space import Unwound
from tailsnap.agent.decode.decoder import Decoder
from tailsnap.agent.model.call_events import Frame
from tailsnap.agent.model.snapshot import (
    Call,
    CallgraphMode,
    Mode,
    Outcome,
    Sample,
    Snapshot,
    Stack,
    Thread,
    Wait,
)
from tailsnap.agent.tree.traces import build_traces

US, MS = 1000, 1_000_000
THREAD = Thread(7, 8, "worker")
STACK_TOP, FRAME_SIZE = 0x7000_0000, 64
TIMES = ("on_cpu", "blocked", "runnable", "unknown")

_names = []


def address(name):
    """ "f+g" is a place in f where g is inlined. "f@2" is another place in f."""
    if name not in _names:
        _names.append(name)
    return 0x1000 * (_names.index(name) + 1)


def stack(text, kernel=""):
    """From "main handle parse". A leading "…" cuts the stack short there."""
    names = text.split()
    chain = tuple(0 if name == "…" else address(name) for name in reversed(names))
    in_kernel = tuple(map(address, reversed(kernel.split())))
    return Stack(chain[0] if chain else 0, chain, in_kernel)


class MadeUpSymbols:
    """Frames lie FRAME_SIZE apart, the outermost at `top`."""

    def __init__(self, top=STACK_TOP):
        self.top = top

    def walk(self, pid, stack, time):
        known = [each for each in stack.callchain or (stack.ip,) if each]
        depth = len(stack.callchain)
        pointers = [self.top - FRAME_SIZE * (depth - 1 - index) for index in range(len(known))]
        return Unwound(tuple(known), tuple(pointers), len(known) == depth)

    def frames(self, pid, address, time):
        names = _names[address // 0x1000 - 1].partition("@")[0].split("+")
        return tuple(map(Frame, reversed(names)))


def call(length, **fields):
    """Of `handle`, made by the outermost frame, `main`."""
    usual = {
        "outcome": Outcome.RETURNED,
        "return_address": address("main") + 1,
        "stack_pointer": STACK_TOP - 8,
        "function": "handle",
    }
    return Call("slow", thread=THREAD, start=0, end=length, **usual | fields)


def sample(time, where, period=MS, event=None, tid=THREAD.tid):
    where = stack(where) if isinstance(where, str) else where
    return Sample(time, THREAD.pid, tid, where, period, event)


def ticks(start, end, where, period=MS):
    """As a clock would give them for code that ran from `start` to `end`."""
    return [sample(time, where, period) for time in range(start + period // 2, end, period)]


def wait(start, end, where, woken=None, **fields):
    woken = end if woken is None else woken
    return Wait(THREAD.pid, THREAD.tid, start, woken, end, where and stack(where), **fields)


def decoder_of(the_call, samples=(), waits=(), symbols=None, kernel=False, exact=None, **fields):
    room = fields.pop("room", None)
    fields.setdefault("callgraph", CallgraphMode.DWARF)
    snapshot = Snapshot(
        Mode.SAMPLING,
        threads=(THREAD,),
        samples=samples,
        waits=tuple(waits),
        call=the_call,
        **fields,
    )
    return Decoder(snapshot, symbols or MadeUpSymbols(), exact, samples, kernel, room=room)


def traces_of(decoder, max_spans=200, slower_than=None):
    profiles = decoder.profiles(slower_than)
    traces = [trace for _, trace in build_traces(profiles, max_spans)]
    for trace in traces:
        check_rules(trace.spans, max_spans)
        assert min(times(trace)) >= 0
        assert sum(times(trace)) == trace.root.end - trace.root.start
    return traces


def trace_of(*evidence, max_spans=200, **options):
    [trace] = traces_of(decoder_of(*evidence, **options), max_spans)
    return trace


def times(trace):
    return tuple(trace.root.attributes[f"tailsnap.time.{name}_ns"] for name in TIMES)
