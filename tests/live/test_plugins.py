"""No probe outlives the code that it was planned for."""

import os
import shutil
from pathlib import Path

import pytest

from support.live import Attached, patched_bytes, started
from support.programs import build

SLOW = ("--slower-than", "10ms", "--traces-per-minute", "10000")


@pytest.fixture(scope="module")
def versions():
    return {n: build("versions_x86_64.S", "-shared", f"-DVERSION={n}") for n in (1, 2)}


@pytest.fixture
def library(versions, tmp_path):
    return shutil.copy(versions[1], tmp_path / "libwork.so")


@pytest.fixture
def host(library):
    with started(build("plugin_host.c")) as host:
        host.ask(f"load {library}")
        yield host


def traced_again(tailsnap, host, answer):
    """Calls until a call is counted. Every answer must be right."""
    before = tailsnap.metric("calls_total")

    def counted():
        assert host.ask("call") == [str(answer)], tailsnap.log()
        return tailsnap.metric("calls_total") > before

    tailsnap.until(counted)


def entry_is_probed(host, library):
    lines = Path(f"/proc/{host.pid}/maps").read_text().splitlines()
    [line] = [each for each in lines if each.endswith(str(library)) and " r-xp " in each]
    start, end = (int(part, 16) for part in line.split()[0].split("-"))
    with open(f"/proc/{host.pid}/mem", "rb", 0) as memory:
        return b"\xcc\x48\x89\xfb" in os.pread(memory.fileno(), end - start, start)


@pytest.mark.parametrize("by_path", [False, True])
def test_a_plugin_overwritten_in_place_is_probed_anew(host, library, versions, by_path):
    assert versions[1].stat().st_size == versions[2].stat().st_size
    trigger = f"{library if by_path else 'libwork'}:work"
    with Attached(host.pid, "--trigger", trigger, *SLOW) as tailsnap:
        for version in (2, 1, 2):
            assert host.ask(f"swap {versions[version]} {library}") == [str(7 + version)]
            traced_again(tailsnap, host, 7 + version)
            latest = tailsnap.traces(tailsnap.metric("slow_calls_total"))[-1]
            assert latest.find("[blocked]")
            assert not latest.find("[decode error]", "[blocked]"), str(latest)
        for version in (1, 2) * 20:  # faster than probes can be placed
            assert host.ask(f"swap {versions[version]} {library}") == [str(7 + version)]
        traced_again(tailsnap, host, 9)

        # Nothing is probed while a writer has the file open.
        with open(library, "r+b"):
            assert not entry_is_probed(host, library)
            tailsnap.until(lambda: "open for writing" in tailsnap.log())
            tailsnap.until(lambda: tailsnap.metric("trigger_processes") == 0)
        traced_again(tailsnap, host, 9)

        host.ask("unload")
        shutil.copy(versions[1], library)
        host.ask(f"load {library}")
        traced_again(tailsnap, host, 8)
        traces = tailsnap.stop()
    assert {trace.attributes["tailsnap.outcome"] for trace in traces} == {"returned"}
    assert patched_bytes(host.pid) == 0


def test_a_plugin_can_be_reloaded_for_ever(host, library, versions):
    with Attached(host.pid, "--trigger", "libwork:work", *SLOW) as tailsnap:
        for _ in range(140):
            host.ask(f"replace {versions[1]} {library}")
            tailsnap.until(lambda: entry_is_probed(host, library))
            assert host.ask("call") == ["8"]
        tailsnap.until(lambda: tailsnap.metric("calls_total") == 140)
        for _ in range(1500):  # more than a process may have files
            host.ask(f"replace {versions[2]} {library}")
        traced_again(tailsnap, host, 9)
        descriptors = f"/proc/{tailsnap.process.pid}/fd"
        tailsnap.until(lambda: len(os.listdir(descriptors)) < 400)


def test_code_that_was_patched_in_memory_is_refused(host):
    host.ask("patch")
    tailsnap = Attached(host.pid, "--trigger", "libwork:work", *SLOW)
    try:
        assert tailsnap.process.wait(90) == 1
        assert "has other code than" in tailsnap.log()
    finally:
        tailsnap.__exit__()
    assert host.ask("call") == ["0"]
