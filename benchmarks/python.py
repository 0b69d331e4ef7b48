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
from .tables import PYTHON, Row, spread

# Thirty frames deep, as a view is under a web framework. Each line asks for a mean request time.
_PROGRAM = """
import ctypes, sys, time
def work(depth=30):
    return work(depth - 1) if depth else sum(n % 7 for n in range(50_000))
handle, request = ctypes.CDLL(sys.argv[1]).handle, ctypes.CFUNCTYPE(None)(work)
for line in sys.stdin:
    start = time.perf_counter()
    for _ in range(int(line)):
        handle(request)
    print((time.perf_counter() - start) / int(line), flush=True)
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

        def seconds(tracing: Callable[[], AbstractContextManager[object]]) -> float:
            with tracing():
                time.sleep(0.2)
                return median(float(program.ask("10")[0]) for _ in range(25))

        trigger = "--trigger", f"{bridge()}:handle", "--slower-than", "1s"
        variants = {
            "none": partial(seconds, nullcontext),
            "ours": partial(seconds, partial(Attached, program.pid, *trigger)),
            "theirs": partial(seconds, partial(_py_spy, program.pid, directory)),
        }
        results = interleave(variants, 6)
    ours, theirs = (
        spread(
            [100 * (a / b - 1) for a, b in zip(results[name], results["none"], strict=True)], "%"
        )
        for name in ("ours", "theirs")
    )
    yield Row(PYTHON, ("Slowdown of a CPU-bound request", ours, theirs, "≤ 2%, and ≤ py-spy"))
