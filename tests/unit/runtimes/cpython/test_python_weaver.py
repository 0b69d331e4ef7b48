"""From sections and notes, as the BPF program writes them, to frames."""

import struct

from hypothesis import given
from hypothesis import strategies as st

from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.model.interpreter import Interpreter, LoadedInterpreter, Query
from tailsnap.agent.model.snapshot import Stack, Wait
from tailsnap.agent.runtimes.cpython.section import SectionFlag, key_of
from tailsnap.agent.runtimes.cpython.weaver import PythonWeaver
from tailsnap.agent.runtimes.interface import NativeUnwinder
from tailsnap.agent.runtimes.memory import ProcessMemory

PID = 7
NATIVE = NativeUnwinder(None, None, None, lambda address: "python" if address > 1 else "libc")


def note(name, file="/srv/app.py", width=1):
    name, file = name.encode(), file.encode()
    return struct.pack("<144s96siBBBB", file, name, 3, len(file), 1, len(name), width)


def section(frames, flags=SectionFlag.WHOLE):
    header = struct.pack("<IHH24x", flags, len(frames), len(frames))
    return header + b"".join(struct.pack("<QQ", key_of(PID, n), at) for n, at in frames)


def weaver(notes):
    answers = tuple((Query(key_of(PID, asked)), answer) for asked, answer in notes.items())
    loaded = LoadedInterpreter(PID, Interpreter("cpython", ""), 0, answers)
    with LocalFiles("/") as files:
        return PythonWeaver(PID, "python", ProcessMemory(loaded, files))


def woven(frames, walk, notes=None, flags=SectionFlag.WHOLE):
    notes = {each: each for each, _ in frames} if notes is None else notes
    return weaver(notes).weave(Stack(1, section=section(frames, flags)), walk, NATIVE)


def names(result):
    return [each if isinstance(each, int) else each.name for each in result.frames]


FRAMES = [(note("leaf"), 0), (note("callback"), 250), (note("main"), 450)]
WALK = (1, 2, 3, 4, 5), (100, 200, 300, 400, 500), True


def test_each_entrys_frames_follow_the_native_frame_that_holds_it():
    assert names(woven(FRAMES, WALK)) == [1, 2, "leaf", "callback", 3, 4, "main", 5]


def test_python_frames_outlast_a_native_walk_that_is_cut_short():
    result = woven(FRAMES, ((1,), (100,), False))
    assert (names(result), result.complete) == ([1, "leaf", "callback", "main"], True)


def test_a_chain_of_frame_pointers_is_kept_up_to_the_interpreter():
    assert names(woven(FRAMES, ((1, 2, 3), (), False))) == [1, 2, "leaf", "callback", "main"]


def test_a_walk_that_stopped_early_is_not_complete():
    assert not woven(FRAMES[:1], WALK, flags=0).complete


def test_a_note_that_is_gone_or_anothers_gives_no_name():
    notes = {note("leaf"): note("impostor"), note("main"): note("main")}
    assert names(woven(FRAMES, WALK, notes)) == [1, 2, "[unknown]", "[unknown]", 3, 4, "main", 5]


def test_a_name_that_was_cut_says_so_and_control_characters_stay_text():
    frames = [(note("long", width=0x81), 0), (note("a\x1b[2J"), 150)]
    assert names(woven(frames, WALK))[1:3] == ["long…", "a\\x1b[2J"]


def test_only_the_programs_own_functions_are_not_internal():
    files = "/srv/app.py", "/usr/lib/python3.11/re.py", "/v/site-packages/a.py", "<frozen os>"
    result = woven([(note("f", file), 150) for file in files], WALK)
    assert [each.internal for each in result.frames[1:5]] == [False, True, True, True]


def test_bytecode_that_runs_during_a_collection_is_not_gc():
    flags = SectionFlag.WHOLE | SectionFlag.COLLECTING
    assert names(woven(FRAMES, WALK, flags=flags))[:4] == [1, 2, "gc", "leaf"]
    assert "gc" not in names(woven([(note("other"), 150)], WALK, flags=flags))


@given(st.integers(0, 255), st.integers(0, 3), st.binary(min_size=20, max_size=20), st.data())
def test_any_section_is_safe_to_read(flags, own, holder, data):
    frames = data.draw(st.binary(min_size=48, max_size=48))
    stack = Stack(1, section=struct.pack("<IHH20s4x", flags, own, 3, holder) + frames)
    result = weaver({}).weave(stack, WALK, NATIVE)
    assert not result or len(result.frames) == len(result.stack_pointers)
    assert weaver({}).explain(Wait(PID, PID, 1, 2, 3, stack)).end == 3
