"""Against a model of the LBR in call-stack mode, as arch/x86/events/intel/lbr.c reads it."""

import random

import pytest

from support.sampled_snapshots import THREAD, MadeUpSymbols, address, call, stack
from tailsnap.agent.decode.lbr import LbrWalker
from tailsnap.agent.model.snapshot import CallgraphMode, Mode, Snapshot, Stack

DEPTH = 8
kinds = pytest.mark.parametrize("architectural", [False, True])


class Thread:
    """Keeps the true stack beside the records."""

    def __init__(self, architectural, running="main", mode=CallgraphMode.LBR, the_call=None):
        self.truth, self._records, self._top = running.split(), [], 5
        self._architectural, self._symbols = architectural, MadeUpSymbols()
        snapshot = Snapshot(Mode.SAMPLING, mode, call=the_call, lbr_depth=DEPTH)
        self._walker = LbrWalker(snapshot, self._symbols)

    def call(self, names, emulated=False):
        for name in names.split():
            if not emulated:
                record = address(f"{self.truth[-1]}@{name}"), address(name)
                self._records, self._top = [record, *self._records][:DEPTH], self._top + 1
            self.truth.append(name)

    def ret(self, count=1):
        self._records, self._top = self._records[count:], self._top - count
        del self.truth[-count:]

    def land_in(self, name):
        del self.truth[self.truth.index(name) + 1 :]

    def sample(self, **fields):
        """What the decoder makes of it; "…" for callers that it does not claim to know."""
        index = 0 if self._architectural else self._top % DEPTH
        recorded = {"branches": tuple(self._records), "branch_index": index}
        taken = Stack(address(self.truth[-1]), **recorded, **fields)
        walk = self._walker.walk(THREAD.pid, THREAD.tid, taken, 0)
        names = [self._symbols.frames(0, each, 0)[-1].name for each in reversed(walk.addresses)]
        return " ".join(names if walk.complete else ["…", *names])


def levels(first, last):
    return " ".join(f"f{level}" for level in range(first, last + 1))


@kinds
def test_stitching_follows_a_descent_and_the_way_back(architectural):
    thread = Thread(architectural)
    for first in range(1, 40, 3):
        thread.call(levels(first, first + 2))
        assert thread.sample() == " ".join(thread.truth)
    while len(thread.truth) > 1:
        thread.ret(3)
        assert thread.sample() == " ".join(thread.truth)


@kinds
@pytest.mark.parametrize("mode", [CallgraphMode.LBR, CallgraphMode.LBR_NO_STITCH])
def test_a_stack_that_is_short_after_an_unseen_descent_is_not_complete(architectural, mode):
    thread = Thread(architectural, mode=mode)
    thread.call(levels(1, 12))
    thread.ret(6)
    assert thread.sample() == "… f4 f5 f6"
    thread.ret(4)
    assert thread.sample() == "… f2"


@kinds
def test_callers_from_before_the_recording_are_unknown(architectural):
    thread = Thread(architectural, "main serve")
    assert thread.sample() == "… serve"
    thread.call("handle parse")
    assert thread.sample() == "… serve handle parse"


@kinds
def test_the_calls_that_an_exception_passed_over_are_dropped(architectural):
    thread = Thread(architectural)
    thread.call("handle parse token __cxa_throw _Unwind_RaiseException")
    thread.land_in("parse")
    assert thread.sample() == "main handle parse"
    thread.call("recover")
    assert thread.sample() == "main handle parse recover"
    thread.ret(2)
    assert thread.sample() == "main handle"
    thread.ret()
    thread.call("handle reply")
    assert thread.sample() == "main handle reply"


@kinds
def test_the_function_whose_record_an_emulated_call_cost_is_put_back(architectural):
    thread = Thread(architectural, "_start")
    thread.call("main serve handle")
    thread.call("parse", emulated=True)
    thread.call("token")
    while len(thread.truth) > 2:
        assert thread.sample() == " ".join(thread.truth)
        thread.ret()


def test_recursion_is_kept():
    thread = Thread(True)
    thread.call("walk visit walk walk visit")
    assert thread.sample() == "main walk visit walk walk visit"


def test_a_copy_of_the_stack_wins_unless_it_falls_short():
    thread = Thread(True, the_call=call(1))
    thread.call("handle parse token")

    def with_copy(text):
        return thread.sample(memory=b"copy", callchain=stack(text).callchain)

    assert with_copy("main other token") == "main other token"
    assert with_copy("… … … token") == "main handle parse token"


@kinds
@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_thread_does_a_stack_is_true_or_marked_as_cut_short(architectural, seed):
    """Each function has one caller, so stitching cannot be misled."""
    thread, chance = Thread(architectural), random.Random(seed)
    for _ in range(300):
        if chance.random() < 0.5 and len(thread.truth) > 1:
            thread.ret(chance.randrange(1, min(len(thread.truth), 12)))
        else:
            for _ in range(chance.randrange(1, 12)):
                thread.call(f"f{len(thread.truth)}")
        seen, truth = thread.sample(), " ".join(thread.truth)
        assert seen == truth or (seen[0] == "…" and truth.endswith(seen[1:]))
