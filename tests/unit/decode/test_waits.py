from dataclasses import replace

import pytest

from support.stored_snapshots import read, written
from tailsnap.agent.decode.waits import main_place, with_runtimes_reason
from tailsnap.agent.model.snapshot import (
    CallgraphMode,
    Mode,
    Snapshot,
    Stack,
    Wait,
    WaitReason,
    WakerSample,
    WakerState,
)

RUNNING, WAITING = WakerState.RUNNING, WakerState.WAITING


@pytest.mark.parametrize(
    ("samples", "place"),
    [
        ([(WAITING, (1, 2, 3), 60), (RUNNING, (1, 4), 40)], (WAITING, (1, 2, 3))),
        # No callee holds most of it, so their caller is named, and not the largest of them.
        (
            [(RUNNING, (1, 2, 3), 30), (RUNNING, (1, 2, 4), 30), (WAITING, (1, 5), 40)],
            (RUNNING, (1, 2)),
        ),
        ([(RUNNING, (1, 2), 50), (RUNNING, (1, 3), 50)], (RUNNING, (1,))),
        ([(RUNNING, (), 10)], (RUNNING, ())),
        # Stacks that were cut short: joined where they overlap, and else none stands for the rest.
        (
            [(RUNNING, (1, 2, 3), 40), (RUNNING, (2, 3), 30), (WAITING, (1, 4), 30)],
            (RUNNING, (1, 2, 3)),
        ),
        ([(RUNNING, (7,), 40), (RUNNING, (8,), 30), (RUNNING, (9,), 30)], (RUNNING, ())),
    ],
)
def test_the_holders_place_is_the_deepest_with_most_of_the_time(samples, place):
    assert main_place(samples) == place


@pytest.mark.parametrize(
    ("functions", "waker", "reason"),
    [
        (["runtime.gopark", "runtime.somethingNew"], "", "other"),
        (["runtime.gopark", "runtime.goparkunlock", "runtime.gcParkAssist"], "", "gc"),
        (["runtime.gopark", "runtime.semacquire1", "runtime.gcStart"], "", "gc"),
        (["runtime.gopark", "runtime.selectgo", "main.f"], "scheduler", "timer"),
        (["runtime.gopark", "runtime.selectgo", "main.f"], "", "lock"),
        (["runtime.gopark", "runtime.selectgo", "net/http.(*Transport).getConn"], "", "other"),
    ],
)
def test_only_the_poller_keeps_a_goroutines_descriptor(functions, waker, reason):
    wait = Wait(1, 1, 0, 5, 6, waker=waker, reason=WaitReason.NETWORK, peer="10.0.0.1:80")
    explained = with_runtimes_reason(wait, functions, "")
    assert (explained.reason, explained.peer) == (reason, "")


def test_a_wakers_samples_are_stored_with_the_snapshot():
    stack = Stack(0x401010, registers=(*range(16), 2**64 - 1), memory=b"\xff\0", section=b"frames")
    sample = WakerSample(4, 2, 3, stack, WAITING, 4, "[::1]:80")
    wait = Wait(1, 1, 0, 5, 6, reason=WaitReason.DISK, peer="/a", throttled=True)
    waits = (replace(wait, waker_samples=(sample,)),)
    snapshot = Snapshot(Mode.SAMPLING, CallgraphMode.DWARF, waits=waits)
    assert read(written(snapshot)).snapshot.waits == waits
