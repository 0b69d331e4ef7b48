"""The other tracers, and readings of any process."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support.elf_files import offset
from support.live import started
from support.programs import ROOT, build
from tailsnap.bpf.loading import UPROBE_LINK, ProgramType, load
from tailsnap.bpf.uprobes import attach_uprobe, has_links

# Both peers want tracefs, which they get in a mount namespace of their own.
_WITH_TRACEFS = (
    *("unshare", "--mount", "sh", "-c"),
    *('mount -t tracefs none /sys/kernel/tracing; exec "$@"', "sh"),
)


def workload() -> Path:
    return build(ROOT / "benchmarks/workload.c", f"-I{ROOT}/tests/targets", "-fcf-protection=none")


@contextmanager
def bpftrace_pair(pid: int, *functions: str) -> Iterator[None]:
    """The usual way to time a function: an entry probe and a return probe."""
    program = os.readlink(f"/proc/{pid}/exe")
    script = 'interval:ms:200 /!@ready/ { @ready = 1; printf("ready\\n") }'
    for function in functions:
        script += f"""
            uprobe:{program}:{function} {{ @start[tid] = nsecs }}
            uretprobe:{program}:{function} /@start[tid]/ {{
                $length = nsecs - @start[tid];
                delete(@start[tid]);
                if ($length > 10000000) {{ @slow = count() }}
            }}"""
    with started(*_WITH_TRACEFS, "bpftrace", "-q", "-B", "none", "-p", pid, "-e", script) as peer:
        assert peer.ask() == ["ready"]
        yield
        peer.terminate()
        peer.communicate()


@contextmanager
def empty_probe(pid: int, function: str) -> Iterator[None]:
    """What the kernel's trap costs, which no tracer can save."""
    path = Path(os.readlink(f"/proc/{pid}/exe"))
    returns_zero = bytes.fromhex("b700000000000000 9500000000000000")
    program = load("empty", ProgramType.UPROBE, returns_zero, UPROBE_LINK * has_links())
    with path.open("rb") as file:
        probe = attach_uprobe(program, file.fileno(), offset(path, function), pid)
    yield
    os.close(probe)
    os.close(program)


@contextmanager
def funcslower(directory: Path, pid: int, functions: list[str]) -> Iterator[int]:
    """bcc's own tool, compiled against Tailsnap's stand-ins for the kernel's headers."""
    headers = shutil.copytree(ROOT / "bpf/kernel", directory / "kernel", dirs_exist_ok=True)
    (headers / "include/linux/sched.h").write_text("#define TASK_COMM_LEN 16\n")
    environment = os.environ | {"BCC_KERNEL_SOURCE": str(headers), "PYTHONUNBUFFERED": "1"}
    specs = [f"{os.readlink(f'/proc/{pid}/exe')}:{function}" for function in functions]
    command = ("/usr/sbin/funcslower-bpfcc", "-p", pid, "-m", 10, *specs)
    with started(*_WITH_TRACEFS, *command, env=environment) as peer:
        assert peer.ask()[0] == "Tracing"
        yield peer.pid


def family(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(child) for task in tasks for child in task.read_text().split())]


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def pss_megabytes(pid: int) -> float:
    """Of the process and its children. The kernel's rings are not in it."""
    texts = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in family(pid))
    return sum(int(text.split("Pss:")[1].split()[0]) for text in texts) * 1024 / 1e6
