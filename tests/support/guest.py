"""Changes to the whole machine. They are refused anywhere but in the guest of tests/kernel/run."""

from pathlib import Path

COMMAND_LINE = Path("/proc/cmdline")


def require_guest():
    if "tailsnap_test_guest" not in COMMAND_LINE.read_text().split():
        raise RuntimeError("this changes the whole machine: run it by `make test-kernel`")


def set_kernel_file(path, value):
    require_guest()
    Path(path).write_text(f"{value}\n")


def set_online(cpu, is_online):
    set_kernel_file(f"/sys/devices/system/cpu/cpu{cpu}/online", int(is_online))


def set_max_sample_rate(rate):
    set_kernel_file("/proc/sys/kernel/perf_event_max_sample_rate", rate)


def container_cgroup(name, memory):
    """As the kubelet makes one on cgroup v2: out of memory, all its processes are killed."""
    root = Path("/sys/fs/cgroup")
    set_kernel_file(root / "cgroup.subtree_control", "+memory")
    (group := root / name).mkdir()
    set_kernel_file(group / "memory.max", memory)
    set_kernel_file(group / "memory.oom.group", 1)
    return group
