"""From a recording to a tree, beside perf printing the same recording."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from support.live import started
from support.programs import ROOT, TAILSNAP, build
from support.pt_streams import write_many_calls
from support.receivers import eventually

from .rounds import Cost, cost_of, interleave
from .tables import DECODE_MEMORY, DECODE_TIME, GROWTH, Row, compared, spread

_RECORD = ("perf", "record", "--quiet", "--no-buildid-cache", "--call-graph", "dwarf")


def _decode(recording: Path) -> Cost:
    output = recording.with_suffix(".jsonl")
    return cost_of(TAILSNAP, "decode", recording, "--quiet", "-o", output)


def _beside_perf(
    measure: str, recording: Path, tenth: Path | None, options: list[str], targets: tuple[str, str]
) -> Iterator[Row]:
    variants = {
        "ours": partial(_decode, recording),
        "perf": partial(cost_of, "perf", "script", "-i", recording, *options),
    }
    if tenth:
        variants["tenth"] = partial(_decode, tenth)
    results = interleave(variants, 5)
    for table, field, what, unit, target in (
        (DECODE_TIME, "seconds", "time", " s", targets[0]),
        (DECODE_MEMORY, "megabytes", "memory", " MB", targets[1]),
    ):
        figures = {name: [getattr(c, field) for c in costs] for name, costs in results.items()}
        yield compared(table, measure, figures["ours"], figures["perf"], unit, target)
        if tenth:
            load = f"Decoding {measure}: {what}"
            yield compared(GROWTH, load, figures["ours"], figures["tenth"], unit, "≤ 10")


def _count_samples(recording: Path) -> int:
    command = ["perf", "script", "-i", recording, "--fields", "tid", "--hide-call-graph"]
    return subprocess.run(command, check=True, capture_output=True).stdout.count(b"\n")


def dwarf(directory: Path) -> Iterator[Row]:
    socket = directory / "socket"
    settings = ("--port", 0, "--unixsocket", socket, "--save", "", "--dir", directory)
    load = ("redis-benchmark", "-s", socket, "-t", "set,get,lpush,sadd", "-P", 8, "-r", 9999, "-l")
    with started("redis-server", *settings, stdout=subprocess.DEVNULL) as server:
        eventually(socket.exists)
        with started(*load, stdout=subprocess.DEVNULL):
            for name, seconds in (("whole", 10), ("half", 5), ("tenth", 1)):
                options = ("-e", "cpu-clock", "-F", "5000", "-m", "64M", "-p", str(server.pid))
                command = [*_RECORD, *options, "-o", directory / name, "sleep", str(seconds)]
                subprocess.run(command, check=True)
    for name, tenth in (("half", None), ("whole", directory / "tenth")):
        measure = f"{_count_samples(directory / name):,} DWARF samples of Redis"
        yield from _beside_perf(measure, directory / name, tenth, [], ("≤ 0.25", "under 1"))


def deep_stacks(directory: Path) -> Iterator[Row]:
    program, options = build("deep_tree.c"), ("-e", "cpu-clock", "-F", "10000", "-m", "64M")
    for name, seconds in (("whole", 10), ("tenth", 1)):
        command = [*_RECORD, "--call-graph", "dwarf,2048", *options, "-o", directory / name]
        subprocess.run([*command, program, str(seconds)], check=True)
    results = interleave(
        {each: partial(_decode, directory / each) for each in ("whole", "tenth")}, 3
    )
    whole, tenth = ([cost.megabytes for cost in results[each]] for each in ("whole", "tenth"))
    measure = f"{_count_samples(directory / 'whole'):,} varied stacks, 60 deep"
    yield Row(DECODE_MEMORY, (measure, spread(whole, " MB"), "", "", "≤ 200 MB"))
    yield compared(GROWTH, f"Decoding {measure}: memory", whole, tenth, " MB", "under 2")


def intel_pt(directory: Path) -> Iterator[Row]:
    calls = write_many_calls(directory / "whole", 2_000_000)
    write_many_calls(directory / "tenth", 200_000)
    measure = f"{calls:,} calls in Intel PT"
    yield from _beside_perf(
        measure, directory / "whole", directory / "tenth", ["--itrace=cr"], ("≤ 0.33", "≤ 100 MB")
    )


def large_binary(directory: Path) -> Iterator[Row]:
    """Clang does its work in libLLVM, which is over 100 MB."""
    compile_ = ("clang++", "-O2", "-w", "-c", ROOT / "tests/targets/ways_out.cc", "-o", "/dev/null")
    options = ("-e", "cpu-clock", "-F", "200", "-o", directory / "clang")
    subprocess.run([*_RECORD, *options, *compile_], check=True)
    measure = "A short run of Clang, with its libLLVM"
    yield from _beside_perf(measure, directory / "clang", None, [], ("≤ 1", ""))
