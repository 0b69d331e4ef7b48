import errno
import os
import random
import resource
import subprocess
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.aux_kernel import AUX_HEAD, SKYLAKE, AuxKernel
from tailsnap.agent.capture import pt_recorder
from tailsnap.agent.capture.pt_recorder import PtRecorder
from tailsnap.agent.config.settings import CaptureSettings
from tailsnap.agent.perf import pt_event
from tailsnap.agent.perf._tsc import read_clocks
from tailsnap.agent.perf.event import Attr, Flag

K, M = 1 << 10, 1 << 20
RING = 64 * K
seeded = settings(derandomize=True, deadline=None, max_examples=60)
lengths = st.integers(0, 3 * RING) | st.sampled_from([1, RING - 1, RING, RING + 1, RING - 4096])


def recorder(kernel, **options):
    return PtRecorder(SKYLAKE, CaptureSettings(**options), kernel)


def trace(length, seed=0):
    return random.Random(seed).randbytes(length).replace(b"\0", b"\1")


def contents(recording):
    return [buffer.data for buffer in recording.buffers] if recording else []


@seeded
@given(st.lists(lengths, min_size=1, max_size=5))
def test_every_snapshot_is_the_latest_bytes_in_order_wherever_the_ring_wrapped(writes):
    kernel, written = AuxKernel(), b""
    with recorder(kernel, snapshot_size=RING) as pt:
        pt.add_thread(1, 2)
        for seed, length in enumerate(writes):
            kernel.events[2].write(trace(length, seed))
            written += trace(length, seed)
            assert b"".join(contents(pt.snapshot(1, 2))) == written[-RING:]


@seeded
@given(st.lists(lengths, min_size=1, max_size=8))
def test_full_execution_keeps_everything_and_breaks_where_the_ring_filled(writes):
    kernel, stretches = AuxKernel(), [b""]
    with recorder(kernel, snapshot_size=RING, full_execution=True) as pt:
        pt.add_thread(1, 2)
        for seed, length in enumerate(writes):
            recorded = kernel.events[2].write(trace(length, seed))
            stretches[-1] += trace(length, seed)[:recorded]
            if recorded < length:
                stretches.append(b"")
            pt.drain()
            assert kernel.events[2].enabled
        assert contents(pt.snapshot(1, None)) == [each for each in stretches if each]


def test_a_loss_is_cut_in_place_even_when_read_before_the_head_has_moved():
    kernel = AuxKernel()
    with recorder(kernel, snapshot_size=RING, full_execution=True) as pt:
        pt.add_thread(1, 2)
        event = kernel.events[2]
        recorded = event.write(trace(2 * RING))
        event.control[AUX_HEAD : AUX_HEAD + 8] = bytes(8)
        pt.drain()
        event.write(b"after")
        assert contents(pt.snapshot(1, 2)) == [trace(2 * RING)[:recorded], b"after"]


def test_full_execution_drops_the_oldest_past_its_limit_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(pt_recorder, "MAX_HISTORY", 2500)
    kernel = AuxKernel()
    with recorder(kernel, full_execution=True) as pt:
        pt.add_thread(1, 2)
        for start in range(0, 5000, 1000):
            kernel.events[2].write(trace(5000)[start : start + 1000])
            pt.drain()
        assert contents(pt.snapshot(1, 2)) == [trace(5000)[-2500:]]
    assert "keeping only the latest" in caplog.text


def test_full_execution_keeps_a_thread_that_exited_until_its_process_goes(monkeypatch):
    monkeypatch.setattr(pt_recorder, "LINGER", 0)
    kernel = AuxKernel()
    with recorder(kernel, full_execution=True) as pt:
        pt.add_thread(1, 2)
        kernel.events[2].write(b"early")
        pt.remove_thread(2)
        pt.drain()
        assert (contents(pt.snapshot(1, None)), kernel.events) == ([b"early"], {})
        pt.remove_process(1)
        pt.drain()
        assert pt.snapshot(1, None) is None


def test_all_threads_are_frozen_before_any_resumes():
    kernel, running_at_freeze = AuxKernel(), []
    with recorder(kernel) as pt:
        for tid in (1, 2, 3):
            pt.add_thread(1, tid)
            kernel.events[tid].write(bytes([tid]))
            kernel.events[tid].on_disable = lambda: running_at_freeze.append(
                sum(event.enabled for event in kernel.events.values())
            )
        buffers = pt.snapshot(1, None).buffers
        assert [(b.tid, b.data) for b in buffers] == [(1, b"\1"), (2, b"\2"), (3, b"\3")]
        assert running_at_freeze == [3, 2, 1]
        assert all(event.enabled for event in kernel.events.values())
    assert not kernel.events


def test_a_process_is_covered_in_all_its_threads():
    kernel, done = AuxKernel(), threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    with recorder(kernel) as pt:
        pt.add_process(os.getpid())
        pt.add_process(os.getpid())
        done.set()
        assert {os.getpid(), thread.native_id} <= set(kernel.events)
        assert {len(event.aux) for event in kernel.events.values()} == {4 * M}
        assert not pt.uncovered


