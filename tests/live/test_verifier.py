"""Every program passes this kernel's verifier, whether or not another test's feature needs it."""

import re

import pytest

from support.programs import ROOT
from tailsnap.bpf.errors import BpfError
from tailsnap.bpf.layout import SectionOf, SiteFlag, site_constant
from tailsnap.bpf.loading import ProgramType
from tailsnap.bpf.programs import CompileOptions, Programs

pytestmark = pytest.mark.core

UPROBE, TICK, TRACEPOINT = ProgramType.UPROBE, ProgramType.PERF_EVENT, ProgramType.RAW_TRACEPOINT
# The verifier drops what a constant rules out, so each of these keeps other code.
SITES = (
    site_constant(0, SiteFlag.FRAMED | SiteFlag.LOOPS, operands=1),
    site_constant(0, SiteFlag.FRAMED | SiteFlag.COROUTINE, operands=1, frame=1),
    site_constant(0, SiteFlag.JOINS, operands=2, frame=2),
)
TIMERS = ("on_deadline_timer", "on_request_timer")


def loads():
    for path in sorted((ROOT / "bpf/src").rglob("*.c")):
        for name, context in re.findall(r"^int (\w+)\((.*)", path.read_text(), re.MULTILINE):
            if name in ("on_tls_bytes", "on_tls_end"):  # `load_sockets` has loaded them
                continue
            if not name.startswith("on_"):  # an interpreter's walker
                yield from ((name, TICK, SectionOf.TICK), (name, TRACEPOINT, SectionOf.WAIT))
            elif "pt_regs" in context:
                yield from ((name, UPROBE, site) for site in SITES)
            elif "perf_context" in context or name in TIMERS:
                yield name, TICK, 1_000_000 if name == "on_tick" else 0
            else:
                yield from ((name, TRACEPOINT, constant) for constant in (0, 1))
    yield "on_entry", UPROBE, site_constant(0, SiteFlag.SNAPSHOT, operands=1)
    yield "on_entry", UPROBE, site_constant(0, SiteFlag.FRAMED, direct_calls=1)
    for name in ("on_exit", "on_tail_call"):
        flags = SiteFlag.FRAMED | SiteFlag.FROM_FRAME_POINTER
        yield name, UPROBE, site_constant(0, flags, condition=5, frame=8)
    yield "on_return", TICK, site_constant(0, SiteFlag.BREAKPOINT)


def test_every_program_loads():
    refused = {}
    with Programs(CompileOptions(include_kernel=True, extra_events=1)) as programs:
        try:
            programs.load_sockets()
        except BpfError as error:
            refused["sockets"] = str(error)
        for name, kind, constant in loads():
            try:
                assert programs.load(name, kind, constant) > 0
            except BpfError as error:
                refused[name] = str(error)
    assert not refused, "\n".join(refused.values())
