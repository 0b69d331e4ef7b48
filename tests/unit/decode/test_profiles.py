from support.sampled_snapshots import MS, call, decoder_of, sample, ticks, wait
from tailsnap.agent.model.call_events import Frame, TimeKind, WaitDetails
from tailsnap.agent.model.profile import Summary, Times


def test_a_profile_says_in_typed_values_where_the_time_went():
    waits = [wait(2 * MS, 6 * MS, "main handle read", woken=5 * MS, syscall="read", waker="db[3]")]
    decoder = decoder_of(
        call(8 * MS), ticks(0, 2 * MS, "main handle parse"), waits, gaps=((6 * MS, 8 * MS),)
    )
    [profile] = decoder.profiles()
    assert profile.times == Times(on_cpu=2 * MS, blocked=3 * MS, runnable=MS, unknown=2 * MS)
    assert (profile.coverage, profile.callers) == (0.75, [Frame("main")])
    [blocked] = [frame for frame in profile.timeline.frames if frame.kind is TimeKind.BLOCKED]
    assert blocked.wait == WaitDetails(syscall="read", waker="db[3]")


def test_a_summary_takes_a_count_that_was_read_over_the_sum_of_its_samples():
    samples = ticks(0, 2 * MS, "main handle")
    samples += [sample(MS, f"main handle {f}", 50, e) for f in "ab" for e in ("misses", "faults")]
    [profile] = decoder_of(call(2 * MS, counts={"faults": 123}), samples).profiles()
    assert profile.summary() == Summary(1.0, {"misses": 100, "faults": 123})
