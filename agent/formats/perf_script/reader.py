"""Reads the text that `perf script` prints: branches, sampled stacks and counter samples."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from ...decode.pt.branches import Branches
from ...errors import InputError
from ...model.call_events import Frame
from ...model.snapshot import CallgraphMode, Mode, Sample, Snapshot, Stack, Thread, Wait
from .branches import BranchLines
from .lines import numbered_lines, too_large
from .names import MAX_NAME, HashLines, NamedThread, as_written
from .syntax import (
    EVENT,
    SIDE_BAND,
    SOURCE_LINE,
    TRACE_ERROR,
    Location,
    event_name,
    location,
    nanoseconds,
    sample_location,
)

MAX_SAMPLES = 5_000_000
MAX_DEPTH = 8192
_PATIENCE = 100  # lines that mean nothing, before the first that does
_CLOCKS = ("cpu-clock", "task-clock")  # their periods are nanoseconds
_TICKS = (*_CLOCKS, "cycles", "cpu-cycles")
# What perf makes of PT packets that are not branches.
_PACKETS = ("psb", "cbr", "mwait", "pwre", "pwrx", "exstop", "evt", "iflag", "ptwrite")
_KERNEL = 1 << 63


class Names:
    """Text can give one address several names, so its stacks hold keys into this instead."""

    def __init__(self) -> None:
        self._keys: dict[Frame, int] = {}
        self._frames: list[Frame] = []

    def key(self, frame: Frame) -> int:
        if frame not in self._keys:
            self._frames.append(frame)
            self._keys[frame] = len(self._frames)
        return self._keys[frame]

    def frames(self, pid: int, key: int) -> tuple[Frame, ...]:
        return (self._frames[key - 1],)


@dataclass(frozen=True, slots=True)
class PerfScript:
    snapshot: Snapshot
    names: Names
    branches: Branches
    warnings: tuple[str, ...]


def read_perf_script(path: Path, progress: Callable[[int], None] | None = None) -> PerfScript:
    """`progress` is told how many bytes of the file have been read."""
    reader, warnings = _read(path, progress, frozenset())
    if commented_out := reader.hashes.commented_out():
        reader, warnings = _read(path, progress, commented_out)
    return reader.finish(warnings)


def _read(
    path: Path, progress: Callable[[int], None] | None, commented_out: frozenset[NamedThread]
) -> tuple["_Reader", list[str]]:
    reader, warnings = _Reader(commented_out), list[str]()
    skipped = first_skipped = 0
    has_files = False
    for number, raw in numbered_lines(path, warnings, progress):
        line = " ".join(raw.split())
        has_files |= line.endswith(")")
        if not line:
            continue
        if line.startswith("#") and reader.hashes.is_comment(line, raw):
            reader.add_comment(line)
        elif has_files and not raw.endswith("\n") and _is_cut(line):
            warnings.append(f"{path} is cut short in line {number:,}, which was skipped")
        elif not reader.add(line, raw):
            skipped, first_skipped = skipped + 1, first_skipped or number
            if skipped > _PATIENCE and not reader.threads:
                break
    if not reader.threads and (skipped or warnings):
        raise InputError(
            f"{path}, line {first_skipped or 1}: this is neither a perf.data nor `perf script` text"
            " with a thread and a time on each event",
            "Give the perf.data itself, or print it with: perf script --ns -F +pid",
        )
    if skipped:
        count = "1 line was" if skipped == 1 else f"{skipped:,} lines were"
        warnings.append(f"{path}: {count} not understood, the first being line {first_skipped:,}")
    return reader, warnings


def _is_cut(line: str) -> bool:
    return not line.endswith(")") and not TRACE_ERROR.match(line)


class _Reader:
    def __init__(self, commented_out: frozenset[NamedThread]) -> None:
        self.threads: dict[tuple[int, int], tuple[str, str]] = {}  # its last name, and that line
        self.hashes = HashLines(commented_out)
        self._is_indented = False  # the stack being read
        self._names, self._branches = Names(), BranchLines()
        self._samples: list[Sample] = []
        self._stacks: dict[Stack, Stack] = {}  # so that equal stacks share their memory
        self._event: re.Match[str] | None = None  # the sample whose stack is being read
        self._chain: list[Location] = []
        self._waits: list[Wait] = []
        self._away: dict[tuple[int, int], tuple[int, bool]] = {}  # since when; whether preempted
        self._lacks_pids = self._lacks_periods = self._has_losses = False

    def add(self, line: str, raw: str) -> bool:
        """Whether the line was understood."""
        if event := EVENT.fullmatch(line):
            self._end_sample()
            return self._add_event(event, raw)
        if error := TRACE_ERROR.match(line):
            self._end_sample()
            key = self._key(error, with_pid=not self._lacks_pids)
            self._branches.add_error(
                key, nanoseconds(error), int(error["ip"], 16), int(error["code"])
            )
            return True
        if self._event and (place := location(line)):
            if self._chain and self._is_indented and len(line) < MAX_NAME and not raw[0].isspace():
                return False  # the start of a name with a line break in it
            self._is_indented = raw[0].isspace()
            if len(self._chain) == MAX_DEPTH:
                raise too_large(f"{MAX_DEPTH:,} frames in one stack")
            self._chain.append(place)
            return True
        return bool(self.threads and SOURCE_LINE.fullmatch(line))

    def add_comment(self, line: str) -> None:
        if EVENT.fullmatch(line.lstrip("# ")):
            self._end_sample()  # so that the stack of an event commented out joins no other

    def finish(self, warnings: list[str]) -> PerfScript:
        self._end_sample()
        if self._lacks_pids and len(self.threads) > 1:
            warnings.append("the text has no process IDs (-F +pid), so each thread is a process")
        if self._lacks_periods:
            warnings.append("the text has no periods (-F +period), so each sample counts as 1")
        if self._has_losses:
            warnings.append("perf lost records while recording; a larger --mmap-pages avoids that")
        branches = self._branches.finish()
        snapshot = Snapshot(
            Mode.INTEL_PT if branches.runs else Mode.SAMPLING,
            CallgraphMode.FP,
            threads=tuple(Thread(*key, as_written(*name)) for key, name in self.threads.items()),
            samples=sorted(self._samples, key=attrgetter("time")),
            waits=tuple(wait for wait in self._waits if (wait.pid, wait.tid) in self.threads),
        )
        return PerfScript(snapshot, self._names, branches, tuple(warnings))

    def _key(self, match: re.Match[str], with_pid: bool = True) -> tuple[int, int]:
        return int((with_pid and match["pid"]) or match["tid"]), int(match["tid"])

    def _add_event(self, event: re.Match[str], raw: str) -> bool:
        key, rest = self._key(event), event["rest"]
        name = event_name(event["event"] or "")
        if record := SIDE_BAND.match(event["event"] or rest):
            self._add_side_band(record, key, nanoseconds(event))
        if record or name in _PACKETS:
            return True
        self._lacks_pids |= not event["pid"]
        if name in ("branches", "") and " => " in rest:
            if not self._branches.add(key, nanoseconds(event), rest):
                return False
        else:
            self._event = event
        self.threads[key] = event["name"] or "", raw
        self.hashes.note(event)
        return True

    def _add_side_band(self, record: re.Match[str], key: tuple[int, int], time: int) -> None:
        """perf has already put the other kinds to use."""
        way = (record["way"] or "").upper()
        self._has_losses |= bool(record["lost"])
        if way == "OUT":
            self._away[key] = time, bool(record["preempted"])
        elif way == "IN" and key in self._away:
            if len(self._waits) == MAX_SAMPLES:
                raise too_large(f"{MAX_SAMPLES:,} context switches")
            start, preempted = self._away.pop(key)
            self._waits.append(Wait(*key, start, start if preempted else time, time))

    def _end_sample(self) -> None:
        event, chain = self._event, self._chain
        if event is None:
            return
        self._event, self._chain = None, []
        if len(self._samples) == MAX_SAMPLES:
            raise too_large(f"{MAX_SAMPLES:,} samples")
        if not chain and (place := sample_location(event["rest"])):
            chain = [place]
        user = tuple(self._names.key(at.frame) for at in chain if 0 < at.address < _KERNEL)
        kernel = tuple(self._names.key(at.frame) for at in chain if at.address >= _KERNEL)
        stack = Stack(user[0] if user else 0, user, kernel)
        name, period = event_name(event["event"] or ""), int(event["period"] or 0)
        counter = None if not name or name in _TICKS else name
        if counter and not event["period"]:
            period = 1
            self._lacks_periods |= ":" not in name  # a tracepoint's is always 1
        elif not counter and name not in _CLOCKS:
            period = 0
        self._samples.append(
            Sample(
                nanoseconds(event),
                *self._key(event),
                self._stacks.setdefault(stack, stack),
                period,
                counter,
                max(int(event["cpu"] or 0), 0),
            )
        )
