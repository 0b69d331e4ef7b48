"""Streams with a part missing: the tree shows the gap, and is right again after it."""

import random
from dataclasses import replace

import pytest

from support.pt_encoding import KERNEL_ENTRY, PSB, TSC_IN_KERNEL, Stream
from support.pt_streams import (
    entries,
    library,
    outline,
    scenario,
    snapshot_of,
    spaces_of,
)
from support.pt_truth import (
    decode_one,
    decoded,
    only_thread,
    our_branches,
    our_stacks,
    stepped_stacks,
    true_branches,
    untailed,
)
from tailsnap.agent.model.snapshot import Call, Outcome


@pytest.mark.parametrize("name", ["recursion", "loop"])
@pytest.mark.parametrize("kernel", [False, True])
def test_a_uprobe_on_any_instruction_hides_no_call_or_return(name, kernel):
    execution = scenario(name)
    tid, steps = only_thread(execution)
    addresses = sorted({step.ip for step in steps})
    for probes in addresses, addresses[::2], addresses[1::3]:
        data = Stream(kernel=kernel).run(steps[:1500], probes=set(probes)).data
        snapshot = snapshot_of(execution, {tid: data}, kernel=kernel)
        count = sum(step.is_call or step.is_return for step in steps[:1500])
        assert our_branches(snapshot)[tid] == true_branches(execution)[tid][:count]
        calls, errors = decode_one(execution, data, kernel=kernel)
        ours = our_stacks(calls, execution)
        assert not errors
        assert ours == stepped_stacks(execution, tid, lambda index: index <= 1500)
        assert "[untraced]" in outline(calls)


def test_the_kernel_without_its_code_is_its_entry_point_and_untraced_time():
    execution = scenario("tail_calls")
    data = Stream(kernel=True).run(only_thread(execution)[1], interrupt_every=11).data
    with spaces_of(snapshot_of(execution, [])) as spaces:
        entry = spaces(execution.pid).function(KERNEL_ENTRY, 0).frame.name
    calls, errors = decode_one(execution, data, kernel=True)
    assert not errors
    assert {stack[-2] for _, stack, _ in entries(calls) if stack[-1] == "[untraced]"} == {entry}


@pytest.mark.parametrize("seed", range(12))
def test_after_an_overflow_the_stacks_are_right_again(seed):
    execution = scenario("loop")
    tid, steps = only_thread(execution)
    chance = random.Random(seed)
    first = chance.randrange(3000, len(steps) - 2000)
    lost = range(first, first + chance.randrange(1, 500))
    stream = Stream().run(steps, lost=lost)
    calls, errors = decode_one(execution, stream.data)
    assert errors == {"pt_overflow": 1}
    assert outline(calls).count("[decode error]") == 1
    assert outline(calls).count("loop(") == 1
    ours = our_stacks(calls, execution)
    before = stepped_stacks(execution, tid, lambda index: index < first - 100)
    assert ours[: len(before)] == before
    after = stepped_stacks(execution, tid, lambda index: index >= lost.stop)
    settled = after[next(at for at, stack in enumerate(after) if stack[-1] == "turn") :]
    assert ours[-len(settled) :] == settled
    assert untailed(ours[-len(after) :]) == untailed(after)


@pytest.mark.parametrize("seed", range(5))
def test_after_a_freeze_the_stacks_are_right_again(seed):
    execution = scenario("loop")
    tid, steps = only_thread(execution)
    first = random.Random(seed).randrange(3000, len(steps) - 2000)
    stream = Stream().run(steps[:first])
    stream.wait_until(stream.tsc + TSC_IN_KERNEL)
    calls, errors = decode_one(execution, stream.run(steps[first + 777 :]).data)
    after = stepped_stacks(execution, tid, lambda index: index > first + 777)
    assert not errors
    assert untailed(our_stacks(calls, execution)[-len(after) :]) == untailed(after)


