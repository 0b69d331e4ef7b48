"""The compiled programs and their maps, for as long as the agent runs."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import layout
from .attachments import Attachments
from .compiler import compile_more, compile_programs
from .hooked_calls import HookedCalls
from .interpreters import Interpreters
from .lengths import Lengths, length_copies
from .loading import UPROBE_LINK, ProgramType, load, relocated
from .maps import Maps
from .pid_namespace import foreign_pid_namespace
from .pmu import LbrProcesses, SharedCounters
from .rings import EventRing, RecordRings
from .slots import Slots
from .sockets import SOURCES, Sockets, socket_defines
from .strands import Strands
from .thread_contexts import ThreadContexts
from .triggers import Triggers
from .uprobes import has_links

_PER_TRIGGER = (
    "on_entry",
    "on_exit",
    "on_tail_call",
    "on_naming",
    "on_dismissal",
    "on_go_headers",
    "on_return",
    "on_tls_entry",
    "on_tls_exit",
    "on_poll",
    "on_poll_return",
)


@dataclass(frozen=True, slots=True)
class CompileOptions:
    frame_pointers: bool = False
    lbr: bool = False
    include_kernel: bool = False
    extra_events: int = 0


class Programs:
    def __init__(self, options: CompileOptions) -> None:
        possible = Path("/sys/devices/system/cpu/possible").read_text()
        cpus = int(possible.replace(",", "-").split("-")[-1]) + 1
        defines = {
            "FRAME_POINTERS": int(options.frame_pointers),
            "LBR": int(options.lbr),
            "INCLUDE_KERNEL": int(options.include_kernel),
            "EXTRA_EVENTS": options.extra_events,
            "POSSIBLE_CPUS": cpus,
            "LENGTH_COPIES": length_copies(cpus),
        }
        if namespace := foreign_pid_namespace():
            defines["PID_NAMESPACE"] = namespace
        self._defines = defines
        self._compiled = compile_programs(defines)
        self._builds = [self._compiled]
        self.sockets: Sockets | None = None  # until `load_sockets`
        self._loaded: dict[tuple[str, ProgramType, int], int] = {}
        self._lock = threading.Lock()

        maps = Maps(self._compiled.maps)
        self.triggers = Triggers(maps, cpus)
        self.lengths = Lengths(maps, cpus)
        self.attachments = Attachments(maps, cpus)
        self.slots = Slots(maps, self.load)
        self.strands = Strands(
            maps, self.slots, lambda key: self.sockets.request(key) if self.sockets else None
        )
        self.interpreters = Interpreters(maps, self.load)
        self.thread_contexts = ThreadContexts(maps)
        self.hooked_calls = HookedCalls(maps, cpus)
        self.lbr_processes = LbrProcesses(maps)
        self.shared_counters = SharedCounters(maps, options.extra_events)
        self.record_rings = RecordRings(maps)
        self.events = EventRing(maps)

    def load_sockets(self) -> None:
        """It takes seconds the first time. Calls must not overlap."""
        if len(self._builds) == 1:
            defines = self._defines | socket_defines()
            self._builds.append(compile_more(self._compiled, SOURCES, defines))
        if not self.sockets:
            self.sockets = Sockets(Maps(self._builds[1].maps), self.load)

    def load(self, name: str, kind: ProgramType, constant: int = 0) -> int:
        """The descriptor of program `name` with `constant` in it. It stays ours."""
        key = (name, kind, constant)
        if (loaded := self._loaded.get(key)) is not None:  # the event loop waits for no verifier
            return loaded
        with self._lock:
            if key not in self._loaded:
                build = next(each for each in self._builds if name in each.code)
                code = relocated(build.code[name], build.map_fd, constant)
                linked = kind is ProgramType.UPROBE and has_links()
                self._loaded[key] = load(name, kind, code, UPROBE_LINK if linked else 0)
            return self._loaded[key]

    def unload_trigger(self, index: int) -> None:
        """What is attached keeps its program for as long as it needs it."""
        with self._lock:
            for key in list(self._loaded):
                if key[0] in _PER_TRIGGER and key[2] % layout.MAX_TRIGGERS == index:
                    os.close(self._loaded.pop(key))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.events.close()
        for fd in self._loaded.values():
            os.close(fd)
        for each in self._builds[-1].maps.values():  # which has those of the first
            each.close()
