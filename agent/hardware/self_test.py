"""Traces a known workload through `tailsnap run`, and holds each trace against the truth."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from ...exporters.attributes import (
    BLOCKED,
    CALLS,
    DURATION,
    EVENT_PREFIX,
    MODE,
    RUNNABLE,
    TIME_BLOCKED,
)

WORKLOAD = Path(__file__).parents[1] / "workloads/selftest.bin"
# As in selftest.c.
SLOW_CALLS, COMPUTE_MS, SLEEP_MS, PAGES, STEPS = 5, 30, 20, 1009, 1009
DEPTH, BRANCHES = 100, 20_000_000
# More than most CPUs have registers for, beside the ticks and the kernel's watchdog.
_SHARED_EVENTS = (
    *("branches", "branch-misses", "instructions", "cache-references", "cache-misses"),
    *("L1-dcache-loads", "L1-dcache-load-misses", "dTLB-load-misses"),
)
_TIMEOUT = 120


@dataclass(frozen=True, slots=True)
class _Span:
    path: tuple[str, ...]  # names, from the root's to its own
    attributes: Mapping[str, Any]


_Trace = list[_Span]


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    options: tuple[str, ...]
    check: Callable[[list[_Trace]], Iterator[str]]  # yields what is wrong
    variant: str = ""  # of the workload


@dataclass(frozen=True, slots=True)
class CaseResult:
    problems: tuple[str, ...]
    folder: Path  # with its snapshots and log, for the caller to remove


def cases(supported: Mapping[str, bool]) -> list[Case]:
    """One for each mode that a node with these features offers."""
    callgraphs = ["dwarf", "fp", *(("lbr", "lbr-no-stitch") if supported["lbr"] else ())]
    offered = [Case(mode, ("--sampling", "--callgraph-mode", mode), _times) for mode in callgraphs]
    # These take the node's best mode.
    unfolded, best = ("--max-spans", "0"), _exact_calls if supported["intel_pt"] else _times
    if supported["intel_pt"]:
        offered.append(Case("intel_pt", unfolded, _exact_calls))
    offered.append(Case("many-threads", unfolded, best, "threads"))
    offered.append(Case("inner-uprobe", (*unfolded, "--trigger", "step"), best))
    offered.append(Case("deep-stack", (*unfolded, "--sampling"), _deep_stack, "deep"))
    offered.append(Case("page-faults", ("--events", "page-faults/period=1"), _faults))
    if supported["branch-misses"]:
        offered.append(Case("branch-misses", ("--events", "branch-misses"), _mispredictions))
    if supported.get("branches"):
        events = ",".join(name for name in _SHARED_EVENTS if supported.get(name))
        offered.append(Case("shared-counters", ("--events", events), _branches, "branches"))
    return offered


def run_case(case: Case) -> CaseResult:
    folder = Path(tempfile.mkdtemp(prefix=f"tailsnap-self-test-{case.name}-"))
    return CaseResult(tuple(_problems(case, folder)), folder)


def _problems(case: Case, folder: Path) -> Iterator[str]:
    output, log = folder / "traces.jsonl", folder / "tailsnap.log"
    command = [
        *(sys.executable, "-Pc", "from tailsnap.agent.cli.main import main; main()", "run"),
        *("--trigger", "handle", "--slower-than", f"{COMPUTE_MS + SLEEP_MS // 2}ms"),
        *("--quiet", "--output", str(output), "--debug-perf", "--working-directory", str(folder)),
        *(*case.options, "--", str(WORKLOAD), case.variant),
    ]
    # Nothing is sent to the node's collector, and the stacks that are kept hold no secrets.
    names = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR", "LANG")
    environment = {name: os.environ[name] for name in names if name in os.environ}
    with log.open("w") as file:
        try:
            run = subprocess.run(
                command, stdout=file, stderr=file, env=environment, timeout=_TIMEOUT
            )
        except subprocess.TimeoutExpired:
            yield f"tailsnap run did not end within {_TIMEOUT} s"
            return
    if run.returncode:
        yield f"tailsnap run exited with {run.returncode}: see {log.name}"
        return
    traces = _read_traces(output) if output.exists() else []
    # On a busy node a fast call can be slow too, but only the slow ones sleep.
    traces = [t for t in traces if any(int(s.attributes.get(TIME_BLOCKED, 0)) for s in t)]
    if len(traces) != SLOW_CALLS:
        yield f"{len(traces)} traces for {SLOW_CALLS} slow calls"
        return
    yield from case.check(traces)


def _times(traces: list[_Trace]) -> Iterator[str]:
    computing = _median(traces, DURATION, "compute")
    preempted = _median(traces, DURATION, "compute", RUNNABLE)
    asleep = _median(traces, DURATION, "rest", BLOCKED)
    yield from _compare("ms on the CPU in compute", (computing - preempted) / 1e6, COMPUTE_MS, 0.3)
    yield from _compare("ms blocked under rest", asleep / 1e6, SLEEP_MS, 0.3)


def _exact_calls(traces: list[_Trace]) -> Iterator[str]:
    modes = {span.attributes.get(MODE) for trace in traces for span in trace}
    if "intel_pt" not in modes:
        yield "it fell back to sampling"
    yield from _compare("calls of step", _median(traces, CALLS, "step"), STEPS, 0)
    yield from _times(traces)


def _deep_stack(traces: list[_Trace]) -> Iterator[str]:
    computing = [span for trace in traces for span in trace if span.path[-1] == "compute"]
    if wrong := [span for span in computing if span.path.count("descend") != DEPTH]:
        yield f"compute lay under {wrong[0].path.count('descend')} calls instead of {DEPTH}"
    yield from _times(traces)


def _branches(traces: list[_Trace]) -> Iterator[str]:
    found = _median(traces, EVENT_PREFIX + "branches", "branch")
    yield from _compare("branches in branch", found, BRANCHES, 0.3)


def _faults(traces: list[_Trace]) -> Iterator[str]:
    faults = _median(traces, EVENT_PREFIX + "page-faults", "touch_pages")
    yield from _compare("page faults in touch_pages", faults, PAGES, 0.02)


def _mispredictions(traces: list[_Trace]) -> Iterator[str]:
    misses = _median(traces, EVENT_PREFIX + "branch-misses", "compute")
    if not misses > _median(traces, EVENT_PREFIX + "branch-misses", "handle") / 2:
        yield f"{misses:.0f} branch misses in compute, which causes nearly all of them"


def _compare(what: str, found: float, truth: int, tolerance: float) -> Iterator[str]:
    if abs(found - truth) > tolerance * truth:
        yield f"{found:.0f} {what} instead of {truth}"


def _median(traces: list[_Trace], attribute: str, function: str, leaf: str = "") -> float:
    """Over the traces, of the attribute's sum on `function`, or on each `leaf` beneath it."""

    def value(span: _Span) -> int:
        if function not in span.path or span.path[-1] != (leaf or function):
            return 0
        unstated = 1 if attribute == CALLS else 0
        return int(span.attributes.get(attribute, unstated))

    return median(sum(map(value, trace)) for trace in traces)


def _read_traces(path: Path) -> list[_Trace]:
    spans = [
        span
        for line in path.read_text().splitlines()
        for resource in json.loads(line).get("resourceSpans", ())
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
    by_id = {span["spanId"]: span for span in spans}

    def names(span: dict[str, Any] | None) -> tuple[str, ...]:
        return (*names(by_id.get(span.get("parentSpanId"))), span["name"]) if span else ()

    traces: dict[str, _Trace] = {}
    for span in spans:
        values = {each["key"]: next(iter(each["value"].values())) for each in span["attributes"]}
        traces.setdefault(span["traceId"], []).append(_Span(names(span), values))
    return list(traces.values())
