"""What a wait is called, and who is said to have ended it."""

import pytest

from support.live import SLOWDOWN, ms, run
from support.programs import MS, build


@pytest.fixture(scope="module")
def traces():
    options = ("--trigger", "handle", "--trigger", "await_fault", "--slower-than", ms(10))
    return run(build("sleepers.c"), *options, "--max-spans", "0").traces


def sleeps(traces):
    calls = (trace for trace in traces if trace.name == "handle")
    return [span for trace in calls for span in trace.find("[blocked]")]


def test_ten_thousand_sleeps_on_busy_cpus_are_all_blocked(traces):
    # A sleep's timer may have run for a while when the thread leaves the CPU.
    assert sum(span.duration > MS * SLOWDOWN for span in sleeps(traces)) == 10_000


def test_a_timer_that_interrupts_a_busy_thread_is_not_taken_for_it(traces):
    assert {span.attributes.get("tailsnap.wait.waker") for span in sleeps(traces)} <= {
        "interrupt",
        None,
    }


def test_a_waker_in_a_page_fault_is_named(traces):
    [wait] = (span for trace in traces for span in trace.find("await_fault", "[blocked]"))
    assert wait.attributes["tailsnap.wait.waker"].startswith("toucher[")
