"""What must hold of python_stacks.py under any interpreter. One run serves every check."""

import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from .otlp import read_traces
from .programs import TAILSNAP, TARGETS
from .pythons import compared, own_record, traced_workload

SCENARIOS = ("mixed", "mixed thread", "churn", "collect", "contend", "abyss")


@dataclass
class Scenarios:
    traces: dict
    directory: Path
    log: str


def run_scenarios(interpreter, directory, *options, **how):
    """In a forked child, which is gone before any check."""
    keep = "--debug-perf", "--working-directory", directory
    how.setdefault("first", ["fork"])
    with traced_workload(interpreter, directory, *keep, *options, **how) as (process, tailsnap):
        for scenario in SCENARIOS:
            process.ask(scenario)
        traces = dict(zip(SCENARIOS, tailsnap.traces(len(SCENARIOS)), strict=True))
        return Scenarios(traces, directory, tailsnap.log())


def stacks_equal_the_interpreters_own(run):
    pairs = list(compared(run.directory))
    # Beyond its limit a walk says that it is cut short, and `deep_stacks_are_marked` checks that.
    pairs = [(ours, theirs) for ours, theirs in pairs if len(theirs) < 200]
    wrong = Counter(str((ours, theirs)) for ours, theirs in pairs if ours != theirs)
    print(f"{len(pairs) - wrong.total()} of {len(pairs)} stacks are equal")
    assert len(pairs) > 200
    assert wrong.total() <= len(pairs) / 100, wrong.most_common(3)
    seen = {name for ours, _ in pairs for name, _, _ in ours}
    assert seen >= {"Cart.total.<locals>.discount", "Cart.größe", "Cart.合计", "produce", "fetch"}


def freed_code_keeps_its_own_name(run):
    made = [pair for pair in compared(run.directory) if pair[1][0][0] == "churn"]
    assert len({theirs[1] for _, theirs in made}) > 20
    assert [ours for ours, _ in made] == [theirs for _, theirs in made]


def c_frames_stand_among_pythons_and_the_interpreters_are_hidden(run):
    trace = run.traces["mixed"]
    assert trace.find("mixed", "through_c", "relay", "inner", "burn"), trace
    assert not any("_PyEval" in name or "python3" in name for name in trace.names()), trace
    [inner, *_] = trace.find("inner")
    source = TARGETS / "python_stacks.py"
    assert inner.attributes["code.file.path"] == str(source)
    assert (
        source.read_text().splitlines()[inner.attributes["code.line.number"] - 1] == "def inner():"
    )


def a_wait_and_the_callers_have_python_frames(run):
    assert run.traces["mixed"].find("Cart.合计", "burn", "[blocked]")
    callers = run.traces["mixed"].attributes["code.stacktrace"].splitlines()
    names = [line.split()[0] for line in callers]
    assert [name for name in names if name in ("call", "serve", "<module>", "mixed", "burn")] == [
        "call",
        "serve",
        "<module>",
    ], callers


def a_collection_is_gc(run):
    trace = run.traces["collect"]
    assert trace.time_in("collect", "gc") > trace.duration / 2, trace
    assert "gc" not in run.traces["mixed"].names()


def a_wait_for_the_gil_names_its_holder(run):
    [hog] = [tid for tid, _, _, stack in own_record(run.directory) if not stack]
    waits = [span.attributes for span in run.traces["contend"].find("contend", "[blocked]")]
    held = [each for each in waits if "hog" in each.get("tailsnap.wait.waker_stack", "").split()]
    gil = [each for each in held if each["tailsnap.wait.reason"] == "gil"]
    assert len(gil) >= 3, waits
    assert all(each["tailsnap.wait.waker"].endswith(f"[{hog}]") for each in gil), gil


def deep_stacks_are_marked(run):
    assert run.traces["abyss"].find("[decode error]", "descend", "burn")


def a_kept_snapshot_shows_all_frames_when_asked(run):
    output = run.directory / "all.jsonl"
    snapshot = min(run.directory.glob("snapshot-*/perf.data"))
    subprocess.run(
        [TAILSNAP, "decode", snapshot, "--all-frames", "--max-spans", "0", "--quiet", "-o", output],
        check=True,
    )
    [trace] = read_traces(output)
    assert trace.find("through_c", "_PyEval_EvalFrameDefault", "relay", "inner"), trace


ALL = (
    stacks_equal_the_interpreters_own,
    freed_code_keeps_its_own_name,
    c_frames_stand_among_pythons_and_the_interpreters_are_hidden,
    a_wait_and_the_callers_have_python_frames,
    a_collection_is_gc,
    a_wait_for_the_gil_names_its_holder,
    deep_stacks_are_marked,
    a_kept_snapshot_shows_all_frames_when_asked,
)
