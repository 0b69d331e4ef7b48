"""Runs `tailsnap attach` with a PMU: this machine's, or the stand-in."""

import pytest

from tailsnap.agent.config.settings import CaptureSettings
from tailsnap.agent.hardware.choice import choose

from .live import Attached
from .pmu_stand_in import COMMAND
from .programs import TAILSNAP

PMUS = ("stand-in", "hardware")


def attached_with(pmu, pids, *options, prefix=()):
    """With Intel PT and LBR, as far as the hardware has them."""
    if pmu == "hardware" and not choose(CaptureSettings()).callgraph.uses_lbr:
        if not choose(CaptureSettings(sampling=True)).callgraph.uses_lbr:
            pytest.skip("this machine has no LBR")
        options += ("--sampling",)
    tailsnap = COMMAND if pmu == "stand-in" else (TAILSNAP,)
    return Attached(pids, *options, prefix=prefix, tailsnap=tailsnap, sampling=False)
