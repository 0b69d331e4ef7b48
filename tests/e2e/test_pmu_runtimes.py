"""A JVM on a node with Intel PT and LBR. tests/live/test_pmu.py has Python."""

import pytest

from support import java
from support.java_checks import HANDLER, HOT, running
from support.pmus import PMUS, attached_with


@pytest.mark.parametrize("pmu", PMUS)
def test_java_gets_its_own_frames_from_samples(pmu):
    options = "--trigger", java.TRIGGER, "--slower-than", "1ms", "--max-spans", "4000"
    with java.shop(17) as shop, attached_with(pmu, shop.pid, *options) as tailsnap:
        shop.ask("total")
        [trace] = tailsnap.traces(1)
        if pmu == "stand-in":
            assert tailsnap.metric("collection_mode", mode="intel_pt", callgraph="lbr") == 1
    assert trace.attributes["tailsnap.mode"] == "sampling"
    assert trace.attributes["tailsnap.callgraph"] == "dwarf"
    reached = sum(span.attributes.get("tailsnap.samples", 0) for span in trace.find(HANDLER))
    assert reached >= 0.95 * trace.attributes["tailsnap.samples"] > 0, trace
    assert sum(map(running, trace.find(*HOT))) >= 0.6 * running(trace), trace
