"""Interleaving. The machine drifts, so only neighbouring runs are compared."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


def interleave(variants: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Each round runs every variant, and starts with a different one."""
    names = list(variants)
    results: dict[str, list[T]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(variants[name]())
    return results


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost_of(*command: object) -> Cost:
    """Wall time and peak resident memory. A small launcher keeps our own out of the peak."""
    reading, writing = os.pipe()
    timed = ["/usr/bin/time", "--format=%M", f"--output=/dev/fd/{writing}", *map(str, command)]
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(timed, check=True, pass_fds=[writing], **quiet)
    seconds = time.perf_counter() - start
    os.close(writing)
    with open(reading) as report:
        return Cost(seconds, int(report.read()) * 1024 / 1e6)
