"""Asks the kernel whether it has the newest helper that the programs call."""

import ctypes

_PROG_TYPE_UPROBE = 2
_TASK_PT_REGS = 175


def has_task_pt_regs() -> bool:
    libbpf = ctypes.CDLL("libbpf.so.1")
    # Where no program loads at all, libbpf takes the silence for support.
    return bool(
        libbpf.libbpf_probe_bpf_prog_type(_PROG_TYPE_UPROBE, None) == 1
        and libbpf.libbpf_probe_bpf_helper(_PROG_TYPE_UPROBE, _TASK_PT_REGS, None) == 1
    )
