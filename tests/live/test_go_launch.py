"""An exec ends the old program's calls, and none of the new one's, however late it is heard of."""

import subprocess

from support.live import PATIENCE, patched_bytes, run, started
from support.programs import MS, TAILSNAP, build
from support.receivers import eventually


def test_calls_that_begin_at_launch_or_just_after_an_exec_return():
    options = ("--trigger", "main.serve", "--slower-than", "100ms", "--attribute", "id=arg0")
    done = run(build("launch.go"), *options, arguments=["again"])
    lengths = {int(id): int(length) for id, length in done.truths()}
    assert len(lengths) == 8
    outcomes = [(t.attributes["id"], t.attributes["tailsnap.outcome"]) for t in done.traces]
    assert sorted(outcomes) == [*((id, "returned") for id in sorted(lengths)), (99, "exited")]
    for trace in done.traces:
        assert 300 * MS <= trace.duration <= lengths.get(trace.attributes["id"], trace.duration)


def test_probes_come_back_after_another_thread_than_the_main_one_execs():
    command = (TAILSNAP, "run", "--sampling", "--trigger", "main.serve", "--slower-than", "100ms")
    with started(*command, "--", build("launch.go"), "thread", stderr=subprocess.PIPE) as tailsnap:
        pid = next(words[1] for words in iter(tailsnap.ask, []) if words[0] == "waiting")
        # The entry, the return, and the two probes in the runtime.
        eventually(lambda: patched_bytes(pid) >= 4, PATIENCE)
        _, log = tailsnap.communicate("\n", PATIENCE)
    assert "9 calls, 9 slow" in log
