"""The interpreters under test, and a check of sampled stacks against their own record."""

import json
import os
import re
import subprocess
from bisect import bisect_right
from contextlib import contextmanager
from pathlib import Path

from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.decode.decoder import Decoder
from tailsnap.agent.formats.perf_data.reader import read_perf_data
from tailsnap.agent.runtimes import registry
from tailsnap.agent.runtimes.cpython.offsets import Offsets

from .live import Attached, started
from .programs import ROOT, TARGETS, build, require

SYSTEM_PYTHON = Path("/usr/bin/python3")
INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tailsnap/pythons")


def python(version):
    """The system's, or one that scripts/install-pythons knows."""
    path = SYSTEM_PYTHON if version == "system" else INSTALLED / version / "bin/python"
    require(path.exists(), f"Python {version}; run scripts/install-pythons {version}")
    return path


def bridge():
    return build("python_bridge.c", "-shared", "-fPIC", name="bridge.so")


@contextmanager
def traced_workload(interpreter, directory, *options, first=(), prefix=(), env=None):
    """python_stacks.py, attached to after the scenarios in `first`."""
    command = *prefix, interpreter, TARGETS / "python_stacks.py", bridge(), directory / "log"
    with started(*command, env=env) as process:
        [pid] = process.ask()
        for scenario in first:
            [pid] = process.ask(scenario)
        if prefix:  # the process is a wrapper's child, perhaps in a PID namespace
            pid = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
        trigger = "--trigger", f"{bridge()}:handle", "--slower-than", "1ms", "--max-spans", "0"
        try:
            with Attached(int(pid), *trigger, *options) as tailsnap:
                yield process, tailsnap
        finally:
            process.stdin.close()
            process.wait(60)


def own_record(directory):
    """Of (thread, start, end, stack), outermost frame first."""
    lines = map(json.loads, (directory / "log").read_text().splitlines())
    return [(tid, start, end, [*map(tuple, stack)]) for tid, start, end, stack in lines]


def kept_stacks(directory):
    """The time and frames of each tick and wait that --debug-perf kept, outermost frame first."""
    for path in sorted(directory.glob("snapshot-*/perf.data")):
        with read_perf_data(path) as recording, LocalFiles(Path("/")) as files:
            snapshot = recording.snapshot
            decoder = Decoder.of_files(snapshot, files, snapshot.samples, False)
            frames = decoder._stacks.index.frames
            for thread in decoder._samples.values():
                ticks = [(tick.time, tick.path) for tick in thread.ticks]
                for time, stack in ticks + [(wait.start, stack) for wait, stack in thread.waits]:
                    yield time, [frames[number] for number in stack or ()]


def compared(directory):
    """For each stack taken while the program knew its own: (Tailsnap's Python frames, its own).

    The first lacks the frames outside the call, which a trace lists as its callers.
    """
    record = sorted((start, end, stack) for _, start, end, stack in own_record(directory) if stack)
    for time, frames in kept_stacks(directory):
        start, end, stack = record[max(bisect_right(record, (time,)) - 1, 0)]
        if start < time < end:
            within = stack[[name for name, _, _ in stack].index("call") + 1 :]
            python_frames = [f for f in frames if f.file.endswith(".py") or f.name[0] == "["]
            yield [(f.name, f.file, f.line) for f in python_frames if f.name != "[vdso]"], within


def recognised(interpreter):
    with LocalFiles(Path("/")) as files, open(interpreter, "rb") as file:
        return registry.interpreter(registry.open_binary(file.fileno(), str(interpreter), files))


def check_offsets(interpreter):
    """The agent's offsets, and the BPF program's constants, against the interpreter's headers."""
    ask = "import sysconfig; print(sysconfig.get_path('include'))"
    include = subprocess.check_output([interpreter, "-c", ask], text=True).strip()
    printed = subprocess.check_output([build("python_offsets.c", "-w", f"-I{include}")], text=True)
    theirs = {name: int(value) for name, value in map(str.split, printed.splitlines())}
    symbols = subprocess.check_output(["nm", "-D", interpreter], text=True)
    runtime = int(re.search(r"(\w+) \w _PyRuntime$", symbols, re.MULTILINE)[1], 16)
    expected = Offsets(*(theirs.pop(name, 0) for name in Offsets._fields)).at(runtime)
    assert Offsets(*recognised(interpreter).words) == expected
    source = (ROOT / "bpf/src/runtimes/cpython.c").read_text()
    assert {name: int(re.search(rf"#define {name} (\d+)", source)[1]) for name in theirs} == theirs
