"""What our decoder, the single-stepper and stock perf each make of one stream."""

import re
import shutil
from collections import defaultdict

import pytest

from tailsnap.agent.decode.pt import _stack
from tailsnap.agent.decode.pt.threads import decode_pt

from .programs import require
from .pt_streams import (
    entries,
    library,
    perf_script,
    snapshot_of,
    spaces_of,
)
from .stepping import true_stacks

x86_64_packets = pytest.importorskip("tailsnap.agent.decode.pt.x86_64_packets")


def decoded(snapshot):
    with spaces_of(snapshot) as spaces:
        return decode_pt(snapshot, spaces)


def our_branches(snapshot):
    """By thread, the kind, source and target of each call and return."""
    with spaces_of(snapshot) as spaces:
        threads = defaultdict(list)
        for key, run in x86_64_packets.read_branches(snapshot, spaces).runs:
            threads[key].append(run)
    kinds = {_stack.CALL: "call", _stack.RETURN: "return"}
    return {
        tid: [
            (kinds[code & _stack.KIND_MASK], source, target)
            for run in runs
            for code, source, target in zip(run[1::4], run[2::4], run[3::4], strict=True)
            if code & _stack.KIND_MASK in kinds
        ]
        for (_, tid), runs in threads.items()
    }


def true_branches(execution):
    return {
        tid: [
            ("call" if step.is_call else "return", step.ip, step.then)
            for step in steps
            if step.is_call or step.is_return
        ]
        for tid, steps in execution.steps.items()
    }


def perf_branches(snapshot, path):
    require(shutil.which("perf"), "perf")
    text = perf_script(snapshot, path, "--itrace=cre", "-F", "tid,flags,ip,addr")
    assert "error" not in text
    branches = {}
    for tid, kind, *ends in re.findall(r"(?m)^ *(\d+) +(call|return) +(\w+) => +(\w+)$", text):
        branches.setdefault(int(tid), []).append((kind, *(int(end, 16) for end in ends)))
    return branches


def own_functions(execution):
    named = execution.functions() | execution.functions(library())
    return {at: name for at, name in named.items() if re.fullmatch(r"(?!main)[a-z][a-z_]+", name)}


def our_stacks(calls, execution):
    names = set(own_functions(execution).values())
    return [
        tuple(name for name in stack if name in names)
        for _, stack, new in entries(calls)
        if new and stack[-1] in names
    ]


def stepped_stacks(execution, tid, keep=lambda index: True):
    stacks = true_stacks(execution.steps[tid], own_functions(execution))
    return [stack for index, stack in stacks if keep(index)]


def untailed(stacks):
    """Nothing tells of a tail call that was not seen: its target returns straight to the caller."""
    return [[name for name in stack if "hop" not in name] for stack in stacks]


def only_thread(execution):
    ((tid, steps),) = execution.steps.items()
    return tid, steps


def decode_one(execution, data, **more):
    tid, _ = only_thread(execution)
    threads = decoded(snapshot_of(execution, {tid: data}, **more))
    return threads.events[execution.pid, tid], threads.errors
