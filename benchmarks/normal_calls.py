"""What the sample of fast calls costs the agent and its decoder."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from support.live import Attached, started

from .peers import cpu_seconds, family, workload
from .rounds import interleave
from .tables import NORMAL, Row, alone, spread

_RATE = 10_000
_BURSTS = 100  # a second
_SECONDS = 8
_OPTIONS = ("--trigger", "timed", "--slower-than", "20ms", "--exit-probe", "sites")


def normal_calls(_: Path) -> Iterator[Row]:
    """Against the same slow calls, one a second, with no fast ones between them."""

    def play(program: subprocess.Popen, rate: int, seconds: int) -> None:
        start = time.monotonic()
        for burst in range(seconds * _BURSTS):
            program.ask(f"fast {rate // _BURSTS} 20" if burst % _BURSTS else "timed 1 25000")
            time.sleep(max(0, start + (burst + 1) / _BURSTS - time.monotonic()))

    with started(workload()) as busy, started(workload()) as quiet:
        busy.ask(), quiet.ask()
        with Attached(busy.pid, *_OPTIONS) as ours, Attached(quiet.pid, *_OPTIONS) as theirs:

            def share(program: subprocess.Popen, tailsnap: Attached, rate: int) -> float:
                pid = tailsnap.process.pid
                before = sum(map(cpu_seconds, family(pid)))
                play(program, rate, _SECONDS)
                return 100 * (sum(map(cpu_seconds, family(pid))) - before) / _SECONDS

            play(quiet, 0, 1)
            play(busy, _RATE, 14)  # past the first samples, which come faster
            variants = {
                "with": lambda: share(busy, ours, _RATE),
                "without": lambda: share(quiet, theirs, 0),
            }
            results = interleave(variants, 2)
    added = [more - less for more, less in zip(results["with"], results["without"], strict=True)]
    yield alone(
        NORMAL, f"Share of one core, at {_RATE:,} calls a second", spread(added, "%"), "≤ 0.5%"
    )
