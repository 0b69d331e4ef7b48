"""What only the names on stacks can tell of a wait: a better reason, and where its waker was."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...exporters.text import printable
from ..model.snapshot import Wait, WaitReason, WakerSample, WakerState
from ..runtimes import registry
from .paths import Path
from .stacks import StackReader

_LEAST_SEEN = 0.25  # of a wait, for the samples of its waker to speak for it
_MAX_FRAMES = 64
_NAME_LENGTH = 256


def explained(wait: Wait, path: Path | None, stacks: StackReader) -> Wait:
    """`path` is where it waited."""
    if wait.reason is None:
        return wait
    frames, samples = stacks.index.frames, wait.waker_samples
    seen = [each for each in samples if each.length]
    if sum(each.length for each in seen) < _LEAST_SEEN * (wait.woken - wait.start):
        seen = []
    functions = [frames[number].name for number in reversed(path or ())]
    wait = with_runtimes_reason(wait, functions, _main_peer(seen))
    waking = [each for each in samples if not each.length]
    # A timeout's wait has samples only because the next had, and they matter only to a lock.
    if wait.reason in (WaitReason.TIMER, WaitReason.NETWORK) or not (seen or waking):
        return replace(wait, waker_samples=())
    state = WakerState.WAKING
    where: Path = ()
    if seen:
        state, where = main_place([(s.state, stacks.outside_path(s), s.length) for s in seen])
    if waking and not where:  # stacks that were cut short may have no root in common
        nearest = min(waking, key=lambda each: abs(each.time - wait.woken))
        state, where = WakerState.WAKING, stacks.outside_path(nearest)
    names = [printable(frames[number].name, _NAME_LENGTH) for number in where[::-1][:_MAX_FRAMES]]
    return replace(
        wait, waker_samples=(), waker_stack="\n".join(names), waker_state=state if names else None
    )


def with_runtimes_reason(wait: Wait, functions: Sequence[str], wakers_peer: str) -> Wait:
    answers = (each.explain_wait(wait, functions, wakers_peer) for each in registry.RUNTIMES)
    return next(filter(None, answers), wait)


def main_place(samples: Sequence[tuple[WakerState, Path, int]]) -> tuple[WakerState, Path]:
    """The deepest calls that were open for over half of the time, and what most of that went on."""
    # A stack that was cut short gets the callers that another shows for its outermost function.
    callers = {path[at]: path[:at] for _, path, _ in samples for at in range(len(path) - 1, 0, -1)}
    samples = [
        (state, callers.get(path[0], ()) + path if path else path, length)
        for state, path, length in samples
    ]
    half, depth = sum(length for _, _, length in samples) / 2, 0
    while True:
        callees: Counter[Path] = Counter()
        for _, path, length in samples:
            callees[path[depth : depth + 1]] += length
        [(callee, length)] = callees.most_common(1)
        if not callee or length <= half:
            break
        samples = [each for each in samples if each[1][depth : depth + 1] == callee]
        depth += 1
    states: Counter[WakerState] = Counter()
    for state, _, length in samples:
        states[state] += length
    return states.most_common(1)[0][0], samples[0][1][:depth]


def _main_peer(samples: Sequence[WakerSample]) -> str:
    peers: Counter[str] = Counter()
    for each in samples:
        peers[each.peer] += each.length
    return next((peer for peer, length in peers.items() if 2 * length > peers.total()), "")
