"""The kernel and the outputs cannot import the agent's outcomes, so they match them by name."""

from tailsnap.agent.capture.tracking.steps import CaptureOutcome
from tailsnap.agent.model.snapshot import Outcome
from tailsnap.bpf.layout import EndReason
from tailsnap.exporters import delivery


def test_each_way_in_which_the_kernel_ends_a_call_is_an_outcome():
    assert set(EndReason.__members__) <= set(Outcome.__members__)


def test_each_result_of_an_output_is_an_outcome_of_a_capture():
    assert set(delivery._BEST_TO_WORST) <= set(CaptureOutcome)
