"""Which triggers are live in which process, and how often their probes have been hit."""

from ctypes import c_uint32, c_uint64

from . import layout
from .layout import RUNTIME, AttachmentKey, Hits, ReturnKey
from .maps import Maps, summed


class Attachments:
    def __init__(self, maps: Maps, cpus: int) -> None:
        self._states = maps.open("attachments", AttachmentKey, layout.AttachmentState)
        self._hits = maps.open_per_cpu("probe_hits", AttachmentKey, Hits, cpus)
        self._return_probes = maps.open("return_probes", ReturnKey, c_uint64)
        self._held_child = maps.open("held_child", c_uint32, c_uint32)

    def add_process(self, pid: int, *, awaits_exec: bool = False) -> None:
        """Counts the hits of its runtime's probes. While it `awaits_exec`, no call is timed."""
        self._hits[AttachmentKey(pid, RUNTIME)] = self._hits.empty()
        if awaits_exec:
            self._held_child[c_uint32(0)] = c_uint32(pid)

    def remove_process(self, pid: int) -> None:
        self._hits.discard(AttachmentKey(pid, RUNTIME))

    def activate(self, pid: int, trigger: int, since: int, *, overdue: bool) -> None:
        """Times the calls that start from `since` on, which is even. Repeat it to set `overdue`."""
        key = AttachmentKey(pid, trigger)
        if self._hits.get(key) is None:
            self._hits[key] = self._hits.empty()
        self._states[key] = layout.AttachmentState(since, overdue)

    def deactivate(self, pid: int, trigger: int) -> None:
        self._states.discard(AttachmentKey(pid, trigger))
        self._hits.discard(AttachmentKey(pid, trigger))

    def hits(self, pid: int, trigger: int) -> Hits:
        """Since it was activated."""
        per_cpu = self._hits.get(AttachmentKey(pid, trigger))
        return Hits() if per_cpu is None else Hits(*summed(per_cpu))

    def runtime_hits(self, pid: int) -> Hits:
        """Of the probes that serve all of the process's triggers."""
        return self.hits(pid, RUNTIME)

    def add_return_probe(self, pid: int, trigger: int, address: int, since: int) -> None:
        """Answers a TailCallEvent: the address has its probe. `since` is that of `activate`."""
        self._return_probes[ReturnKey(pid, trigger, address)] = c_uint64(since + 1)

    def remove_return_probe(self, pid: int, trigger: int, address: int) -> None:
        self._return_probes.discard(ReturnKey(pid, trigger, address))
