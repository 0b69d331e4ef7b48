"""`--exit-probe overdue`: catching the return of one call with a hardware breakpoint."""

import functools

from ...bpf.layout import SiteFlag, site_constant
from ...bpf.loading import ProgramType
from ...bpf.programs import Programs
from ..arch.abi import BREAKPOINT_LENGTH
from ..config.settings import ExitProbe
from ..perf.event import Attr, EventType, Flag, PerfEvent, open_with_program
from .attachment import Attachment
from .table import MS, SHORTEST_OVERDUE

_ON_EXECUTE = 4


def _breakpoint(address: int) -> Attr:
    return Attr(
        type=EventType.BREAKPOINT,
        bp_type=_ON_EXECUTE,
        config1=address,
        config2=BREAKPOINT_LENGTH,
        sample_period=1,
        flags=Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV,
    )


def return_program(programs: Programs, trigger: int) -> int:
    constant = site_constant(trigger, SiteFlag.BREAKPOINT)
    return programs.load("on_return", ProgramType.PERF_EVENT, constant)


def catch_return(programs: Programs, trigger: int, tid: int, return_address: int) -> PerfEvent:
    """Changes nothing in the thread's memory, and sends it no signal."""
    return open_with_program(
        _breakpoint(return_address), return_program(programs, trigger), pid=tid
    )


@functools.cache
def _has_breakpoints() -> bool:
    try:
        PerfEvent(_breakpoint(0x1000), pid=0).close()
    except OSError:
        return False
    return True


def why_not_overdue(attachment: Attachment) -> str:
    """Empty when `overdue` can serve this attachment."""
    if not attachment.ends_at_return:
        return "its calls do not end at a return"
    trigger = attachment.definition.trigger
    stays_above = trigger.quantile and trigger.exit_probe is ExitProbe.OVERDUE
    if (attachment.definition.threshold or 0) < SHORTEST_OVERDUE and not stays_above:
        return f"its threshold is under {SHORTEST_OVERDUE // MS} ms"
    if attachment.on_coroutines:
        return "its calls change thread"
    if any(start.placement.loops_to_entry for start in attachment.starts):
        return "the function jumps back to its own entry"
    return "" if _has_breakpoints() else "this machine has no hardware breakpoints"
