"""Runs the `tailsnap` command on a machine made to seem to have Intel PT.

Usage: python -m support.pt_stand_in PROGRAM NOTES whole|tail ARGUMENTS...

Only the kernel's side of the PT event is replaced. When it is frozen, its ring is filled with the
packets of tests/targets/pt_request.c as single-stepped, at the times that the traced run noted and
with a gap for each uprobe that is really in place.
"""

import os
import struct
import sys
import time
from bisect import bisect_left
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from iced_x86 import Mnemonic

from tailsnap.agent.capture import pt_recorder
from tailsnap.agent.cli.main import main
from tailsnap.agent.hardware.intel_pt import PtSetup
from tailsnap.agent.model.snapshot import Mode
from tailsnap.agent.perf.pt_clock import TscClock
from tailsnap.agent.session import tracer

from .aux_kernel import AuxKernel
from .pt_encoding import PSB, TSC_PER_STEP, Stream, recording
from .stepping import step_through

_TAKEN_BRANCHES = b"\xfe"  # a packet of six


class StandIn:
    def __init__(self, program, notes, whole):
        self._notes, self._whole = notes, whole
        execution = step_through(program, "step", f"{notes}.stepped", "1")
        (self._steps,) = execution.steps.values()
        note_time = next(at for at, name in execution.functions().items() if name == "note_time")
        self._system_calls = [
            index
            for index, step in enumerate(self._steps)
            if step.instruction.mnemonic == Mnemonic.SYSCALL
        ]
        self._noting = [
            self._system_calls[bisect_left(self._system_calls, index)]
            for index, step in enumerate(self._steps)
            if step.ip == note_time
        ]
        self._clock = TscClock(whole_run=True)

    def on_open(self, event):
        event.on_disable = partial(self._fill, event)

    def _fill(self, event):
        event.on_disable = lambda: None
        trace = self._encode(self._probes(event.tid))
        if not self._whole:
            trace = trace[trace.index(PSB, len(trace) // 2) - 3 :]
        # Enough has gone before that the trace runs over the ring's end.
        event.write(_TAKEN_BRANCHES * (2 * len(event.aux) - 100) + trace)
        with self._notes.open("r+b") as file:
            file.write(b"\1")

    def _probes(self, pid):
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            addresses = {step.ip for step in self._steps}
            return {at for at in addresses if os.pread(memory.fileno(), 1, at) == b"\xcc"}

    def _encode(self, probes):
        assert probes
        noted = struct.iter_unpack("2q", self._notes.read_bytes()[16 : 16 + 16 * len(self._noting)])
        times = [*(seconds * 10**9 + rest for seconds, rest in noted), time.monotonic_ns()]
        clock = self._clock.conversion()
        ticks = [((each - clock.zero) % 2**64 << clock.shift) // clock.mult for each in times]
        # Each run of steps ends at the next time that was noted, so it is never late for a wait.
        gaps = [at for at, step in enumerate(self._steps) if step.ip in probes] + self._system_calls
        wake_at = {
            at: ticks[bisect_left(self._noting, at)] - (following - at) * TSC_PER_STEP
            for at, following in pairwise([*sorted(gaps), len(self._steps)])
        }
        stream = Stream(tsc=ticks[0] - 1000, psb_every=128)
        return bytes(stream.run(self._steps, probes=probes, wake_at=wake_at).data)


if __name__ == "__main__":
    stand_in = StandIn(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "whole")
    made = recording([])
    setup = PtSetup(
        made.pmu_type, made.config, made.cpu_model, made.tsc_ctc_ratio, made.max_nonturbo_ratio
    )
    choose, kernel = tracer.choose, AuxKernel(on_open=stand_in.on_open)
    with_pt = partial(replace, mode=Mode.INTEL_PT, pt=setup, warnings=())
    tracer.choose = lambda settings: with_pt(choose(settings))
    pt_recorder.PtRecorder = partial(pt_recorder.PtRecorder, open_event=kernel)
    del sys.argv[1:4]
    main()
