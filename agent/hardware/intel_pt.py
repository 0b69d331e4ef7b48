"""Whether Intel PT works here, and how to configure it."""

import errno
import re
from dataclasses import dataclass
from pathlib import Path

from ..config.timer_resolution import TimerResolution
from ..errors import InputError
from ..perf.event import Attr, Flag
from .node import NodePmus, Pmu, Support, refusal

_NORMAL = {"cyc": 1, "cyc_thresh": 1, "mtc_period": 0}
_LEVELS = {"low": {}, "normal": _NORMAL, "high": _NORMAL | {"noretcomp": 1}}
# For each term, the capability that masks its valid values.
_MASKS = {
    "cyc_thresh": "cycle_thresholds",
    "mtc_period": "mtc_periods",
    "psb_period": "psb_periods",
}
_NEEDS = {"cyc": "psb_cyc", "mtc": "mtc", "ptw": "ptwrite", "pwr_evt": "power_event_trace"}
_ESSENTIAL = {"pt": 1, "tsc": 1, "branch": 1, "notnt": 0}


@dataclass(frozen=True, slots=True)
class PtSetup:
    pmu_type: int
    config: int
    cpu_model: tuple[int, int, int] = (0, 0, 0)
    tsc_ctc_ratio: tuple[int, int] = (0, 0)
    max_nonturbo_ratio: int = 0

    def attr(self, include_kernel: bool = False) -> Attr:
        flags = Flag.DISABLED | (0 if include_kernel else Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV)
        return Attr(type=self.pmu_type, config=self.config, sample_period=1, flags=flags)


def pt_support(node: NodePmus) -> Support:
    pmu = node.pmus.get("intel_pt")
    if pmu is None:
        return Support(False, "this node has no intel_pt PMU, which takes bare-metal Intel")
    if not pmu.type or not pmu.read("format/tsc"):
        return Support(False, "sysfs does not describe the intel_pt PMU in full")
    code = node.open_error(pt_setup(pmu, TimerResolution("low"))[0].attr())
    if code == errno.EBUSY:
        return Support(False, "another tracer holds Intel PT, or LBR, which shuts PT out")
    if code:
        return Support(False, refusal(code))
    packets = "with" if pmu.number("caps/psb_cyc") else "without"
    return Support(True, f"{packets} cycle packets")


def pt_setup(pmu: Pmu, resolution: TimerResolution) -> tuple[PtSetup, list[str]]:
    """The setup, and a warning when it is coarser than was asked for."""
    asked = dict(resolution.pt_terms) or _LEVELS.get(resolution.level, _NORMAL)
    warnings = []
    if asked.get("cyc") and not pmu.number("caps/psb_cyc"):
        asked = {}
        if resolution.pt_terms or resolution.level in _LEVELS:
            warnings.append("this CPU's Intel PT has no cycle packets: using timer resolution low")
    attr = Attr()
    for term, value in (_default_terms(pmu) | asked).items():
        _check_term(pmu, term, value)
        try:
            pmu.set_term(attr, term, value)
        except KeyError:
            known = ", ".join(pmu.names("format"))
            raise InputError(f'no Intel PT term "{term}"', f"This kernel has {known}.") from None
        except ValueError as error:
            raise InputError(f"bad Intel PT term: {error}", "See --timer-resolution.") from None
    ratio = re.fullmatch(r"(\d+):(\d+)", pmu.read("tsc_art_ratio"))
    tsc_ctc = (int(ratio[1]), int(ratio[2])) if ratio else (0, 0)
    nonturbo = pmu.number("max_nonturbo_ratio")
    return PtSetup(pmu.type, attr.config, _cpu_model(), tsc_ctc, nonturbo), warnings


def _default_terms(pmu: Pmu) -> dict[str, int]:
    """The same as perf's, so that a recording of ours compares with one of perf's."""
    terms = {term: 1 for term in ("pt", "tsc", "branch") if pmu.read(f"format/{term}")}
    if pmu.number("caps/mtc") and (periods := _valid_values(pmu, "mtc_period")):
        terms |= {"mtc": 1, "mtc_period": _nearest_below(periods, 3)}
        if pmu.number("caps/psb_cyc") and (periods := _valid_values(pmu, "psb_period")):
            terms["psb_period"] = _nearest_below(periods, 3)
    return terms


def _check_term(pmu: Pmu, term: str, value: int) -> None:
    if _ESSENTIAL.get(term, value) != value:
        raise InputError(f"Intel PT cannot be decoded with {term}={value}", "Leave that term out.")
    if value and term in _NEEDS and not pmu.number(f"caps/{_NEEDS[term]}"):
        raise InputError(f"this CPU's Intel PT lacks {term}", "Leave that term out.")
    if value and term in _MASKS and value not in (valid := _valid_values(pmu, term)):
        choices = ", ".join(map(str, valid or [0]))
        raise InputError(f"this CPU's Intel PT lacks {term}={value}", f"It has {choices}.")


def _valid_values(pmu: Pmu, term: str) -> list[int]:
    mask = pmu.number(f"caps/{_MASKS[term]}", 16)
    return [value for value in range(16) if mask >> value & 1]


def _nearest_below(values: list[int], target: int) -> int:
    return max((value for value in values if value <= target), default=values[0])


def _cpu_model() -> tuple[int, int, int]:
    with Path("/proc/cpuinfo").open() as file:
        first = dict(re.findall(r"^(.+?)\s*: (\d+)$", file.read(1024).split("\n\n")[0], re.M))
    family, model, stepping = (int(first.get(k, 0)) for k in ("cpu family", "model", "stepping"))
    return family, model, stepping
