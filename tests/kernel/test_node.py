"""One agent, under the chart's memory limit, on a node whose CPUs and limits change beneath it.

The guest has four CPUs, of which the last is `nohz_full`. Starting the agent takes minutes there,
so all tests share it, and each puts back what it changed.
"""

import os
import re
import shutil
import subprocess
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from pytest import approx

from support import guest
from support.daemon import Agent, until
from support.live import SLOWDOWN, ms, started
from support.programs import MS, ROOT, build
from tailsnap.agent.perf.event import Attr, EventType, Flag, PerfEvent, Software

HOUSEKEEPING, SPARE, ISOLATED = {0, 1, 2}, 2, 3
MB = 1 << 20
CALL_MS = 200


def chart_memory_limit():
    values = yaml.safe_load((ROOT / "helm/tailsnap/values.yaml").read_text())
    return int(values["resources"]["limits"]["memory"].removesuffix("Gi")) << 30


@pytest.fixture(scope="module")
def cgroup():
    return guest.container_cgroup("tailsnap", chart_memory_limit())


@pytest.fixture(scope="module")
def agent(cgroup, tmp_path_factory):
    assert Path("/sys/devices/system/cpu/nohz_full").read_text() == f"{ISOLATED}\n"
    os.sched_setaffinity(0, HOUSEKEEPING)
    with Agent(tmp_path_factory.mktemp("agent")) as agent:
        shutil.copy(build("wide_frames.c"), agent.program)
        trigger = agent.trigger(slower_than=ms(100), exit_probe="sites")
        agent.configure([trigger], limits={"overhead": "unlimited"})
        agent.start("sh", "-c", f'echo $$ >{cgroup}/cgroup.procs && exec "$@"', "sh")
        yield agent
        assert agent.process.poll() is None
        assert not agent.logged("will be tried again")


@contextmanager
def watched(agent, path):
    with started(path) as program:
        program.ask()
        before = agent.metric("calls_total") or 0
        until(lambda: program.ask("0 0 0") and (agent.metric("calls_total") or 0) > before)
        yield program


@pytest.fixture(scope="module")
def program(agent):
    with watched(agent, agent.program) as program:
        yield program


def trace_of(agent, program, call):
    """With None, of the call that is under way."""
    before, length = time.time_ns(), int(program.ask(call)[0])

    def its_own():  # on an emulator, an earlier call that was meant to be fast may have one too
        return [each for each in agent.traces(1) if each.end > before]

    [trace] = until(its_own)
    assert trace.duration == approx(length, abs=20 * MS * SLOWDOWN), str(trace)
    return trace


def assert_is_traced_on(cpus, agent, program):
    os.sched_setaffinity(program.pid, cpus)
    try:
        until(lambda: cpus <= sampling_timers().keys())
        trace = trace_of(agent, program, f"{CALL_MS} 0 0")
    finally:
        os.sched_setaffinity(program.pid, HOUSEKEEPING)
    print(f"on {cpus}: coverage {trace.attributes['tailsnap.coverage']}")
    assert trace.attributes["tailsnap.coverage"] >= 0.9, str(trace)
    assert trace.time_in("compute") >= 0.8 * trace.duration, str(trace)


def sampling_timers():
    """By CPU, how many of perf's timers the kernel lists."""
    parts = re.split(r"(?m)^cpu: (\d+)$", Path("/proc/timer_list").read_text())
    counts = zip(parts[1::2], parts[2::2], strict=True)
    name = "perf_swevent_hrtimer"
    return {int(cpu): text.count(name) for cpu, text in counts if name in text}


def timer_interrupts(cpu):
    names, *rows = map(str.split, Path("/proc/interrupts").read_text().splitlines())
    return next(int(row[1 + names.index(f"CPU{cpu}")]) for row in rows if row[0] == "LOC:")


def interrupts_of_a_busy_loop(cpu, seconds=4):
    """A second. The loop is not watched, and is alone there, so the scheduler needs no tick."""
    loop = ("taskset", "-c", cpu, "sh", "-c", "echo; while :; do :; done")
    with started(*loop) as process:
        process.ask()
        time.sleep(1)
        before, start = timer_interrupts(cpu), time.monotonic()
        time.sleep(seconds)
        return (timer_interrupts(cpu) - before) / (time.monotonic() - start)


