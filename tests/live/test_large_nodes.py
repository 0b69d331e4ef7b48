"""With the rings of a node that has 256 CPUs, a slow call loses no record."""

from pytest import approx

from support.live import Attached, started
from support.programs import MS, build
from tailsnap.agent.perf.event import online_cpus

KB = 1 << 10


def test_a_busy_call_with_wide_stacks_is_covered_with_the_rings_of_256_cpus(tmp_path):
    (present := tmp_path / "present").write_text("0-255\n")
    mount = f'mount --bind {present} /sys/devices/system/cpu/present && exec "$@"'
    prefix = ("unshare", "--mount", "sh", "-c", mount, "sh")
    # The first is followed from 190 ms on, so it needs all that the recent ring can hold.
    options = ("--trigger", "handle", "--slower-than", "250ms", "--exit-probe", "sites")
    with (
        started(build("wide_frames.c")) as program,
        Attached(program.ask()[0], *options, prefix=prefix) as tailsnap,
    ):
        at_rest = tailsnap.until(lambda: tailsnap.metric("ring_bytes"))
        lengths = [int(program.ask(call)[0]) for call in ("300 0 0", "0 900 300", "300 0 0")]
        traces = tailsnap.traces(3)
        assert tailsnap.metric("lost_records_total") == 0
        tailsnap.until(lambda: tailsnap.metric("ring_bytes") > at_rest)
    assert at_rest == len(online_cpus()) * 1536 * KB
    for trace, length in zip(traces, lengths, strict=True):
        assert trace.duration == approx(length, abs=20 * MS)
        assert trace.attributes["tailsnap.coverage"] >= 0.99, str(trace)
        assert trace.time_in("compute") >= 290 * MS, str(trace)
