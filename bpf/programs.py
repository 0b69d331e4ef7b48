"""The compiled programs and their maps, for as long as the agent runs."""

import ctypes
import os
import threading
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import layout
from .compiler import compile_programs
from .errors import BpfError
from .loading import UPROBE_LINK, ProgramType, load, relocated
from .maps import Key, Map, RingBuffer, Value, push
from .pid_namespace import foreign_pid_namespace
from .uprobes import has_links

_PER_TRIGGER = ("on_entry", "on_exit", "on_tail_call", "on_return")


@dataclass(frozen=True, slots=True)
class Features:
    frame_pointers: bool = False
    lbr: bool = False
    include_kernel: bool = False
    extra_events: int = 0


class Programs:
    def __init__(self, features: Features) -> None:
        possible = Path("/sys/devices/system/cpu/possible").read_text()
        cpus = int(possible.replace(",", "-").split("-")[-1]) + 1
        defines = {
            "FRAME_POINTERS": int(features.frame_pointers),
            "LBR": int(features.lbr),
            "INCLUDE_KERNEL": int(features.include_kernel),
            "EXTRA_EVENTS": features.extra_events,
            "POSSIBLE_CPUS": cpus,
        }
        if namespace := foreign_pid_namespace():
            defines["PID_NAMESPACE"] = namespace
        self.features = features
        self._compiled = compile_programs(defines)
        self._loaded: dict[tuple[str, ProgramType, int], int] = {}
        self._lock = threading.Lock()

        self.triggers = self._map("triggers", c_uint32, layout.Trigger)
        self.attachments = self._map("attachments", layout.AttachmentKey, layout.Attachment)
        self.always_recorded = self._map("always_recorded", c_uint32, c_uint32)
        self.drains = self._map("drains", c_uint32, c_uint64)
        self.held_child = self._map("held_child", c_uint32, c_uint32)
        self.operand_sets = self._map("operand_sets", c_uint32, layout.Operands)
        self.strands = self._map("strands", layout.StrandKey, layout.Strand)
        self.probe_hits = self._map("probe_hits", layout.AttachmentKey, layout.Hits)
        self.allowances = self._map("allowances", c_uint32, layout.Allowance)
        self.losses = self._map("losses", c_uint32, c_uint64)
        self.return_probes = self._map("return_probes", layout.ReturnKey, c_uint64)
        self.call_arguments = self._map("call_arguments", layout.ArgumentKey, layout.Arguments)
        self.counted_calls = self._map("counted_calls", layout.CallKey, c_uint32)
        self.slots = self._map("slots", c_uint32, layout.Record)
        self.recent_ring = self._map("recent_ring", c_uint32, c_uint32)
        self.followed_ring = self._map("followed_ring", c_uint32, c_uint32)
        statistics = self._map("trigger_statistics", c_uint32, layout.Statistics)
        self.statistics = Map(statistics.fd, c_uint32, layout.Statistics * cpus)
        self.notices = RingBuffer(self._compiled.maps["notices"].fd)
        for slot in range(1, layout.SLOTS + 1):
            self.release_slot(slot)

    def _map(self, name: str, key: type[Key], value: type[Value]) -> Map[Key, Value]:
        found = self._compiled.maps[name]
        if (found.key_size, found.value_size) != (ctypes.sizeof(key), ctypes.sizeof(value)):
            raise BpfError(f"layout.py and layout.h disagree about the map {name}")
        return Map(found.fd, key, value)

    def release_slot(self, slot: int) -> None:
        push(self._compiled.maps["free_slots"].fd, c_uint32(slot))

    def load(self, name: str, kind: ProgramType, constant: int = 0) -> int:
        """The descriptor of program `name` with `constant` in it. It stays ours."""
        with self._lock:
            key = (name, kind, constant)
            if key not in self._loaded:
                fds = {each.fd_in_code: each.fd for each in self._compiled.maps.values()}
                code = relocated(self._compiled.code[name], fds, constant)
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
        self.notices.close()
        for fd in (*self._loaded.values(), *(each.fd for each in self._compiled.maps.values())):
            os.close(fd)
