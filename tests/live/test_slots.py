"""Each waiting thread has a slot of its own, and slots take memory only while they are needed."""

import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.live import PATIENCE, started
from support.receivers import eventually
from tailsnap.bpf import slots
from tailsnap.bpf.loading import ProgramType, attach_raw_tracepoint
from tailsnap.bpf.programs import CompileOptions, Programs

HOOKS = (
    ("on_thread_gone", "sched_process_exit"),
    ("on_switch_in", "sched_switch"),
    ("on_switch_out", "sched_switch"),
)
# Each line ends the threads of the line before, and starts that many more. It answers their IDs.
WAITERS = """
import sys, threading
threads, over = [], threading.Event()
print(flush=True)
for line in sys.stdin:
    over.set()
    for thread in threads:
        thread.join()
    over = threading.Event()
    threads = [threading.Thread(target=over.wait) for _ in range(int(line))]
    for thread in threads:
        thread.start()
    print(*(thread.native_id for thread in threads), flush=True)
"""


@contextmanager
def waiting():
    """Gives the programs, and a function that makes that many threads wait and returns them."""
    with ExitStack() as stack:
        programs = stack.enter_context(Programs(CompileOptions()))
        for name, tracepoint in HOOKS:
            hook = programs.load(name, ProgramType.RAW_TRACEPOINT)
            stack.callback(os.close, attach_raw_tracepoint(hook, tracepoint))
        process = stack.enter_context(started(sys.executable, "-c", WAITERS))
        process.ask()
        programs.strands.record_always(process.pid, True)

        def are_asleep(count):
            stats = [*Path(f"/proc/{process.pid}/task").glob("*/stat")]
            return len(stats) == count and all(") S " in each.read_text() for each in stats)

        def wait(count):
            tids = set(map(int, process.ask(count)))
            eventually(lambda: are_asleep(count + 1), PATIENCE)
            return [each for each in programs.strands.of_process(process.pid) if each.tid in tids]

        yield programs, wait


def owns_its_slot(programs, thread):
    record = programs.slots.record(thread.wait.slot)
    return record is not None and record.header.key.id == thread.key.id


def with_memory(programs):
    return sum(programs.slots.record(slot) is not None for slot in range(1024))


def test_memory_follows_the_number_of_waits_up_and_down(monkeypatch):
    monkeypatch.setattr(slots, "_REVIEW_SECONDS", 0)
    spare = os.cpu_count() + 2  # the main thread's, and one that is changing hands
    with waiting() as (programs, wait):
        assert with_memory(programs) == slots.RESERVED
        for _ in range(2):
            threads = wait(200)
            for _ in range(3):
                programs.slots.review()
            assert sum(owns_its_slot(programs, each) for each in threads) == 200
            assert with_memory(programs) <= 200 + spare
            wait(0)
            for _ in range(2):
                programs.slots.review()
            assert slots.RESERVED <= with_memory(programs) <= slots.RESERVED + spare
        assert programs.triggers.take_losses()["stack_slots_full"] == 0


@pytest.mark.parametrize("reserved", [slots.RESERVED, 1000], ids=["growing", "reserve refused"])
def test_waits_past_the_limit_are_counted_and_no_slot_is_lost(monkeypatch, reserved):
    monkeypatch.setattr(slots, "RESERVED", reserved)
    with waiting() as (programs, wait):
        served = sum(owns_its_slot(programs, each) for each in wait(700))
        assert 512 <= served < 700
        assert programs.triggers.take_losses()["stack_slots_full"] >= 700 - served
        assert sum(owns_its_slot(programs, each) for each in wait(511)) == 511


def test_the_slots_of_forgotten_strands_serve_again():
    with waiting() as (programs, wait):
        for thread in wait(400):
            programs.strands.forget(thread)
        assert sum(owns_its_slot(programs, each) for each in wait(400)) == 400
