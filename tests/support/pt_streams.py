"""Intel PT recordings of real programs, made without the hardware."""

import subprocess
from contextlib import contextmanager
from functools import cache

from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.decode.address_space import AddressSpace
from tailsnap.agent.formats.perf_data.writer import write_perf_data
from tailsnap.agent.model.call_events import FLAG_BITS, LEAVE, RESUMED
from tailsnap.agent.model.snapshot import CallgraphMode, Mode, PtBuffer, Snapshot

from .programs import build
from .pt_encoding import Stream, recording
from .stepping import step_through


@cache
def library():
    return build("pt_library.c", "-shared", "-fPIC", name="libpt.so")


def scenario(name, *flags):
    """What one scenario of tests/targets/pt_scenarios.cc executes."""
    path = library()
    program = build("pt_scenarios.cc", str(path), f"-Wl,-rpath,{path.parent},-z,lazy", *flags)
    return step_through(program, name)


def snapshot_of(execution, buffers, resolution="low", **more):
    """`buffers` are PtBuffers, or bytes by thread."""
    if isinstance(buffers, dict):
        buffers = [PtBuffer(bytes(data), tid) for tid, data in buffers.items()]
    pt = recording(buffers, resolution, **more)
    return Snapshot(Mode.INTEL_PT, CallgraphMode.DWARF, execution.regions, execution.threads, pt=pt)


def write_many_calls(path, calls):
    """Writes a perf.data of at least `calls` calls, and returns how many it holds.

    It repeats the packets of a stretch of a real loop, each time under a later timestamp.
    """
    execution = scenario("loop")
    ((tid, steps),) = execution.steps.items()
    address = next(at for at, name in execution.functions().items() if name == "turn")
    turns = [index for index, step in enumerate(steps) if step.ip == address]
    loop = steps[turns[1] : turns[-1]]  # the first turn binds the library's function
    repeats = -(-calls // sum(step.is_call for step in loop))

    stream = Stream(psb_every=2**30)
    start, header = stream.tsc, len(stream.data)
    body = stream.run(loop).data[header:]
    # An MTC packet holds eight bits of the time, so the same bytes do again that much later.
    cycle = 256 * stream.mtc_period
    length = -(-(stream.tsc - start) // cycle) * cycle
    data = b"".join(Stream(tsc=start + index * length).data + body for index in range(repeats))
    with open(path, "wb") as file:
        write_perf_data(snapshot_of(execution, {tid: data}), file)
    return repeats * sum(step.is_call for step in loop)


@contextmanager
def spaces_of(snapshot):
    with LocalFiles() as files:
        yield lambda pid: AddressSpace([r for r in snapshot.regions if r.pid == pid], files)


def perf_script(snapshot, path, *options):
    with path.open("wb") as file:
        write_perf_data(snapshot, file)
    command = ["perf", "script", "-i", path, "--ns", *options]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def entries(calls):
    """(time, stack of names, whether it is a new call) for each entering event."""
    stack = []
    for time, code in zip(calls.events[::2], calls.events[1::2], strict=True):
        if code == LEAVE:
            stack.pop()
        else:
            stack.append(calls.frames[code >> FLAG_BITS].name)
            yield time, tuple(stack), not code & RESUMED
    assert not stack


def outline(calls):
    """The events as nested text, such as `a(b c) ~d`. A tilde marks a resumed frame."""
    text = ""
    for code in calls.events[1::2]:
        name = "" if code == LEAVE else calls.frames[code >> FLAG_BITS].name
        text += ")" if code == LEAVE else f" {'~' * bool(code & RESUMED)}{name}("
    return text.replace("( ", "(").replace("()", "").strip()
