"""The stack tracker, on branches written by hand."""

from array import array

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.pt_streams import outline
from tailsnap.agent.decode.pt import _stack
from tailsnap.agent.decode.pt.branches import Branches, Functions
from tailsnap.agent.decode.pt.threads import track
from tailsnap.agent.model.call_events import LEAVE, Frame


def tracked(script):
    """Each step is `KIND [SOURCE_OFFSET] [FUNCTION+OFFSET]`. A name with k_ is the kernel's."""
    branches, records, here = Branches(Functions(), []), array("Q"), 0
    for time, step in enumerate(script.split(";"), 1):
        kind, *words = step.split()
        source = here + int(words.pop(0)) if words and words[0].isdigit() else 0
        code, target = getattr(_stack, kind.upper()), 0
        if words:
            name, _, offset = words[0].partition("+")
            code |= branches.functions.code(Frame(name)) | _stack.AT_START * (not offset)
            here = (1 + branches.functions.number(Frame(name))) << 12 | name.startswith("k_") << 63
            target = here + int(offset or 0)
        records.extend((time, code, source, target))
    branches.runs.append(((1, 1), memoryview(records)))
    return track(branches).events[1, 1]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        pytest.param(
            "resume c+9; return b+5; call 20 d; return b+25; return a+5",
            "~a(~b(~c d))",
            id="returns past the start reveal the callers",
        ),
        pytest.param(
            "resume a; call 0 b; jump c; jump d; return a+5; call 20 e",
            "a(b(c(d)) e)",
            id="a tail call lies inside its caller",
        ),
        pytest.param(
            "resume a; call 0 b; jump c; jump d; jump c; jump d; return a+5",
            "a(b(c(d d)))",
            id="tail calls in a circle do not deepen the stack",
        ),
        pytest.param(
            "resume a; call 0 b@plt; jump _dl_runtime_resolve; call 0 fix;"
            "return _dl_runtime_resolve+5; jump b; return a+5",
            "a(_dl_runtime_resolve(fix) b)",
            id="lazy binding comes before the callee",
        ),
        pytest.param(
            "resume c+9; call 0 longjmp; jump a+50; call 60 d",
            "~c(longjmp) ~a(d)",
            id="a jump to an unknown frame claims no callers",
        ),
        pytest.param(
            "resume a; call 0 b; stop 30; resume handler; return restore+1; stop 5; resume b+30;"
            "return a+5",
            "a(b([untraced] handler restore([untraced])))",
            id="a signal handler runs inside what it interrupted",
        ),
        pytest.param(
            "resume a; call 0 b; call 0 c; error 9; resume c+40; return b+5; return a+5",
            "a(b(c([decode error])))",
            id="frames that outlast a gap stay whole",
        ),
        pytest.param(
            "resume a; call 0 b; call 0 c; error 9; resume c+40; return d+5; return a+45",
            "a(b(c([decode error])) ~d(~c))",
            id="the same function after a gap can have another caller",
        ),
        pytest.param(
            "resume a; call 0 b; error 9; resume c+40; call 50 d",
            "a(b([decode error])) ~c(d)",
            id="what never returns after a gap gets no callers",
        ),
        pytest.param(
            "resume b+1; call 10 c; error 9; resume c+40; return b+15; return a+5",
            "~a(~b(c([decode error])))",
            id="a caller found after a gap holds what came before it",
        ),
        pytest.param(
            "resume a; call 0 b; error 9; resume x+1; error 5; resume b+40; return a+5",
            "a(b([decode error] ~x([decode error])))",
            id="a stretch between two gaps lies in the frames on both sides",
        ),
        pytest.param(
            "resume a; call 0 park; call 0 gogo; jump park+5; return b+5",
            "a(park(gogo)) ~b(~park)",
            id="another goroutine can wake in the same function",
        ),
        pytest.param(
            "resume a; call 0 b; error 9; resume x+1; error 5; resume b+40; return a+5; call gogo",
            "a(b([decode error])) ~x([decode error]) ~a(~b gogo)",
            id="an error can hide a change of goroutine",
        ),
        pytest.param(
            "resume a; call 0 b; stop 9; resume x+1; stop 5; resume b+40; return a+5; call gogo",
            "a(b([untraced])) ~x([untraced]) ~a(~b gogo)",
            id="a frozen ring can hide a change of goroutine",
        ),
        pytest.param(
            "resume a; stop 9; resume k_entry; call 0 k_do; return k_entry+5; stop 9; resume a+11",
            "a([untraced] k_entry(k_do [untraced]))",
            id="the kernel lies under what entered it",
        ),
    ],
)
def test_the_tree_follows_the_branches(script, expected):
    assert outline(tracked(script)) == expected


def test_endless_tail_calls_keep_the_stack_shallow():
    script = "resume a; call 0 b; " + "; ".join(f"jump op{number}" for number in range(500))
    depth = deepest = 0
    for code in tracked(script).events[1::2]:
        depth += -1 if code == LEAVE else 1
        deepest = max(deepest, depth)
    assert deepest < 20


NAMES = ["a", "b", "c", "k_a", "x@plt", "gogo", "_dl_runtime_resolve", "setjmp", "_Unwind_Resume"]
STEPS = st.builds(
    "{} {} {}{}".format,
    st.sampled_from(["call", "call", "return", "return", "jump", "stop", "error", "resume"]),
    st.sampled_from([0, 20]),
    st.sampled_from(NAMES),
    st.sampled_from(["", "+5", "+25"]),
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(STEPS, max_size=60))
def test_any_branches_give_balanced_events_in_order(steps):
    events, depth = tracked("; ".join(["resume a", *steps])).events, 0
    for code in events[1::2]:
        depth += -1 if code == LEAVE else 1
        assert depth >= 0
    assert depth == 0
    assert list(events[::2]) == sorted(events[::2])
