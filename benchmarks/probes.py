"""What tracing costs the traced program, and what it finds."""

import random
import subprocess
import time
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median

from support.live import Attached, started
from support.programs import MS
from support.receivers import eventually

from .peers import bpftrace_pair, cpu_seconds, empty_probe, workload
from .rounds import interleave
from .tables import CATCHING, COST, STEPS, Row, alone, compared, percent_more, spread

Tracing = Callable[[], AbstractContextManager[object]]


def _tracers(pid: int, *functions: str) -> dict[str, Tracing]:
    options = [word for function in functions for word in ("--trigger", function)]
    tailsnap = partial(Attached, pid, *options, "--slower-than", "10ms", "--exit-probe")
    return {
        "none": nullcontext,
        "bpftrace": partial(bpftrace_pair, pid, *functions),
        "sites": partial(tailsnap, "sites"),
        "overdue": partial(tailsnap, "overdue"),
    }


def _added(costs: list[float], bare: list[float]) -> list[float]:
    return [cost - base for cost, base in zip(costs, bare, strict=True)]


def fast_calls(_: Path) -> Iterator[Row]:
    calls, kinds = 200_000, ("push", "sub")
    with started(workload()) as program:
        program.ask()

        def microseconds(tracing: Tracing) -> list[float]:
            with tracing():
                return [int(program.ask(f"{kind} {calls} 0")[0]) / calls / 1e3 for kind in kinds]

        tracers = _tracers(program.pid, *(f"starts_with_{kind}" for kind in kinds))
        tracers["empty"] = partial(empty_probe, program.pid, "starts_with_push")
        results = interleave({name: partial(microseconds, t) for name, t in tracers.items()}, 5)
    targets = {"overdue": ("≤ 0.45", "≤ 0.65"), "sites": ("≤ 1", "≤ 0.5")}
    for exit_probe in ("overdue", "sites"):
        for index, kind in enumerate(kinds):
            column = {name: [each[index] for each in rounds] for name, rounds in results.items()}
            yield compared(
                COST,
                f"`{exit_probe}`: a fast call that starts with `{kind}`",
                _added(column[exit_probe], column["none"]),
                _added(column["bpftrace"], column["none"]),
                *(" µs", targets[exit_probe][index]),
            )
    bare, empty, pair = (
        [each[0] for each in results[name]] for name in ("none", "empty", "bpftrace")
    )
    measure = "One emulated probe with an empty program"
    yield compared(COST, measure, _added(empty, bare), _added(pair, bare), " µs", "")


def lengths(_: Path) -> Iterator[Row]:
    """Of two functions that do the same, one is seen to end in its caller and one at its `ret`."""
    functions = {"push": "starts_with_push", "ret": "ends_at_ret"}
    with started(workload()) as program:
        program.ask()

        def difference() -> float:
            with _tracers(program.pid, *functions.values())["sites"]() as tailsnap:
                for kind in functions:
                    program.ask(f"{kind} 100000 0")
                tailsnap.until(lambda: tailsnap.metric("call_duration_seconds_count") == 200_000)
                total = partial(tailsnap.metric, "call_duration_seconds_sum")
                moved, original = (total(trigger=name) for name in functions.values())
            return (moved - original) / 100_000 * 1e9

        moves = spread([difference() for _ in range(5)], " ns")
    yield alone(STEPS, "A call's length with a stand-in, less that with `ret`", moves, "under 1 µs")


def both_cores(_: Path) -> Iterator[Row]:
    calls = 300_000
    with started(workload()) as program:
        program.ask()

        def microseconds(tracing: Tracing) -> float:
            with tracing():
                return int(program.ask(f"side-by-side 2 {calls}")[0]) / calls / 1e3

        tracers = _tracers(program.pid, "starts_with_push")
        results = interleave({name: partial(microseconds, t) for name, t in tracers.items()}, 5)
    for exit_probe in ("overdue", "sites"):
        ours, theirs = (_added(results[name], results["none"]) for name in (exit_probe, "bpftrace"))
        measure = f"`{exit_probe}`: the same `push`, on two cores at once"
        yield compared(COST, measure, ours, theirs, " µs", "")


