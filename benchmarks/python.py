"""What Python's frames cost a CPU-bound request, beside py-spy at the same rate."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median

from support.live import Attached, started
from support.pythons import SYSTEM_PYTHON, bridge

from .rounds import interleave
from .tables import PYTHON, Row, percent_more

# Thirty frames deep, as a view is under a web framework. Each line asks for the requests' time,
# over that of pieces of the same work between them, most of which no tick interrupts.
_PROGRAM = """
import ctypes, statistics, sys
from time import perf_counter as now
def add(count):
    return sum(n % 7 for n in range(count))
def work(depth=30):
    return work(depth - 1) if depth else sum(add(2000) for _ in range(25))
def piece():
    start = now()
    add(2000)
    return now() - start
handle, request = ctypes.CDLL(sys.argv[1]).handle, ctypes.CFUNCTYPE(None)(work)
for line in sys.stdin:
    total, pieces = 0, []
    for _ in range(int(line)):
        start = now()
        handle(request)
        total += now() - start
        pieces += piece(), piece(), piece()
    print(total / int(line) / statistics.median(pieces), flush=True)
"""


@contextmanager
def _py_spy(pid: int, directory: Path) -> Iterator[None]:
    command = Path(sys.executable).with_name("py-spy"), "record", "--rate", 1000, "--pid", pid
    output = "--format", "raw", "--output", directory / "py-spy.txt"
    with started(*command, *output, stderr=subprocess.DEVNULL) as peer:
        assert "Sampling" in peer.ask()
        yield
        peer.send_signal(signal.SIGINT)
        peer.communicate()


def slowdown(directory: Path) -> Iterator[Row]:
    with started(SYSTEM_PYTHON, "-c", _PROGRAM, bridge()) as program:
        program.ask("20")

        def relative(tracing: Callable[[], AbstractContextManager[object]]) -> float:
            with tracing():
                time.sleep(0.2)
                return median(float(program.ask("10")[0]) for _ in range(25))

        trigger = "--trigger", f"{bridge()}:handle", "--slower-than", "1s"
        variants = {
            "none": partial(relative, nullcontext),
            "control": partial(relative, nullcontext),
            "ours": partial(relative, partial(Attached, program.pid, *trigger)),
            "theirs": partial(relative, partial(_py_spy, program.pid, directory)),
        }
        results = interleave(variants, 12)
    control, ours, theirs = (
        percent_more(results[name], results["none"]) for name in ("control", "ours", "theirs")
    )
    yield Row(PYTHON, ("Slowdown of a CPU-bound request", ours, theirs, "≤ 2%, and ≤ py-spy"))
    yield Row(PYTHON, ("The same with no tracer", control, "", ""))
