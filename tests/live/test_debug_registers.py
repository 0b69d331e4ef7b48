"""`auto` leaves a process's hardware breakpoints to it, where it may want them."""

import ctypes

from support.live import Attached, started
from support.programs import build
from tailsnap.agent.perf.event import Attr, EventType, PerfEvent, Software
from tailsnap.agent.triggers.debug_registers import why_wanted

PTRACE_SEIZE = 0x4206


def test_under_a_flood_auto_leaves_all_four_to_a_program_that_sets_watchpoints():
    options = ("--trigger", "handle", "--slower-than", "50ms")
    with started(build("watcher.c")) as watcher:
        alone = watcher.ask("watch")
        with Attached(watcher.pid, *options) as tailsnap:
            tailsnap.until(lambda: "may use hardware breakpoints" in tailsnap.log())
            assert watcher.ask("watch") == alone
            assert not tailsnap.metric("trigger_backoffs_total", action="overdue")


def test_a_debugger_is_a_sign():
    with started("cat") as process:
        assert not why_wanted(process.pid)
        assert ctypes.CDLL(None).ptrace(PTRACE_SEIZE, process.pid, None, None) == 0
        assert "debugger" in why_wanted(process.pid)


def test_an_open_perf_event_is_a_sign():
    with (
        PerfEvent(Attr(type=EventType.SOFTWARE, config=Software.DUMMY), pid=0) as event,
        started("cat", pass_fds=[event.fd]) as process,
    ):
        assert "perf event" in why_wanted(process.pid)
