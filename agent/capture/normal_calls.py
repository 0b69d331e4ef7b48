"""The kernel's sample of fast calls, and the normal call that each program's share averages to.

A sample is decoded only once a slow call of its program needs it, so with nothing slow there is
no decoder. Samples are in neither the ledger nor the rate limit.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby

from ...bpf.layout import LEARNING, CallFlag
from ..model.normal import NormalCall
from .capture import Capture

SAMPLE_BYTES = 128 << 10  # of one call's records, after thinning
_ALL_SAMPLES_BYTES = 16 << 20
_SAMPLES = 64  # of one program
_PROGRAMS = 256
_FRESH_STARTS = 16  # programs of one trigger that each get a quick first sample
_STALE_SECONDS = 600
_IDENTITY = (
    *("process.executable.path", "service.name", "service.namespace", "service.version"),
    *("k8s.namespace.name", "k8s.container.name", "k8s.deployment.name"),
)

# Adds calls of one process to an average.
Learn = Callable[[NormalCall, Sequence[Capture]], Awaitable[NormalCall]]


@dataclass(eq=False, slots=True)
class _Program:
    normal: NormalCall = field(default_factory=NormalCall)
    samples: deque[Capture] = field(default_factory=deque)
    sampled_at: float = 0


class NormalCalls:
    def __init__(self, learn: Learn) -> None:
        self._learn = learn
        self._programs: OrderedDict[tuple[object, ...], _Program] = OrderedDict()
        self._bytes = 0
        self._in_demand: dict[_Program, int] = {}  # with the threshold of its latest slow call
        self._gone: set[int] = set()

    def add(self, sample: Capture) -> bool:
        """Returns whether it is the first of a program that should have more soon."""
        key = _key(sample)
        is_new = key not in self._programs
        program = self._programs.setdefault(key, _Program())
        self._programs.move_to_end(key)
        sample.files.retain()
        program.samples.append(sample)
        program.sampled_at = time.monotonic()
        self._bytes += sample.size
        if len(program.samples) > _SAMPLES:
            self._drop(program.samples.popleft())
        if len(self._programs) > _PROGRAMS:
            self._drop(*self._take(self._programs.popitem(last=False)[1]))
        while self._bytes > _ALL_SAMPLES_BYTES:
            fullest = max(self._programs.values(), key=lambda each: len(each.samples))
            self._drop(fullest.samples.popleft())
        return is_new and 1 < sum(each[0] == key[0] for each in self._programs) <= _FRESH_STARTS

    async def for_slow_call(self, capture: Capture) -> NormalCall:
        """It waits for samples to be decoded only if the average is missing or out of date."""
        if not capture.call or not (program := self._programs.get(_key(capture))):
            return NormalCall()
        # Under `overdue` no samples come, and those from before grow old.
        is_hidden = capture.ending and capture.ending.call.flags & CallFlag.END_HIDDEN
        if is_hidden and time.monotonic() - program.sampled_at > _STALE_SECONDS:
            return NormalCall()
        self._in_demand[program] = threshold = capture.call.threshold or LEARNING
        waiting = len(program.samples)
        if waiting >= min(program.normal.calls, _SAMPLES) or not program.normal.is_known:
            await self._update(program, threshold)
        return program.normal

    async def catch_up(self) -> bool:
        """For when no slow call is waiting. Returns whether there may be more to do."""
        if not self._in_demand:
            self.release_gone()
            return False
        program, threshold = self._in_demand.popitem()
        if len(program.samples) * 16 >= program.normal.calls:  # a batch costs less than its parts
            await self._update(program, threshold)
        return True

    def process_gone(self, pid: int) -> None:
        """Its samples hold its files open, until `release_gone`."""
        self._gone.add(pid)

    def release_gone(self) -> None:
        gone, self._gone = self._gone, set()
        for program in self._programs.values() if gone else ():
            for sample in self._take(program):
                if sample.threads[0].pid in gone:
                    self._drop(sample)
                else:
                    program.samples.append(sample)

    def close(self) -> None:
        while self._programs:
            self._drop(*self._take(self._programs.popitem()[1]))

    async def _update(self, program: _Program, threshold: int) -> None:
        samples = self._take(program)
        with ExitStack() as stack:
            stack.callback(self._drop, *samples)
            # While a threshold is being learned, slow calls are sampled too.
            fast = [s for s in samples if s.call and s.call.end - s.call.start <= threshold]
            fast.sort(key=lambda sample: id(sample.files))
            for _, of_process in groupby(fast, lambda sample: sample.files):
                program.normal = await self._learn(program.normal, list(of_process))

    @staticmethod
    def _take(program: _Program) -> list[Capture]:
        samples = list(program.samples)
        program.samples.clear()
        return samples

    def _drop(self, *samples: Capture) -> None:
        for sample in samples:
            self._bytes -= sample.size
            sample.files.release()


def _key(capture: Capture) -> tuple[object, ...]:
    assert capture.call
    resource = capture.resource()
    return capture.call.trigger, capture.call.function, *map(resource.get, _IDENTITY)
