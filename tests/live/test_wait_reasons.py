"""What each wait was for, and what the thread that ended it was doing."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.live import ms, run
from support.programs import MS, build, require

REASON, PEER = "tailsnap.wait.reason", "tailsnap.wait.peer"
WAKER_STACK, WAKER_STATE = "tailsnap.wait.waker_stack", "tailsnap.wait.waker_state"


def longest_waits(done):
    """By the program's name for each call: the attributes of its longest wait, and its peer."""
    assert len(done.traces) == len(done.truths()), done.stderr

    def longest(trace):  # short waits that were only added up have no reason
        recorded = (span for span in trace.find("[blocked]") if REASON in span.attributes)
        return max(recorded, key=lambda span: span.duration).attributes

    return {
        name: (longest(trace), peer)
        for trace, (name, *peer) in zip(done.traces, done.truths(), strict=True)
    }


@pytest.fixture(scope="module")
def native():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:  # on a disk
        options = ("--trigger", "handle", "--slower-than", ms(10))
        return longest_waits(run(build("wait_reasons.c"), *options, arguments=[directory]))


@pytest.fixture(scope="module")
def go():
    options = ("--trigger", "main.handle", "--slower-than", "20ms")
    return longest_waits(run(build("parked.go", "-ldflags=-s -w"), *options))


def check_reason(waits, name, reason):
    attributes, peer = waits[name]
    assert (attributes[REASON], attributes.get(PEER)) == (reason, next(iter(peer), None))


@pytest.mark.parametrize(
    ("name", "reason"),
    {
        **dict.fromkeys(("read_ipv4", "read_ipv6", "read_unix"), "network"),
        **dict.fromkeys(("polls_one", "polls_two", "selects", "epolls"), "network"),
        **dict.fromkeys(("sleeps", "polls_nothing", "times_out"), "timer"),
        **dict.fromkeys(("locks_file", "locks_mutex", "locks_rwlock", "awaits_condition"), "lock"),
        "syncs": "disk",
        "read_fifo": "other",
        "faults_in": "page_fault",
    }.items(),
)
def test_a_threads_wait_has_its_reason_and_peer(native, name, reason):
    if name == "read_ipv6" and name not in native:
        pytest.skip("this machine has no IPv6")
    check_reason(native, name, reason)


@pytest.mark.parametrize(
    ("name", "reason"),
    {
        **dict.fromkeys(("sleeps", "awaitsTimer"), "timer"),
        **dict.fromkeys(("reads", "gets", "getsAgain"), "network"),
        **dict.fromkeys(("locks", "receives"), "lock"),
    }.items(),
)
def test_a_goroutines_wait_has_its_reason_and_peer(go, name, reason):
    check_reason(go, name, reason)


@pytest.mark.parametrize(
    ("program", "name", "calls", "state"),
    [
        ("native", "locks_mutex", ["fetch_prices", "holds_asleep"], "waiting"),
        ("native", "locks_rwlock", ["sum_prices", "holds_busy"], "running"),
        ("native", "awaits_condition", ["fetch_in_pieces", "signals"], "waiting"),
        ("native", "locks_file", ["holds_file"], "waiting"),
        ("go", "locks", ["time.Sleep", "main.fetchPrices"], "waiting"),
        ("go", "receives", ["main.sumPrices"], "running"),
    ],
)
def test_a_lock_shows_where_its_holder_spent_the_wait(request, program, name, calls, state):
    attributes, _ = request.getfixturevalue(program)[name]
    assert [line for line in attributes[WAKER_STACK].split("\n") if line in calls] == calls
    assert attributes[WAKER_STATE] == state


@contextmanager
def cpu_limit():
    """The `cgroup.procs` of a cgroup that may use 5 ms of every 100."""
    v1, v2 = Path("/sys/fs/cgroup/cpu"), Path("/sys/fs/cgroup")
    is_v1 = (v1 / "cpu.cfs_quota_us").exists()
    controllers = v2 / "cgroup.subtree_control"
    require(is_v1 or "cpu" in controllers.read_text().split(), "the cgroup controller for CPUs")
    outer = (v1 if is_v1 else v2) / f"tailsnap-test-{os.getpid()}"
    (outer / "inner").mkdir(parents=True)
    try:
        (outer / ("cpu.cfs_quota_us" if is_v1 else "cpu.max")).write_text("5000")
        yield outer / "inner/cgroup.procs"
    finally:
        (outer / "inner").rmdir()
        outer.rmdir()


def test_throttling_is_told_from_a_busy_cpu():
    with cpu_limit() as procs:
        options = ("--trigger", "handle", "--slower-than", ms(10))
        crowded, limited = run(build("throttled.c"), *options, arguments=[procs]).traces

    def time(trace, reason):
        spans = trace.find("[runnable]")
        return sum(span.duration for span in spans if span.attributes.get(REASON) == reason)

    assert time(crowded, None) > 10 * MS
    assert not time(crowded, "throttled")
    assert time(limited, "throttled") > limited.duration / 2, str(limited)
