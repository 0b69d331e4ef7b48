"""The last branch record, in the mode in which it keeps a call stack."""

import errno
from enum import IntFlag

from ..config.event_spec import EventSpec
from ..perf.event import Attr, SampleType
from .counters import counter
from .node import NodePmus, Support, refusal


class Branch(IntFlag):
    """perf_event_attr.branch_sample_type."""

    USER = 1 << 0
    CALL_STACK = 1 << 11
    NO_FLAGS = 1 << 14
    NO_CYCLES = 1 << 15
    HW_INDEX = 1 << 17


CALL_STACKS = Branch.USER | Branch.CALL_STACK | Branch.NO_FLAGS | Branch.NO_CYCLES | Branch.HW_INDEX
# Values of caps/pmu_name. Call-stack mode came with Haswell and Goldmont.
_TOO_OLD = {
    *("core2", "nehalem", "westmere", "sandybridge", "ivybridge"),
    *("bonnell", "silvermont", "knights-landing"),
}
# Where the driver lacks lbr_pt_coexist, LBR and Intel PT shut each other out.
_WITHOUT_PT = ("haswell", "broadwell", "skylake", "generic_arch")
_AMD_DEPTH = 16


def add_call_stacks(attr: Attr) -> None:
    attr.sample_type |= SampleType.BRANCH_STACK
    attr.branch_sample_type = CALL_STACKS


def lbr_depth(node: NodePmus) -> int:
    return min((pmu.number("caps/branches") for pmu in node.cores), default=0)


def runs_beside_pt(node: NodePmus) -> bool:
    """As on Ice Lake, Goldmont and all that came after them."""
    if [pmu.name for pmu in node.cores] != ["cpu"]:
        return bool(node.cores)  # every hybrid CPU
    name = node.cores[0].read("caps/pmu_name")
    return bool(name) and not name.startswith(_WITHOUT_PT)


def lbr_support(node: NodePmus) -> Support:
    if not node.cores:
        return Support(False, "this node has no PMU, as in most virtual machines")
    depth = lbr_depth(node)
    if not depth:
        return Support(False, "the kernel lists no LBR for this CPU")
    if _is_amd(node):
        return Support(False, "AMD's LBR has no call-stack mode")
    if any(pmu.read("caps/pmu_name") in _TOO_OLD for pmu in node.cores):
        return Support(False, "this CPU's LBR has no call-stack mode")
    for attr, _ in counter(EventSpec("cycles"), node).attrs:
        add_call_stacks(attr)
        code = node.open_error(attr)
        if code == errno.EBUSY:
            return Support(False, "another tracer holds Intel PT, which shuts LBR out")
        if code:
            return Support(False, refusal(code))
    return Support(True, f"call stacks {depth} deep")


def _is_amd(node: NodePmus) -> bool:
    """Told from sysfs alone, which has no file for it: only Intel's driver writes pmu_name."""
    if any(name.startswith(("ibs_", "amd_")) for name in node.pmus):
        return True
    core = node.cores[0]
    intel = core.name != "cpu" or "intel_pt" in node.pmus or core.read("caps/pmu_name")
    return not intel and lbr_depth(node) == _AMD_DEPTH
