"""The choice of mode: the best that this node offers, within what was asked for."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..config.event_spec import EventSpec
from ..config.settings import CaptureSettings
from ..config.timer_resolution import TimerResolution
from ..errors import InputError
from ..model.snapshot import CallgraphMode, Mode
from ..perf.event import Attr, EventType, Flag
from ..perf.rates import cycles_a_second
from .counters import CountedEvent, counter
from .events import Attrs, event_support
from .intel_pt import PtSetup, pt_setup, pt_support
from .lbr import add_call_stacks, lbr_depth, lbr_support, runs_beside_pt
from .node import NodePmus, Support
from .precise import allow_kernel_stacks, auxiliaries, require_precision

_FREQUENCIES = {"low": 1000, "normal": 10_000}
# A second. A PMU's ticks are NMIs, and slow ones make the kernel lower the whole node's
# perf_event_max_sample_rate. The clock's ticks are not, but they cannot bring the LBR.
_MOST_NMIS = 10_000


@dataclass(frozen=True, slots=True)
class Choice:
    mode: Mode
    callgraph: CallgraphMode
    lbr_depth: int  # 0 unless the callgraph comes from LBR
    supported: Mapping[str, bool]  # intel_pt, lbr, and each event that was asked for
    warnings: tuple[str, ...]
    counters: tuple[CountedEvent, ...]
    tick: CountedEvent  # cycles, else cpu-clock
    tick_frequency: int | None  # None leaves it to the tracer
    max_frequency: int
    pt: PtSetup | None
    pt_fallback: bool  # the node has PT, and it goes unused although nobody asked for sampling

    def tick_attrs(self, frequency: int) -> Attrs:
        attrs = tuple((Attr.from_buffer_copy(attr), cpus) for attr, cpus in self.tick.attrs)
        for attr, _ in attrs:
            # A period, because one event with a frequency makes every `nohz_full` CPU tick.
            if attr.type == EventType.SOFTWARE:
                attr.sample_period = 10**9 // frequency
                # Or an idle CPU would throttle it, and the next call would begin without ticks.
                attr.flags |= Flag.EXCLUDE_IDLE
            else:
                attr.sample_period = cycles_a_second() // frequency
            if self.callgraph.uses_lbr:
                add_call_stacks(attr)
        return attrs


def choose(settings: CaptureSettings, node: NodePmus | None = None) -> Choice:
    """Raises InputError when the settings ask for what cannot be had."""
    node = node or NodePmus()
    pt, lbr = pt_support(node), lbr_support(node)
    setup = None
    if pt.supported and not settings.sampling:
        setup, warnings = pt_setup(node.pmus["intel_pt"], settings.timer_resolution)
    else:
        warnings = _sampling_warnings(settings, pt, "intel_pt" in node.pmus)
    shut_out = setup is not None and not runs_beside_pt(node)
    callgraph = _callgraph(settings.callgraph_mode, lbr, shut_out, warnings)

    supported = {"intel_pt": pt.supported, "lbr": lbr.supported}
    counters = []
    for spec in settings.events:
        candidate = _working_counter(spec, node, warnings)
        supported[spec.name] = bool(candidate.attrs)
        if settings.include_kernel:
            allow_kernel_stacks(candidate.attrs)
        if candidate.attrs:
            counters.append(candidate)

    tick = counter(EventSpec("cycles"), node)
    for attr, _ in tick.attrs:
        attr.flags |= Flag.PINNED  # so that it never takes turns with the extra counters
    limit = node.max_sample_rate()
    frequency = _frequency(settings.timer_resolution, setup is not None, limit, warnings)
    if settings.timer_resolution.level == "high" and callgraph.uses_lbr and frequency:
        frequency = min(frequency, _MOST_NMIS)
    wants_clock = (frequency or 0) > _MOST_NMIS and not callgraph.uses_lbr
    if wants_clock or not event_support(tick.attrs, node).supported:
        tick = counter(EventSpec("cpu-clock"), node)
    return Choice(
        mode=Mode.INTEL_PT if setup else Mode.SAMPLING,
        callgraph=callgraph,
        lbr_depth=lbr_depth(node) if callgraph.uses_lbr else 0,
        supported=supported,
        counters=tuple(counters),
        tick=tick,
        tick_frequency=frequency,
        max_frequency=limit,
        pt=setup,
        pt_fallback="intel_pt" in node.pmus and not setup and not settings.sampling,
        warnings=tuple(warnings),
    )


def _sampling_warnings(settings: CaptureSettings, pt: Support, has_pmu: bool) -> list[str]:
    warnings = []
    if not settings.sampling:
        # Most nodes have none. Why matters only where one is there and does not work.
        why = f": {pt.reason}" if has_pmu else " here"
        warnings.append(f"sampling stacks; no Intel PT{why}")
    if settings.snapshot_size is not None:
        warnings.append("--snapshot-size is ignored in sampling mode")
    if settings.timer_resolution.pt_terms:
        warnings.append("the Intel PT terms of --timer-resolution are ignored in sampling mode")
    return warnings


def _callgraph(
    asked: CallgraphMode | None, lbr: Support, shut_out: bool, warnings: list[str]
) -> CallgraphMode:
    if asked and not asked.uses_lbr:
        return asked
    if asked and not lbr.supported:
        raise InputError(
            f"--callgraph-mode {asked} needs LBR call stacks: {lbr.reason}",
            "Use --callgraph-mode dwarf, or fp for programs built with frame pointers.",
            reason="no_lbr",
        )
    if asked and shut_out:
        warnings.append(
            "this CPU cannot run LBR beside Intel PT: using dwarf. Add --sampling to use LBR"
        )
    if shut_out or not lbr.supported:
        return CallgraphMode.DWARF
    return asked or CallgraphMode.LBR


def _working_counter(spec: EventSpec, node: NodePmus, warnings: list[str]) -> CountedEvent:
    attrs = counter(spec, node).attrs
    require_precision(attrs, node)
    working = tuple(each for each in attrs if event_support((each,), node).supported)
    reason = event_support(attrs, node).reason
    if not working:
        warnings.append(f"not counting {spec.name}: {reason}")
    elif len(working) < len(attrs):
        warnings.append(f"{spec.name} is counted on only some kinds of core: {reason}")
    if working and (spec.frequency or 0) > node.max_sample_rate():
        warnings.append(f"sampling {spec.name} at the kernel's limit, {node.max_sample_rate()} Hz")
    return CountedEvent(spec.name, working + auxiliaries(working, node))


def _frequency(
    resolution: TimerResolution, beside_pt: bool, limit: int, warnings: list[str]
) -> int | None:
    if beside_pt and not resolution.frequency:
        return None  # the level is for PT's packets
    if resolution.level == "high":
        asked = limit
    elif not (asked := resolution.frequency or _FREQUENCIES.get(resolution.level, 0)):
        return None
    if asked > limit:
        warnings.append(f"sampling at {limit} Hz, the limit in kernel.perf_event_max_sample_rate")
    return min(asked, limit)
