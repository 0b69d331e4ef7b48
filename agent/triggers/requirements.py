"""What tracing needs of this machine, and what to do about each thing that is missing."""

import os
import platform
from pathlib import Path

from ...bpf.btf import KERNEL_BTF
from ...bpf.errors import BccMissingError
from ...bpf.helpers import has_task_pt_regs
from ...bpf.libbcc import library
from ..descriptors import TO_TRACE, require_descriptors
from ..errors import TailsnapError

_SYS_ADMIN = 21


def bcc_missing() -> TailsnapError:
    return TailsnapError(
        "bcc is not installed",
        "Install the distribution's package: apt install python3-bpfcc. "
        '(The "bcc" on PyPI is something else.)',
    )


def missing_requirements() -> list[TailsnapError]:
    """The most basic comes first. Features are tried, not inferred from the kernel's version."""
    missing = []
    if platform.machine() != "x86_64":
        cause = f"live tracing needs x86-64, and this machine is {platform.machine()}"
        missing.append(TailsnapError(cause, "`tailsnap decode` reads x86-64 recordings here."))
    if not (privileged := _has_capability(_SYS_ADMIN)):
        missing.append(
            TailsnapError(
                "tracing needs root privileges (CAP_SYS_ADMIN)",
                "Run it again with sudo, or give the container the chart's capabilities.",
            )
        )
    try:
        require_descriptors(TO_TRACE)
    except TailsnapError as error:
        missing.append(error)
    try:
        library()
    except BccMissingError:
        return [*missing, bcc_missing()]
    for path, feature in (
        (KERNEL_BTF, "BTF (CONFIG_DEBUG_INFO_BTF)"),
        ("/sys/bus/event_source/devices/uprobe", "uprobes (CONFIG_UPROBE_EVENTS)"),
    ):
        if not os.path.exists(path):
            cause = f"this kernel has no {feature}: {path} is missing"
            missing.append(TailsnapError(cause, "Mount /sys, or boot a distribution's kernel."))
    if privileged and not has_task_pt_regs():
        missing.append(
            TailsnapError(
                "this kernel refuses BPF programs that call bpf_task_pt_regs",
                "Use Linux 5.15 or later, where neither seccomp nor lockdown forbids BPF.",
            )
        )
    return missing


def _has_capability(number: int) -> bool:
    lines = Path("/proc/self/status").read_bytes().splitlines()
    effective = next(line.split()[1] for line in lines if line.startswith(b"CapEff:"))
    return bool(int(effective, 16) >> number & 1)