def overdue_recall(_: Path) -> Iterator[Row]:
    """Each call is judged by the program's own clock. Two tracers at once lengthen its calls."""
    threshold, lengths = 5 * MS, random.Random(1).choices(range(1000, 9000), k=600)

    def findings(exit_probe: str) -> tuple[str, int]:
        options = ("--trigger", "timed", "--slower-than", "5ms", "--exit-probe", exit_probe)
        starts, truths = [], []
        with started(workload()) as program:
            program.ask()
            with Attached(program.pid, *options) as tailsnap:
                for number, length in enumerate(lengths):
                    starts.append(time.time_ns() - MS)
                    truths.append(int(program.ask(f"timed {number % 2} {length}")[0]))
                    time.sleep(0.02)
                found = [truths[bisect(starts, trace.start) - 1] for trace in tailsnap.stop()]
        caught, due = (sum(n >= 1.2 * threshold for n in each) for each in (found, truths))
        # The program's clock leaves out the probes, which lie within the call.
        return f"{caught} of {due}", sum(n < 0.98 * threshold for n in found)

    for exit_probe in ("overdue", "sites"):
        caught, mistaken = findings(exit_probe)
        measure = f"`{exit_probe}`: calls of 6 ms or more found, at a 5 ms threshold"
        yield alone(CATCHING, measure, caught, "all")
        yield alone(CATCHING, f"`{exit_probe}`: fast calls reported as slow", str(mistaken), "none")


def redis(directory: Path) -> Iterator[Row]:
    socket, requests = directory / "socket", 600_000
    load = f"redis-benchmark -s {socket} -t get -P 32 -c 8 -n {requests}".split()
    settings = ("--port", 0, "--unixsocket", socket, "--save", "", "--dir", directory)
    with started("redis-server", *settings, stdout=subprocess.DEVNULL) as server:
        eventually(socket.exists)

        def microseconds(tracing: Tracing) -> float:
            with tracing() as tracer:
                pids = [server.pid, *([tracer.process.pid] if tracer else [])]
                before = sum(map(cpu_seconds, pids))
                subprocess.run(load, check=True, capture_output=True)
                return (sum(map(cpu_seconds, pids)) - before) / requests * 1e6

        tracers = _tracers(server.pid, "call")
        results = interleave({name: partial(microseconds, t) for name, t in tracers.items()}, 5)
    for exit_probe, target in (("overdue", "≤ 0.75"), ("sites", "≤ 1")):
        yield compared(
            COST,
            f"`{exit_probe}`: CPU for a pipelined Redis request",
            _added(results[exit_probe], results["none"]),
            _added(results["bpftrace"], results["none"]),
            *(" µs", target),
        )


def slowdown(_: Path) -> Iterator[Row]:
    # The first CPU also runs the timer that looks for sleeping calls, so it is the worse one.
    with started("taskset", "--cpu-list", "0", workload()) as program:
        program.ask()
        steps = 100 * 1_000_000 * MS // int(program.ask("handle 100 1000000")[0])

        def relative(tracing: Tracing) -> float:
            with tracing():
                time.sleep(0.5)
                # The median stretch holds all of the tracer's steady cost, and no host hiccup.
                return median(int(program.ask(f"relative 50 {steps}")[0]) for _ in range(20))

        traced = partial(Attached, program.pid, "--trigger", "handle", "--slower-than", "10ms")
        tracers = {"none": nullcontext, "control": nullcontext, "traced": traced}
        results = interleave({name: partial(relative, t) for name, t in tracers.items()}, 12)
    measure = "Slowdown at 1,000 fast calls a second"
    yield alone(COST, measure, percent_more(results["traced"], results["none"]), "≤ 1%")
    yield alone(COST, "The same with no tracer", percent_more(results["control"], results["none"]))


def samples(_: Path) -> Iterator[Row]:
    with started(workload()) as program:
        program.ask()
        with Attached(program.pid, "--trigger", "timed", "--slower-than", "10ms") as tailsnap:
            for call in range(21):
                program.ask("timed 0 20000")
                traces = tailsnap.traces(call + 1)
    counts = [trace.attributes["tailsnap.samples"] for trace in traces]
    yield alone(CATCHING, "Samples in a 20 ms call, at a 10 ms threshold", spread(counts), "≥ 100")