def test_a_removed_thread_can_be_read_for_a_moment_and_is_then_freed(monkeypatch):
    kernel, now = AuxKernel(), time.monotonic()
    with recorder(kernel) as pt:
        pt.add_thread(1, 2)
        kernel.events[2].write(b"last words")
        pt.remove_process(1)
        assert contents(pt.snapshot(1, 2)) == [b"last words"]
        assert not kernel.events[2].enabled
        monkeypatch.setattr(time, "monotonic", lambda: now + 600)
        pt.drain()
        assert (kernel.events, pt.ring_bytes) == ({}, 0)


def test_a_thread_that_is_watched_again_after_exec_gets_a_fresh_ring():
    kernel = AuxKernel()
    with recorder(kernel) as pt:
        pt.add_thread(1, 1)
        kernel.events[1].write(b"old program")
        pt.remove_process(1)
        pt.add_thread(1, 1)
        kernel.events[1].write(b"new")
        assert contents(pt.snapshot(1, 1)) == [b"new"]


def test_rings_shrink_so_that_many_threads_share_the_budget(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (10**6, 10**6))
    kernel = AuxKernel()
    with recorder(kernel) as pt:
        for tid in range(1, 151):
            pt.add_thread(1, tid)
            sizes = [len(event.aux) for event in kernel.events.values()]
            assert len(sizes) == tid
            assert pt.ring_bytes == sum(sizes) <= 256 * M
        assert min(sizes) == 1 * M


def test_threads_past_the_limit_are_reported(monkeypatch, caplog):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (18, 18))
    with recorder(AuxKernel()) as pt:
        for tid in range(1, 6):
            pt.add_thread(1, tid)
        assert pt.uncovered == {4, 5}
        assert pt.snapshot(1, 4) is None
    assert caplog.messages == ["only 3 threads get Intel PT; the rest are sampled"]


def test_a_thread_that_another_tracer_holds_is_reported_and_one_that_vanished_is_not(caplog):
    errors = {2: errno.EBUSY, 3: errno.ESRCH}
    with recorder(AuxKernel(lambda tid, size: errors.get(tid))) as pt:
        for tid in (1, 2, 3):
            pt.add_thread(1, tid)
        assert pt.uncovered == {2}
    assert "another tracer" in caplog.text


def test_a_limit_on_locked_memory_gives_a_smaller_ring_and_a_warning(caplog):
    with recorder(AuxKernel(lambda tid, size: size > 512 * K and errno.EPERM)) as pt:
        pt.add_thread(1, 1)
        assert pt.ring_bytes == 512 * K
    assert "CAP_IPC_LOCK" in caplog.text


@pytest.mark.parametrize(("asked", "used"), [(3 * M, 4 * M), (4 * K, 64 * K), (1 << 40, 256 * M)])
def test_an_impossible_snapshot_size_is_adjusted_with_a_warning(asked, used, caplog):
    with recorder(AuxKernel(), snapshot_size=asked) as pt:
        pt.add_thread(1, 1)
        assert pt.ring_bytes == used
    assert "--snapshot-size" in caplog.text


@pytest.mark.parametrize("include_kernel", [False, True])
def test_the_kernel_is_traced_only_when_asked(include_kernel):
    kernel = AuxKernel()
    with recorder(kernel, include_kernel=include_kernel) as pt:
        pt.add_thread(1, 1)
        kernel.events[1].write(b"x")
        assert bool(kernel.events[1].attr.flags & Flag.EXCLUDE_KERNEL) != include_kernel
        assert pt.snapshot(1, 1).kernel == include_kernel


def test_a_recording_converts_an_earlier_tsc_to_the_monotonic_clock():
    kernel = AuxKernel()
    with recorder(kernel) as pt:
        pt.add_thread(1, 1)
        kernel.events[1].write(b"x")
        time.sleep(0.02)
        before, (tsc, _), after = time.monotonic_ns(), read_clocks(), time.monotonic_ns()
        time.sleep(0.02)
        recording = pt.snapshot(1, 1)
    converted = (recording.time_zero + (tsc * recording.time_mult >> recording.time_shift)) % 2**64
    assert before - 2000 <= converted <= after + 2000
    assert recording.time_mult < 2**32
    assert recording.reference > tsc


def test_the_page_offsets_are_those_of_the_kernels_header():
    fields = ("data_head", "data_tail", "aux_head", "aux_tail", "aux_offset")
    checks = [
        f"offsetof(struct perf_event_mmap_page, {name}) == {getattr(pt_event, name.upper())}"
        for name in fields
    ]
    checks.append(f"offsetof(struct perf_event_attr, aux_watermark) == {Attr.aux_watermark.offset}")
    source = "#include <stddef.h>\n#include <linux/perf_event.h>\n"
    source += "".join(f'_Static_assert({check}, "");\n' for check in checks)
    compiler = ["gcc", "-fsyntax-only", "-xc", "-"]
    assert subprocess.run(compiler, input=source, text=True).returncode == 0
