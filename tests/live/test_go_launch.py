"""An exec ends the old program's calls, and none of the new one's, however late it is heard of."""

from support.live import run
from support.programs import MS, build


def test_calls_that_begin_at_launch_or_just_after_an_exec_return():
    options = ("--trigger", "main.serve", "--slower-than", "100ms", "--attribute", "id=arg0")
    done = run(build("launch.go"), *options, arguments=["again"])
    lengths = {int(id): int(length) for id, length in done.truths()}
    assert len(lengths) == 8
    outcomes = [(t.attributes["id"], t.attributes["tailsnap.outcome"]) for t in done.traces]
    assert sorted(outcomes) == [*((id, "returned") for id in sorted(lengths)), (99, "exited")]
    for trace in done.traces:
        assert 300 * MS <= trace.duration <= lengths.get(trace.attributes["id"], trace.duration)
