"""Runs the `tailsnap` command on a machine made to seem an Ice Lake: a PMU, LBR and Intel PT.

Usage: python -m support.pmu_stand_in ARGUMENTS...

The timer stands in for `cycles`. The BPF programs read the chain of frame pointers as the LBR's
records. Intel PT's rings hold a synchronisation packet and no branches. Any other counter counts
the page faults of process $STAND_IN_COUNTED on the first CPU alone, so that the kernel gives it
less running time than enabled time, as it does when counters take turns.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from tailsnap.agent.capture import pt_recorder
from tailsnap.agent.cli.main import main
from tailsnap.agent.hardware.node import NodePmus
from tailsnap.agent.perf.event import Attr, EventType, PerfEvent, SampleType, Software
from tailsnap.agent.perf.rates import cycles_a_second
from tailsnap.bpf import compiler

from .aux_kernel import AuxKernel
from .programs import ROOT
from .pt_encoding import Stream
from .sysfs_trees import INTEL, PT_TYPE, make_tree

COMMAND = ("env", f"PYTHONPATH={ROOT / 'tests'}", sys.executable, "-m", "support.pmu_stand_in")

_PAGE_FAULTS = 2
_LBR = """
#line 1 "pmu_stand_in.py"
static u64 modelled_branches(u8 *to, u64 size)
{
    u64 *records = (u64 *)to, count = 0;
    u64 frame[2] = {kernel_word(user_regs_address() + __builtin_offsetof(struct pt_regs, bp))};

#pragma nounroll
    for (u64 i = 0; i < size / 24; i++) {
        bpf_probe_read_user(frame, sizeof(frame), (void *)frame[0]);
        records[3 * i] = frame[1] - CALL_LENGTH;
        records[3 * i + 1] = frame[1] + (s32)user_word(frame[1] - 4);
        frame[1] |= -frame[1];
        OPAQUE(frame[1]);
        count += frame[1] >> 63;
    }
    return kernel_word((u64)&count) * 24;
}
#define bpf_read_branch_records(ctx, to, size, flags) ((void)ctx, modelled_branches(to, size))
"""


def _with_lbr(joined, names):
    source = joined(names).replace('#line 1 "lbr.c"', _LBR + '#line 1 "lbr.c"')
    return source.replace("= branch_index(ctx)", "= 0 * branch_index(ctx)")


def _as_software(attr, pid, cpu):
    attr = Attr.from_buffer_copy(attr)
    if (attr.type, attr.config) == (EventType.HARDWARE, 0):
        attr.type, attr.config = EventType.SOFTWARE, Software.CPU_CLOCK
        attr.sample_period = attr.sample_period * 10**9 // cycles_a_second()
        attr.sample_type &= ~SampleType.BRANCH_STACK
    elif attr.type in (EventType.HARDWARE, EventType.HW_CACHE, EventType.RAW) or (
        attr.type == PT_TYPE and pid == 0
    ):
        attr.type, attr.config = EventType.SOFTWARE, Software.DUMMY
        if (counted := os.environ.get("STAND_IN_COUNTED")) and cpu == min(os.sched_getaffinity(0)):
            attr.config, pid = _PAGE_FAULTS, int(counted)
    return attr, {"pid": pid, "cpu": cpu}


def _install(sysfs):
    find_pmus, open_event = NodePmus.__init__, PerfEvent.__init__

    def ice_lake(node, _=None):
        find_pmus(node, sysfs)
        node.live = True

    def open_software(event, attr, *, pid=-1, cpu=-1):
        attr, where = _as_software(attr, pid, cpu)
        open_event(event, attr, **where)

    def on_open(event):
        event.on_disable = partial(event.write, synchronisation)

    synchronisation = bytes(Stream().data)
    NodePmus.__init__, PerfEvent.__init__ = ice_lake, open_software
    compiler._joined = partial(_with_lbr, compiler._joined)
    kernel = AuxKernel(on_open=on_open)
    pt_recorder.PtRecorder = partial(pt_recorder.PtRecorder, open_event=kernel)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        _install(make_tree(Path(directory), INTEL | {"pmu_name": "icelake"}))
        main()