def test_an_isolated_cpu_gets_ticks_only_while_a_watched_thread_may_run_there(agent, program):
    until(lambda: sampling_timers().keys() == HOUSEKEEPING)
    undisturbed = interrupts_of_a_busy_loop(ISOLATED)
    # One event with a frequency, on any CPU, is enough to bring the scheduler's tick back.
    attr = Attr(type=EventType.SOFTWARE, config=Software.CONTEXT_SWITCHES, flags=Flag.FREQ)
    attr.sample_period = 1
    with PerfEvent(attr, cpu=0):
        disturbed = interrupts_of_a_busy_loop(ISOLATED)
    assert_is_traced_on({ISOLATED}, agent, program)
    until(lambda: sampling_timers().keys() == HOUSEKEEPING)
    afterwards = interrupts_of_a_busy_loop(ISOLATED)
    print(f"interrupts a second: {undisturbed=:.1f} {disturbed=:.1f} {afterwards=:.1f}")
    assert max(undisturbed, afterwards) < 5
    assert disturbed > 20


def test_calls_are_traced_while_a_cpu_is_offline_and_on_it_when_it_is_back(agent, program):
    guest.set_online(SPARE, False)
    try:
        until(lambda: agent.logged(f"CPU {SPARE} went offline"))
        assert_is_traced_on({1}, agent, program)
    finally:
        guest.set_online(SPARE, True)
    until(lambda: agent.logged(f"CPU {SPARE} came online"))
    assert_is_traced_on({SPARE}, agent, program)


def test_a_cpu_that_is_back_before_the_agent_looks_is_followed_too(agent, program):
    before = len(agent.logged(f"CPU {SPARE} came online"))
    with agent.stopped():
        guest.set_online(SPARE, False)
        guest.set_online(SPARE, True)
        assert SPARE not in sampling_timers()
    until(lambda: len(agent.logged(f"CPU {SPARE} came online")) > before)
    assert_is_traced_on({SPARE}, agent, program)


def test_a_call_keeps_its_records_from_a_cpu_that_goes_offline_under_it(agent, program):
    os.sched_setaffinity(program.pid, {SPARE})
    print(f"{CALL_MS // 4} {CALL_MS * 4} {CALL_MS // 4}", file=program.stdin, flush=True)
    until(lambda: Path(f"/proc/{program.pid}/syscall").read_text().startswith("230 "))
    os.sched_setaffinity(program.pid, {1, SPARE})
    before = len(agent.logged(f"CPU {SPARE} came online"))
    guest.set_online(SPARE, False)
    try:
        trace = trace_of(agent, program, None)
    finally:
        guest.set_online(SPARE, True)
        os.sched_setaffinity(program.pid, HOUSEKEEPING)
    until(lambda: len(agent.logged(f"CPU {SPARE} came online")) > before)
    assert trace.attributes["tailsnap.coverage"] >= 0.95, str(trace)
    assert trace.time_in("compute") >= 0.4 * CALL_MS * MS * SLOWDOWN, str(trace)


def test_sampling_follows_a_lowered_limit_even_where_it_must_be_reopened(agent, program):
    guest.set_max_sample_rate(750)
    try:
        until(lambda: agent.logged("max_sample_rate has become 750: sampling at up to 625 Hz"))
        before = len(agent.logged(f"CPU {SPARE} came online"))
        guest.set_online(SPARE, False)
        guest.set_online(SPARE, True)
        until(lambda: len(agent.logged(f"CPU {SPARE} came online")) > before)
        assert_is_traced_on({SPARE}, agent, program)
    finally:
        guest.set_max_sample_rate(100_000)
    until(lambda: agent.logged("max_sample_rate has become 100000: sampling at up to 10000 Hz"))


def with_huge_debug_info(program, path):
    """Inflating it takes twice its 500 MB, which would exhaust the whole group's memory."""
    packer = zlib.compressobj()
    first, later = (packer.compress(bytes(MB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    section = path.with_name("section")
    section.write_bytes(b"ZLIB" + (500 * MB).to_bytes(8) + first + later * 499)
    subprocess.run(["objcopy", "--strip-debug", program, path], check=True)
    subprocess.run(["objcopy", f"--add-section=.zdebug_info={section}", path], check=True)
    return path


def test_a_worker_that_runs_out_of_memory_is_replaced_and_the_agent_lives(agent, cgroup, tmp_path):
    with started(with_huge_debug_info(agent.program, tmp_path / agent.name)) as huge:
        huge.ask()
        until(lambda: agent.process.poll() is not None or agent.metric("attach_errors_total"))
        assert agent.metric("attach_errors_total", reason="worker_out_of_memory") == 1
        assert agent.logged("ran out of its 341 MB")
        assert huge.ask("0 0 0")
    # A file that has not been seen needs a worker.
    (tmp_path / "new").mkdir()
    with watched(agent, shutil.copy(agent.program, tmp_path / "new")) as program:
        assert_is_traced_on({1}, agent, program)
    events = dict(map(str.split, (cgroup / "memory.events").read_text().splitlines()))
    print(f"peak {int((cgroup / 'memory.peak').read_text()) // MB} MB, {events}")
    assert (events["oom"], events["oom_kill"]) == ("0", "0")
