"""From a snapshot to profiles."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Self

from ..binaries.files import Files
from ..model.call_events import CallEvents
from ..model.profile import Profile
from ..model.snapshot import Call, Region, Sample, Snapshot, Thread
from ..runtimes import registry
from ..runtimes.memory import ProcessMemory
from .address_space import AddressSpace
from .loop_timers import without_timers
from .profiles import call_profile, thread_profile
from .pt.threads import PtThreads, decode_pt
from .room import Room
from .stacks import MappedSymbols, StackReader, Symbols
from .thread_samples import ThreadKey, ThreadSamples, gather
from .trigger_calls import find_calls

_KERNEL_PID = -1


class Decoder:
    """Reads the samples once, keeping no stack's bytes, and then makes profiles one at a time."""

    def __init__(
        self,
        snapshot: Snapshot,
        symbols: Symbols,
        exact: PtThreads | None,
        samples: Iterable[Sample],
        include_kernel: bool,
        all_frames: bool = False,
        room: Room | None = None,
    ) -> None:
        self.memory: ProcessMemory | None = None
        self._snapshot = snapshot
        self._stacks = StackReader(snapshot, symbols, include_kernel, all_frames)
        self._room = room or Room()
        self._samples = gather(snapshot, samples, self._stacks, self._room)
        self._folded = exact.folded if exact else frozenset()
        self._exact: dict[ThreadKey, CallEvents] = {}
        self.errors: Counter[str] = self._stacks.errors
        if exact:
            self._exact = {key: calls for key, calls in exact.events.items() if calls.events}
            self.errors.update(exact.errors)

    @classmethod
    def of_files(
        cls,
        snapshot: Snapshot,
        files: Files,
        samples: Iterable[Sample],
        include_kernel: bool,
        all_frames: bool = False,
        room: Room | None = None,
    ) -> Self:
        regions: dict[int, list[Region]] = defaultdict(list)
        for region in snapshot.regions:
            regions[region.pid].append(region)

        loaded = snapshot.interpreter
        memory = ProcessMemory(loaded, files) if loaded else None
        weaver = registry.weaver(loaded, memory) if loaded and memory else None

        @cache
        def spaces(pid: int) -> AddressSpace:
            own = weaver if loaded and loaded.pid == pid else None
            return AddressSpace(regions[pid] + regions[_KERNEL_PID], files, own)

        if loaded and weaver:
            waits = weaver.explain_all(snapshot.waits, spaces(loaded.pid).native_unwinder)
            # Intel PT sees only the interpreter's machinery, so the frames come from samples.
            snapshot = replace(snapshot, waits=tuple(waits), pt=None)
        exact = decode_pt(snapshot, spaces, room) if snapshot.pt else None
        symbols = MappedSymbols(spaces)
        decoder = cls(snapshot, symbols, exact, samples, include_kernel, all_frames, room)
        decoder.memory = memory
        return decoder

    def is_empty(self) -> bool:
        return not (self._snapshot.call or self._samples or self._exact)

    def has_durations(self) -> bool:
        """Whether anything measures time: a counter's samples do not, nor any without times."""
        if self._snapshot.call or self._exact:
            return bool(self._snapshot.call) or any(
                calls.events[-2] > calls.events[0] for calls in self._exact.values()
            )
        return any(
            any(tick.time for tick in each.ticks) or any(wait.end for wait, _ in each.waits)
            for each in self._samples.values()
        )

    def function_names(self) -> set[str]:
        tables = self._stacks.index.frames, *(calls.frames for calls in self._exact.values())
        return {frame.name for frames in tables for frame in frames}

    def profiles(self, slower_than: int | None = None) -> Iterator[Profile]:
        """The snapshot's call; or the calls of the triggers, in order of time; or each thread."""
        triggers = self._room.triggers
        if self._snapshot.call:
            yield self._call_profile(self._snapshot.call)
        elif triggers:
            found = [
                find_calls(thread, trigger, slower_than)
                for thread in self._thread_profiles()
                for trigger in triggers
            ]
            yield from heapq.merge(*found, key=lambda profile: profile.call.start)
        else:
            yield from self._thread_profiles()

    def _call_profile(self, call: Call) -> Profile:
        key, stacks = (call.thread.pid, call.thread.tid), self._stacks
        samples = self._samples.get(key, ThreadSamples())
        if call.shared_stretches:
            samples = without_timers(samples, call.shared_stretches, stacks.index.frames)
        exact = self._exact.get(key)
        profile = call_profile(self._snapshot, call, samples, exact, stacks.index, self._room)
        # Reading the callers' stack may be what shows the trigger's frame.
        callers = stacks.callers()
        return self._marked(replace(profile, function=stacks.trigger_frame(), callers=callers), key)

    def _thread_profiles(self) -> Iterator[Profile]:
        snapshot, index = self._snapshot, self._stacks.index
        threads = {(thread.pid, thread.tid): thread for thread in snapshot.threads}
        wanted = {at for at, frame in enumerate(index.frames) if self._room.is_trigger(frame)}
        for key in sorted(self._samples.keys() | self._exact.keys()):
            samples = self._samples.get(key, ThreadSamples())
            if self._room.triggers:
                samples = samples.with_guesses_cut_at(wanted)
            thread = threads.get(key) or Thread(*key, "")
            exact = self._exact.get(key)
            profile = thread_profile(snapshot, thread, samples, exact, index, self._room)
            yield self._marked(profile, key)

    def _marked(self, profile: Profile, key: ThreadKey) -> Profile:
        is_folded = profile.is_folded or key in self._folded or self._stacks.is_shortened
        return replace(profile, is_folded=is_folded)
