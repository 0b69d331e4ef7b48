"""Intel PT's rings under many threads, over the model of the kernel's driver."""

import errno
import resource

import pytest

from support.aux_kernel import SKYLAKE, AuxKernel
from tailsnap.agent.capture import pt_allotment, pt_recorder
from tailsnap.agent.capture.pt_allotment import MOVES_A_SECOND, PtAllotment, PtScope
from tailsnap.agent.capture.pt_recorder import PtRecorder
from tailsnap.agent.config.settings import CaptureSettings

PID, RINGS, FULL = 1, 64, 4 << 20
THREADS = range(1, 513)


class Node:
    def __init__(self, refuse=lambda tid, size: 0):
        self.kernel, self.now = AuxKernel(refuse), 0.0
        self.rings = PtRecorder(SKYLAKE, CaptureSettings(), self.kernel)
        self.allotment = PtAllotment(self.rings, lambda: self.now)
        self.allotment.set_scope(PID, PtScope.CALLS)

    def traced(self):
        enabled = {tid for tid, event in self.kernel.events.items() if event.enabled}
        assert sum(len(event.aux) for event in self.kernel.events.values()) <= RINGS * FULL
        return enabled

    def enter(self, tids):
        for tid in tids:
            self.allotment.entered(PID, tid)


@pytest.fixture(autouse=True)
def many_threads(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (10**6, 10**6))
    for module in (pt_allotment, pt_recorder):
        monkeypatch.setattr(module, "thread_ids", lambda pid: THREADS if pid == PID else [pid])


def test_the_few_of_many_threads_that_enter_a_trigger_get_whole_rings():
    node = Node()
    node.enter(range(500, 508))
    assert node.traced() >= set(range(500, 508))
    assert {len(event.aux) for event in node.kernel.events.values()} == {FULL}


def test_a_thread_that_has_entered_keeps_its_history_while_others_come():
    node = Node()
    node.enter([3])
    node.kernel.events[3].write(b"history")
    node.enter(range(100, 400))
    node.allotment.add_thread(PID, 600)
    assert node.rings.snapshot(PID, 3).buffers[0].data == b"history"
    assert node.traced() == {3, *range(100, 100 + RINGS - 1)}


def test_in_a_large_pool_a_followed_call_takes_a_ring_and_keeps_it():
    node = Node()
    node.enter(THREADS)
    assert node.allotment.follow(PID, 512)
    for tid in range(100, 400):
        node.now += 1
        assert node.allotment.follow(PID, tid)
        node.allotment.unfollow(tid)
    assert node.traced() == {512, *range(400 - RINGS + 1, 400)}


def test_a_storm_of_slow_calls_moves_few_rings_and_none_from_a_followed_call():
    node = Node()
    node.enter(THREADS)
    assert sum(node.allotment.follow(PID, tid) for tid in range(100, 200)) == MOVES_A_SECOND
    for tid in range(200, 400):
        node.now += 1
        node.allotment.follow(PID, tid)
    first = range(100, 100 + MOVES_A_SECOND)
    assert node.traced() == {*first, *range(200, 200 + RINGS - MOVES_A_SECOND)}


def test_the_ring_of_a_thread_that_exits_or_is_refused_goes_to_another():
    node = Node(lambda tid, size: tid == 5 and errno.EBUSY)
    node.enter(THREADS)
    assert (len(node.traced()), node.rings.uncovered) == (RINGS, {5})
    node.allotment.remove_thread(1)
    node.enter([300])
    assert 300 in node.traced()


def test_another_process_takes_spare_rings_when_its_thread_enters():
    node = Node()
    node.allotment.set_scope(9000, PtScope.CALLS)
    assert 9000 not in node.traced()
    node.allotment.entered(9000, 9000)
    assert 9000 in node.traced()


def test_it_matters_who_has_entered_only_while_threads_lack_rings():
    node = Node()
    assert node.allotment.is_short
    node.allotment.set_scope(PID, PtScope.NOTHING)
    node.allotment.set_scope(9000, PtScope.CALLS)
    assert not node.allotment.is_short


def test_a_snapshot_needs_every_thread_and_an_interpreter_none():
    node = Node()
    node.allotment.set_scope(PID, PtScope.EVERY_THREAD)
    assert node.traced() == set(THREADS)
    node.allotment.set_scope(PID, PtScope.NOTHING)
    node.enter([1])
    node.allotment.add_thread(PID, 600)
    assert node.allotment.follow(PID, 2)
    assert not node.traced()
