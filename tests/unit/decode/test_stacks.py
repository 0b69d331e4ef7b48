from dataclasses import replace

import pytest

from support.sampled_snapshots import (
    FRAME_SIZE,
    MS,
    STACK_TOP,
    MadeUpSymbols,
    address,
    call,
    decoder_of,
    sample,
    stack,
    trace_of,
    traces_of,
)
from support.span_trees import paths, totals
from tailsnap.agent.decode.function_names import names_function
from tailsnap.agent.model.snapshot import CallgraphMode, Outcome, Stack


def shown(where, the_call=None, **options):
    trace = trace_of(the_call or call(MS), [sample(MS // 2, where)], **options)
    return " ".join(paths(trace.spans)[-1])


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("main handle parse", "parse"),
        ("main handle", ""),
        ("main handle+inlined parse+deeper", "inlined parse deeper"),
        ("main handle eval handle parse", "eval handle parse"),
        ("main tail_called parse", "tail_called parse"),
        ("main handle.isra.0 parse", "parse"),
        ("uretprobe_trampoline handle parse", "parse"),
        ("uretprobe_trampoline tail_called parse", "tail_called parse"),
        ("… handle parse", "parse"),
        ("… deep deeper", "[decode error] deep deeper"),
        ("", "[decode error]"),
    ],
)
def test_a_stack_is_rooted_at_the_call(where, expected):
    assert shown(where) == expected


def test_a_moved_stack_is_rooted_by_its_return_address():
    assert shown("goexit main handle parse", symbols=MadeUpSymbols(top=0x5000)) == "parse"


def test_the_stack_pointer_tells_a_call_from_an_outer_one_that_began_before_the_probe():
    inner = call(MS, stack_pointer=STACK_TOP - 2 * FRAME_SIZE - 8)
    assert shown("main handle main handle parse", inner) == "parse"


def test_a_call_that_begins_at_a_point_is_rooted_at_the_function_around_it():
    point = call(MS, return_address=0, stack_pointer=STACK_TOP - 2 * FRAME_SIZE)
    assert shown("… loop query sort", point) == "query sort"


@pytest.mark.parametrize(
    ("start_depth", "end", "expected"),
    [
        (4, "main loop done", "serve query sort"),
        (4, "main loop reply flush done", "serve query sort"),
        (4, "main done", "loop serve query sort"),
        (9, None, "main loop serve query sort"),
    ],
)
def test_an_until_call_is_rooted_at_the_deepest_frame_that_all_of_it_shares(
    start_depth, end, expected
):
    start = STACK_TOP - start_depth * FRAME_SIZE - 24
    until = call(MS, return_address=0, stack_pointer=start, callers=end and stack(end))
    assert shown("main loop serve query sort", until) == expected


def test_a_snapshot_shows_whole_stacks_and_marks_those_cut_short():
    hit = call(MS, return_address=0, stack_pointer=0, outcome=Outcome.SNAPSHOT)
    assert shown("main loop", hit) == "main loop"
    assert shown("… loop", hit) == "[decode error] loop"


def test_stacks_are_compared_by_function_not_by_address():
    samples = [sample(MS // 2, "main handle f@1"), sample(3 * MS // 2, "main handle@2 f@2")]
    assert [span.name for span in trace_of(call(2 * MS), samples).spans] == ["handle", "f"]


def test_kernel_frames_show_only_on_request():
    where = stack("main handle read", kernel="entry vfs_read")
    assert shown(where) == "read"
    assert shown(where, kernel=True) == "read entry vfs_read"


def test_truncated_stacks_are_counted():
    decoder = decoder_of(call(MS), [sample(1, "… deep"), sample(2, "main handle")])
    assert decoder.errors == {"truncated_stack": 1}


def test_the_root_says_who_made_the_call():
    callers = stack("start loop main handle parse")
    trace = trace_of(call(MS, callers=callers))
    assert trace.root.attributes["code.stacktrace"] == "main\nloop\nstart"
    assert trace_of(call(MS)).root.attributes["code.stacktrace"] == "main"


def lbr(text, depth, indexed=True):
    """What an LBR of `depth` entries would hold of this stack."""
    *callers, leaf = map(address, text.split())
    branches = tuple((each, 0) for each in reversed(callers))[:depth]
    return Stack(leaf, branches=branches, branch_index=len(callers) % depth if indexed else -1)


def lbr_paths(mode, *stacks):
    samples = [sample(MS // 2 + MS * index, where) for index, where in enumerate(stacks)]
    the_call = replace(call(MS * len(stacks)), return_address=address("main") + 5)
    [trace] = traces_of(decoder_of(the_call, samples, callgraph=mode, lbr_depth=4))
    return totals(trace.spans).keys()


@pytest.mark.parametrize("indexed", [True, False])
def test_stitching_restores_the_callers_that_left_the_lbr(indexed):
    stacks = ["main handle a b", "main handle a b c d e", "main handle a b c d e f g"]
    stacks = [lbr(each, 4, indexed) for each in stacks]
    assert lbr_paths(CallgraphMode.LBR, *stacks) >= {"a/b/c/d/e/f/g"}
    assert lbr_paths(CallgraphMode.LBR_NO_STITCH, *stacks) >= {"a/b", "[decode error]/c/d/e/f/g"}


def test_stacks_that_line_up_in_several_places_are_not_stitched():
    stacks = lbr("main handle r r r", 4, False), lbr("main handle r r r r r r x", 4, False)
    assert "[decode error]/r/r/r/r/x" in lbr_paths(CallgraphMode.LBR, *stacks)


def test_the_same_call_in_another_slot_of_the_ring_is_not_stitched():
    stacks = lbr("main handle a b", 4), lbr("main handle other a b c d e", 4)
    assert "[decode error]/a/b/c/d/e" in lbr_paths(CallgraphMode.LBR, *stacks)


@pytest.mark.parametrize(
    ("wanted", "name", "expected"),
    [
        ("_ZN2db5Table4scanEi", "db::Table::scan", True),
        ("db::Table::scan(int) const", "db::Table::scan", True),
        ("db::sort", "db::sort<int>", True),
        ("db::sort<long>", "db::sort<int>", False),
        ("Less::operator()", "Less::operator()(int, int)", True),
        ("main.(*Server).handle", "main.(*Server).handle", True),
        ("scan", "scan.part.0", True),
        ("scan", "rescan", False),
    ],
)
def test_a_trigger_names_a_function_in_any_of_its_spellings(wanted, name, expected):
    assert names_function(wanted, name) == expected


def test_a_trigger_is_recognised_under_another_of_its_aliases():
    assert shown("main __handle parse", call(MS, function_address=address("__handle"))) == "parse"
