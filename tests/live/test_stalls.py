"""auto:stall, against programs that time their own turns."""

import os
import signal
import subprocess
import time

import pytest

from support.live import Attached, run, started
from support.programs import MS, TAILSNAP, build
from support.receivers import eventually
from tailsnap.agent.targets.program_age import program_age

OPTIONS = ("--trigger", "auto:stall", "--slower-than", "100ms")
IDLE = 0.2  # seconds, and so longer than the threshold
NESTED = ("wait_for_a_socket", "run_an_inner_loop")


@pytest.fixture(scope="module")
def program():
    return build("event_loop.c")


def explains(trace, command, start, end):
    """A turn also holds the program's few instructions outside its own clock readings."""
    covers = trace.start - MS <= int(start) and int(end) <= trace.end + MS
    return covers and bool(trace.find(command))


@pytest.mark.core
def test_long_turns_are_explained_and_idle_or_parked_threads_are_not_reported(program):
    with (
        started(program, "epoll") as epoll,
        started(program, "poll") as poll,
        started(program, "shared") as shared,
        Attached([epoll.pid, poll.pid, shared.pid], *OPTIONS) as tailsnap,
    ):
        stalls = [(epoll.pid, epoll.ask(command)) for command in ("spin", *NESTED)]
        stalls.append((poll.pid, poll.ask("spin")))
        idle_from = time.time_ns() + 50 * MS
        epoll.ask("leave")
        os.kill(poll.pid, signal.SIGSTOP)  # its poll goes on as restart_syscall
        os.kill(poll.pid, signal.SIGCONT)
        for _ in range(5):
            shared.ask("nothing")
            time.sleep(IDLE)
        stalls.append((poll.pid, poll.ask("spin")))
        poll.ask("nothing")  # so that the turn before it has ended
        tailsnap.until(lambda: f"in {shared.pid}: some of its threads take turns" in tailsnap.log())
        tailsnap.until(lambda: tailsnap.metric("trigger_overhead_ratio") > 0)
        tailsnap.traces(len(stalls))
        traces = tailsnap.stop()
    for pid, truth in stalls:
        [trace] = [t for t in traces if t.resource["process.pid"] == pid and explains(t, *truth)]
        assert (trace.name, "code.function.name" in trace.attributes) == ("event loop turn", False)
        traces.remove(trace)
    # On a loaded machine any turn may be slow for want of a CPU, but none of these blocks.
    assert not [t for t in traces if t.end > idle_from and t.time_in("[blocked]") > 100 * MS]


def test_a_poll_that_only_looks_starts_no_loop(program):
    done = run(program, *OPTIONS, arguments=["read"], input="look\n")
    assert "auto:stall: 0 calls" in done.stderr


def refusal(process):
    eventually(lambda: program_age(process.pid) > 1.1, 30)
    command = [TAILSNAP, "attach", "--pid", str(process.pid), "--duration", "1s", *OPTIONS]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode
    return " ".join((done.stdout + done.stderr).split())


def test_a_program_that_never_polls_is_refused_with_the_reason(program):
    with started(program, "read") as process:
        assert "it has no epoll descriptor" in refusal(process)
