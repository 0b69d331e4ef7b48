"""The agent itself: at rest, under pressure, and with many threads and processes."""

import asyncio
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import quantiles
from unittest.mock import patch

from support.live import Attached, scrape, started, total
from support.programs import MS, TAILSNAP
from support.receivers import Receiver, eventually, free_port
from tailsnap.agent.capture.dispatcher import Dispatcher
from tailsnap.agent.config.settings import CaptureSettings, Trigger
from tailsnap.agent.config.trigger_spec import parse_trigger_spec
from tailsnap.agent.session.tracer import Tracer
from tailsnap.exporters.metrics import Metrics
from tailsnap.exporters.outputs import ExportSettings, Outputs

from .peers import cpu_seconds, family, funcslower, pss_megabytes, workload
from .rounds import interleave
from .tables import CATCHING, GROWTH, IDLE, Row, alone, compared, spread

FUNCTIONS = (
    *("leaf", "starts_with_push", "starts_with_sub", "arithmetic", "handle", "timed"),
    *("one_slow_call", "prepare", "main", "frame_dummy"),
)
_IDLE_SECONDS = 10


def idle(directory: Path) -> Iterator[Row]:
    configuration, port = directory / "agent.yaml", free_port()
    with started(workload()) as program, Receiver("http/protobuf") as receiver:
        program.ask()
        match = f"match: {{executable: {workload()}}}, slower_than: 10ms"
        configuration.write_text(
            f"version: 1\nexport: {{otlp_endpoint: '{receiver.url}'}}\n"
            f"metrics: {{address: '127.0.0.1:{port}'}}\ntriggers:\n"
            + "".join(f"- {{name: {name}, function: {name}, {match}}}\n" for name in FUNCTIONS)
        )

        def at_rest(pid: int) -> tuple[float, float]:
            before = sum(map(cpu_seconds, family(pid)))
            time.sleep(_IDLE_SECONDS)
            used = sum(map(cpu_seconds, family(pid))) - before
            return pss_megabytes(pid), 100 * used / _IDLE_SECONDS

        def ours() -> tuple[float, float]:
            command = (TAILSNAP, "agent", "--config", configuration)
            with started(*command, stderr=subprocess.DEVNULL) as agent:
                eventually(lambda: _gauge(port, "trigger_processes") == len(FUNCTIONS))
                rings.append(_gauge(port, "ring_bytes") / 1e6)
                maps.append(_map_megabytes(agent.pid))
                time.sleep(3)  # until the worker that placed the probes has left
                return at_rest(agent.pid)

        def theirs() -> tuple[float, float]:
            with funcslower(directory, program.pid, list(FUNCTIONS)) as pid:
                return pss_megabytes(pid), 0

        rings: list[float] = []
        maps: list[float] = []
        results = interleave({"ours": ours, "theirs": theirs}, 3)
    memory = {name: [megabytes for megabytes, _ in rounds] for name, rounds in results.items()}
    yield compared(IDLE, "Memory (PSS)", memory["ours"], memory["theirs"], " MB", "≤ 0.7")
    yield alone(IDLE, "Kernel memory for rings", f"{rings[0]:.0f} MB")
    yield alone(IDLE, "Kernel memory for BPF maps", f"{maps[0]:.0f} MB")
    totals = [sum(each) for each in zip(memory["ours"], rings, maps, strict=True)]
    yield alone(IDLE, "All three together", spread(totals, " MB"), "≤ 75 MB")
    cpu = spread([percent for _, percent in results["ours"]], "%")
    yield alone(IDLE, "Share of one core", cpu, "≤ 0.5%")


def _gauge(port: int, name: str) -> float:
    try:
        return total(scrape(f"127.0.0.1:{port}"), name)
    except OSError:
        return 0


def _map_megabytes(pid: int) -> float:
    texts = [info.read_text() for info in Path(f"/proc/{pid}/fdinfo").iterdir()]
    return sum(int(t.split("memlock:")[1].split()[0]) for t in texts if "map_type" in t) / 1e6


def freeze(directory: Path) -> Iterator[Row]:
    """From the return probe to the line that stops Intel PT, while decoding never lets up."""
    delays: list[float] = []
    ended = Dispatcher._ended

    def timed(self, ending) -> None:
        delays.append((time.monotonic_ns() - ending.time) / MS)
        ended(self, ending)

    async def trace(program) -> None:
        metrics, export = Metrics(), ExportSettings((directory / "traces.jsonl",))
        with Outputs(export, metrics) as outputs:
            async with Tracer(CaptureSettings(), outputs, metrics) as tracer:
                tracer.define(Trigger("timed", parse_trigger_spec("timed"), slower_than=MS))
                await tracer.watch(program.pid, ["timed"], dict)
                print("timed 0 2000\n" * 2000, file=program.stdin, flush=True)
                while len(delays) < 2000:
                    await asyncio.sleep(0.1)

    def percentiles() -> list[float]:
        delays.clear()
        with started(workload()) as program, patch.object(Dispatcher, "_ended", timed):
            program.ask()
            asyncio.run(trace(program))
        return quantiles(delays, n=100)

    rounds = [percentiles() for _ in range(7)]
    for percent in (50, 99):
        delay = spread([cuts[percent - 1] for cuts in rounds], " ms")
        yield alone(
            CATCHING, f"From a call's end to freezing Intel PT, p{percent}", delay, "under 1 ms"
        )


def many(_: Path) -> Iterator[Row]:
    """Each thread makes one slow call."""

    def cost(processes: int, threads: int) -> tuple[float, float]:
        with ExitStack() as stack:
            programs = [stack.enter_context(started(workload())) for _ in range(processes)]
            pids = [program.pid for program in programs if program.ask()]
            options = ("--trigger", "timed", "--slower-than", "10ms")
            tailsnap = stack.enter_context(Attached(pids, *options))
            for program in programs:
                print(f"threads {threads} 0", file=program.stdin, flush=True)
            tailsnap.written(processes * threads)
            pid = tailsnap.process.pid
            return sum(map(cpu_seconds, family(pid))), pss_megabytes(pid)

    sizes = {"few": (1, 40), "threads": (1, 400), "some": (40, 1), "processes": (400, 1)}
    results = interleave({name: partial(cost, *size) for name, size in sizes.items()}, 3)
    for large, small in (("threads", "few"), ("processes", "some")):
        for index, (what, unit) in enumerate((("CPU", " s"), ("memory", " MB"))):
            more, fewer = ([each[index] for each in results[name]] for name in (large, small))
            yield compared(GROWTH, f"Tracing 400 {large}: {what}", more, fewer, unit, "≤ 10")
