"""How long a process has been running its program."""

import os
import time
from collections import OrderedDict

from . import procfs

START_UP_SECONDS = 10
_FORKED_WITHOUT_EXEC = 0x40


class RecentStarts:
    """When processes last forked or called exec. /proc tells only of the fork."""

    def __init__(self) -> None:
        self.times: OrderedDict[int, float] = OrderedDict()

    def note(self, pid: int) -> None:
        now = self.times[pid] = time.monotonic()
        self.times.move_to_end(pid)
        while now - next(iter(self.times.values())) > START_UP_SECONDS:
            self.times.popitem(last=False)


def _stat(pid: int) -> list[str]:
    """From the state on, which is field 3 in proc_pid_stat(5)."""
    return procfs.read(pid, "stat").rpartition(")")[2].split()


def is_forked(pid: int) -> bool:
    stat = _stat(pid)
    return bool(stat and int(stat[6]) & _FORKED_WITHOUT_EXEC)


def program_age(pid: int) -> float:
    """A forked child is as far on as its parent."""
    while is_forked(pid) and (stat := _stat(pid)):
        if procfs.executable(int(stat[1])) != procfs.executable(pid):
            break
        pid = int(stat[1])
    if not (stat := _stat(pid)):
        return 0
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(stat[19]) / os.sysconf("SC_CLK_TCK")
