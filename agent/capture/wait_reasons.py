"""What a wait was for, as far as the kernel can tell. The decoder may know better."""

from ...bpf import layout
from ...bpf.descriptors import is_network
from ...bpf.layout import DescriptorKind, TargetFlag
from ..model.snapshot import WaitReason

_SLEEPS = {"nanosleep", "clock_nanosleep"}
_FILE_LOCKS = {"flock", "fcntl"}
_LOCKS = {"futex", "futex_wait", "futex_waitv", "semop", "semtimedop"}


def reason_of(header: layout.RecordHeader, syscall: str) -> WaitReason:
    flags, descriptor = header.target.flags, header.target.descriptor
    by_interrupt = header.wait.waker.tid == layout.WOKEN_BY_INTERRUPT
    if flags & TargetFlag.FAULT:
        return WaitReason.PAGE_FAULT
    if syscall in _FILE_LOCKS:
        return WaitReason.LOCK
    if flags & TargetFlag.BLOCK_IO or descriptor.kind == DescriptorKind.STORAGE:
        return WaitReason.DISK
    if is_network(descriptor):
        return WaitReason.NETWORK
    if syscall in _SLEEPS or (flags & TargetFlag.NOTHING and by_interrupt):
        return WaitReason.TIMER
    if syscall in _LOCKS:  # only its timeout ends one from an interrupt
        return WaitReason.TIMER if by_interrupt else WaitReason.LOCK
    return WaitReason.OTHER
