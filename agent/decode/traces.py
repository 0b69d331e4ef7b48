"""From a snapshot to traces."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

from ...exporters.model import Trace
from ..binaries.files import Files
from ..config.settings import DEFAULT_MAX_SPANS
from ..model.call_events import CallEvents
from ..model.snapshot import Call, Region, Sample, Snapshot, Thread
from ..tree.folding import FrameTable
from .address_space import AddressSpace
from .assembly import MAX_CALLERS, assemble, code_attributes
from .evidence import Evidence, ThreadKey, gather
from .function_names import names_function
from .history import History, call_history, thread_history
from .pt.threads import PtThreads, decode_pt
from .root_span import thread_call
from .stacks import MappedSymbols, StackReader, Symbols
from .trigger_calls import find_calls

_KERNEL_PID = -1


@dataclass(frozen=True, slots=True)
class DecodeOptions:
    max_spans: int = DEFAULT_MAX_SPANS
    trigger: str | None = None  # this and `slower_than` are for snapshots without a call
    slower_than: int | None = None
    include_kernel: bool = False


@dataclass(frozen=True, slots=True)
class Decoded:
    traces: tuple[Trace, ...]
    errors: Mapping[str, int]  # by a reason fit for a metric label


def decode(snapshot: Snapshot, files: Files, options: DecodeOptions) -> Decoded:
    decoder = Decoder.of_files(snapshot, files, snapshot.samples, options.include_kernel)
    triggers = [options.trigger] if options.trigger else []
    traces = decoder.traces(options.max_spans, triggers, options.slower_than)
    return Decoded(tuple(trace for _, trace in traces), dict(decoder.errors))


class Decoder:
    """Reads the samples once, keeping no stack's bytes, and then makes traces one at a time."""

    def __init__(
        self,
        snapshot: Snapshot,
        symbols: Symbols,
        exact: PtThreads | None,
        samples: Iterable[Sample],
        include_kernel: bool,
    ) -> None:
        self._snapshot = snapshot
        self._stacks = StackReader(snapshot, symbols, include_kernel)
        self._evidence = gather(snapshot, samples, self._stacks)
        self._exact: dict[ThreadKey, CallEvents] = {}
        self.errors: Counter[str] = self._stacks.errors
        if exact:
            self._exact = {key: calls for key, calls in exact.events.items() if calls.events}
            self.errors.update(exact.errors)

    @classmethod
    def of_files(
        cls, snapshot: Snapshot, files: Files, samples: Iterable[Sample], include_kernel: bool
    ) -> Self:
        regions: dict[int, list[Region]] = defaultdict(list)
        for region in snapshot.regions:
            regions[region.pid].append(region)

        @cache
        def spaces(pid: int) -> AddressSpace:
            return AddressSpace(regions[pid] + regions[_KERNEL_PID], files)

        exact = decode_pt(snapshot, spaces) if snapshot.pt else None
        return cls(snapshot, MappedSymbols(spaces), exact, samples, include_kernel)

    def is_empty(self) -> bool:
        return not (self._snapshot.call or self._evidence or self._exact)

    def has_durations(self) -> bool:
        """Whether anything measures time: a counter's samples do not, nor any without times."""
        if self._snapshot.call or self._exact:
            return bool(self._snapshot.call) or any(
                calls.events[-2] > calls.events[0] for calls in self._exact.values()
            )
        return any(
            any(tick.time for tick in each.ticks) or any(wait.end for wait, _ in each.waits)
            for each in self._evidence.values()
        )

    def function_names(self) -> set[str]:
        tables = self._stacks.index.frames, *(calls.frames for calls in self._exact.values())
        return {frame.name for frames in tables for frame in frames}

    def histories(self, triggers: Sequence[str] = ()) -> Iterator[tuple[Thread, History]]:
        snapshot, index = self._snapshot, self._stacks.index
        if call := snapshot.call:
            key = call.thread.pid, call.thread.tid
            evidence = self._evidence.get(key, Evidence())
            yield call.thread, call_history(snapshot, call, evidence, self._exact.get(key), index)
            return
        threads = {(thread.pid, thread.tid): thread for thread in snapshot.threads}
        wanted = {
            number
            for number, frame in enumerate(index.frames)
            if any(names_function(trigger, frame.name) for trigger in triggers)
        }
        for key in sorted(self._evidence.keys() | self._exact.keys()):
            evidence = self._evidence.get(key, Evidence())
            if triggers:
                evidence = evidence.with_guesses_cut_at(wanted)
            history = thread_history(snapshot, evidence, self._exact.get(key), index)
            yield threads.get(key) or Thread(*key, ""), history

    def traces(
        self, max_spans: int, triggers: Sequence[str] = (), slower_than: int | None = None
    ) -> Iterator[tuple[Thread, Trace]]:
        """The snapshot's call; or the calls of `triggers`, in order of time; or each thread."""
        if self._snapshot.call:
            call = self._snapshot.call
            yield call.thread, self._call_trace(call, max_spans)
        elif triggers:
            found = [
                self._trigger_traces(thread, history, trigger, slower_than, max_spans)
                for thread, history in self.histories(triggers)
                for trigger in triggers
            ]
            yield from heapq.merge(*found, key=lambda each: each[1].root.start)
        else:
            for thread, history in self.histories():
                call = thread_call(thread, history.start, history.end)
                table = FrameTable(history.calls.frames)
                yield thread, assemble(self._snapshot, call, history, table, max_spans, {})

    def _call_trace(self, call: Call, max_spans: int) -> Trace:
        [(_, history)] = self.histories()
        callers = self._stacks.callers()
        extra = code_attributes(self._stacks.trigger_frame(), callers)
        table = FrameTable(history.calls.frames)
        return assemble(self._snapshot, call, history, table, max_spans, extra)

    def _trigger_traces(
        self, thread: Thread, history: History, trigger: str, slower_than: int | None, limit: int
    ) -> Iterator[tuple[Thread, Trace]]:
        table = FrameTable(history.calls.frames)
        for found in find_calls(history, thread, trigger, slower_than, MAX_CALLERS + 1):
            extra = dict(code_attributes(found.frame, found.callers))
            if found.estimated:
                extra["tailsnap.estimated"] = True
            yield thread, assemble(self._snapshot, found.call, found.history, table, limit, extra)
