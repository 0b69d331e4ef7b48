"""What timing every request costs a Go server that does nothing else."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from support.live import Attached, started
from support.programs import build

from .rounds import interleave
from .tables import COST, Row, alone, spread

_ROUNDS, _STRETCHES = 4, 5


def _load(address: str, seconds: int = 1) -> tuple[int, float]:
    """The requests that were answered, and how many a second."""
    command = ["wrk", "-t1", "-c16", f"-d{seconds}s", f"http://{address}/"]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    (count,), (rate,) = re.findall(r"(\d+) requests in", report), re.findall(r"s/sec:(.*)", report)
    return int(count), float(rate)


def _round() -> float:
    """Two servers take turns, and one is traced. They are new each round: no two are alike."""
    with ExitStack() as stack:
        servers = [stack.enter_context(started(build("hello.go"))) for _ in range(2)]
        [bare], [traced] = (each.ask() for each in servers)
        tailsnap = stack.enter_context(Attached(servers[1].pid, "--slower-than", "50ms"))
        answered, _ = _load(traced, 2)  # the overhead budget takes a second to act
        loads = {"bare": partial(_load, bare), "traced": partial(_load, traced)}
        results = interleave(loads, _STRETCHES)
        answered += sum(count for count, _ in results["traced"])
        assert tailsnap.metric("calls_total") >= answered
    pairs = zip(results["traced"], results["bare"], strict=True)
    return median(100 * (1 - ours / without) for (_, ours), (_, without) in pairs)


def net_http(_: Path) -> Iterator[Row]:
    lost = [_round() for _ in range(_ROUNDS)]
    yield alone(COST, "Requests a second lost by Go's `net/http`", spread(lost, "%"), "≤ 10%")
