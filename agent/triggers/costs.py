"""What a probe costs on this machine. It varies tenfold between CPUs, so it is measured."""

import os
import statistics
from dataclasses import dataclass

from ...bpf import layout
from ...bpf.loading import ProgramType
from ...bpf.uprobes import attach_uprobe
from ..targets.regions import read_regions
from . import _calibration
from .probes import ProbeThread

_ROUNDS = 9
_CALLS = 50


@dataclass(frozen=True, slots=True)
class Costs:
    emulated: float  # nanoseconds a hit
    stepped: float

    def of(self, hits: layout.Hits) -> float:
        return float(hits.emulated * self.emulated + hits.stepped * self.stepped)


def measure_costs(thread: ProbeThread) -> Costs:
    """Probes a function of our own. Run it on the probe thread."""
    program = thread.programs.load("on_exit", ProgramType.UPROBE)
    costs = []
    with open(_calibration.__file__, "rb") as file:
        for stepped, address in enumerate(_calibration.addresses()):
            [region] = (r for r in read_regions(os.getpid()) if r.start <= address < r.end)
            offset = address - region.start + region.offset
            probe = attach_uprobe(program, file.fileno(), offset, os.getpid())
            times = [_calibration.time_calls(bool(stepped), _CALLS) for _ in range(_ROUNDS)]
            thread.close(probe, live=False)
            costs.append(statistics.median(times) / _CALLS)
    return Costs(*costs)
