"""Events that count only under precise event-based sampling (PEBS)."""

from contextlib import suppress

from ..errors import InputError
from ..perf.event import Attr, Flag, SampleType
from .events import Attrs, make_precise, resolve
from .node import NodePmus, Pmu

_EVENT_AND_UMASK = 0xFFFF
_NEVER = 1 << 62


def require_precision(attrs: Attrs, node: NodePmus) -> None:
    """By encoding, so that raw terms and vendors' names for these events are covered too."""
    for attr, _ in attrs:
        aliases = ((pmu, name) for pmu in node.cores for name in ("mem-loads", "mem-stores"))
        if not attr.flags & Flag.PRECISE_IP and any(_is(attr, *each, node) for each in aliases):
            make_precise(attr, 1)


def allow_kernel_stacks(attrs: Attrs) -> None:
    """The kernel refuses a program that takes a stack at a precise event without a callchain."""
    for attr, _ in attrs:
        if attr.flags & Flag.PRECISE_IP:
            attr.sample_type |= SampleType.CALLCHAIN


def auxiliaries(attrs: Attrs, node: NodePmus) -> Attrs:
    """From Sapphire Rapids on, `mem-loads` is right only while `mem-loads-aux` is counting."""
    needed = tuple(
        each
        for pmu in node.cores
        if "mem-loads-aux" in pmu.names("events")
        and any(_is(attr, pmu, "mem-loads", node) for attr, _ in attrs)
        for each in resolve(f"{pmu.name}/mem-loads-aux/", node)
    )
    for attr, _ in needed:
        attr.sample_period = _NEVER
        attr.flags |= Flag.PINNED
    return needed


def _is(attr: Attr, pmu: Pmu, alias: str, node: NodePmus) -> bool:
    if attr.type == pmu.type and alias in pmu.names("events"):
        with suppress(InputError):  # a copy of sysfs may lack the formats
            ((known, _),) = resolve(f"{pmu.name}/{alias}/", node)
            return not (attr.config ^ known.config) & _EVENT_AND_UMASK
    return False