@pytest.mark.parametrize("seed", range(10))
def test_after_an_overflow_in_a_recursion_the_depth_is_right_again(seed):
    execution = scenario("recursion")
    tid, steps = only_thread(execution)
    first = random.Random(seed).randrange(100, 1200)
    lost = range(first, first + 150)
    calls, _ = decode_one(execution, Stream().run(steps, lost=lost).data)
    after = stepped_stacks(execution, tid, lambda index: index >= lost.stop)
    assert our_stacks(calls, execution)[-len(after) :] == after


@pytest.mark.parametrize("name", ["recursion", "exceptions", "loop"])
def test_a_wrapped_buffer_is_read_from_its_first_psb_with_the_callers_found_later(name):
    execution = scenario(name)
    tid, steps = only_thread(execution)
    data = Stream(psb_every=64).run(steps).data
    for cut in len(data) // 5, len(data) // 3 + 3:
        calls, errors = decode_one(execution, data[cut:])
        ours = our_stacks(calls, execution)
        assert not errors
        assert len(ours) > 5
        if name == "exceptions":  # a frame that the throw passed by never runs again
            ours = [stack for stack in ours if "guarded" not in stack]
        assert untailed(ours) == untailed(stepped_stacks(execution, tid)[-len(ours) :])
        assert f"~{name}(" in outline(calls)


def test_after_missing_code_decoding_goes_on_at_the_next_address():
    execution = scenario("loop")
    tid, steps = only_thread(execution)
    snapshot = snapshot_of(
        execution, {tid: Stream("high", psb_every=2**20).run(steps).data}, "high"
    )
    regions = tuple(region for region in snapshot.regions if region.path != str(library()))
    threads = decoded(replace(snapshot, regions=regions))
    calls = threads.events[execution.pid, tid]
    assert set(threads.errors) == {"pt_missing_code"}
    assert outline(calls).count("[decode error]") == len(range(0, 211, 3))
    truth = [stack for stack in stepped_stacks(execution, tid) if "library_outer" not in stack]
    assert our_stacks(calls, execution) == truth


def test_with_compressed_returns_missing_code_yields_no_call_that_was_not_made():
    execution = scenario("loop")
    tid, steps = only_thread(execution)
    snapshot = snapshot_of(execution, {tid: Stream().run(steps).data})
    regions = tuple(region for region in snapshot.regions if region.path != str(library()))
    ours, truth = our_branches(replace(snapshot, regions=regions))[tid], true_branches(execution)
    remaining = iter(truth[tid])
    assert all(branch in remaining for branch in ours)
    assert len(ours) > len(truth[tid]) / 4


def test_for_one_call_only_the_packets_since_its_start_are_decoded():
    execution = scenario("loop")
    tid, steps = only_thread(execution)
    stream = Stream(psb_every=256).run(steps, lost=range(3000, 3100))
    first = len(steps) - 1000
    call = Call("t", "loop", execution.threads[0], *stream.times[first::999], Outcome.RETURNED)
    threads = decoded(replace(snapshot_of(execution, {tid: stream.data}), call=call))
    ours = our_stacks(threads.events[execution.pid, tid], execution)
    truth = stepped_stacks(execution, tid, lambda index: index >= first)
    assert not threads.errors
    assert untailed(ours[-len(truth) :]) == untailed(truth)
    assert len(ours) < 3 * len(truth)


def test_damaged_packets_lose_only_what_lies_before_the_next_psb():
    execution = scenario("loop")
    tid, steps = only_thread(execution)
    data = Stream(psb_every=256).run(steps).data
    middle = data.index(PSB, len(data) // 2)
    data[middle - 100 : middle - 90] = b"\x02\xff" * 5
    calls, errors = decode_one(execution, data)
    assert errors["pt_bad_packet"] == 1
    assert our_stacks(calls, execution)[-300:] == stepped_stacks(execution, tid)[-300:]
