"""Records that are thinned or lost never change the totals silently."""

import tracemalloc

from tailsnap.agent.capture.record_set import RecordSet
from tailsnap.bpf import layout
from tailsnap.bpf.layout import RecordKind

MS = 1_000_000


def record(sequence, kind=RecordKind.TICK, stack=1000, **fields):
    header = layout.RecordHeader(
        time=(sequence + 1) * MS, sequence=sequence, kind=kind, data_bytes=stack, **fields
    )
    return bytes(header) + bytes(stack)


def test_a_record_that_is_read_twice_counts_once():
    records = RecordSet(1 << 20)
    records.add([record(0), record(1)])
    records.add([record(1), record(2)])
    assert [sample.time for sample in records.samples([], False)] == [MS, 2 * MS, 3 * MS]


def test_overwritten_records_are_gaps_at_the_start_middle_and_end():
    records = RecordSet(1 << 20)
    records.add(map(record, [3, 4, 7]))
    bounds = {-1: 0, 10: 20 * MS}
    assert records.gaps(bounds) == [(0, 4 * MS, 3), (5 * MS, 8 * MS, 2), (8 * MS, 20 * MS, 2)]


def test_thinning_bounds_the_memory_and_keeps_all_the_time():
    records = RecordSet(200_000)
    for sequence in range(1009):
        records.add([record(sequence, period=MS)])
        assert records.size <= 200_000
    samples = records.samples([], False)
    assert sum(sample.period for sample in samples) == 1009 * MS
    assert not records.gaps()


def test_thinning_keeps_every_wait_and_the_stack_of_the_longest():
    records = RecordSet(100_000)
    for sequence in range(100):
        start = (sequence + 1) * MS - (MS if sequence == 3 else 1000)
        records.add([record(sequence, RecordKind.WAIT, 4000, wait=layout.WaitState(start, start))])
    waits = records.waits(False)
    assert len(waits) == 100
    assert waits[3].stack
    assert sum(wait.stack is None for wait in waits) > 50


def test_a_flood_of_ticks_costs_no_wait_its_stack():
    records = RecordSet(200_000)
    for sequence in range(1009):
        records.add([record(sequence, RecordKind.TICK if sequence % 100 else RecordKind.WAIT)])
    assert [bool(wait.stack) for wait in records.waits(False)] == [True] * 11


def test_a_counter_record_stands_for_the_events_up_to_the_next_unless_some_are_lost():
    records = RecordSet(1 << 20)
    counts = {0: 0, 1: 40, 5: 700, 6: 1000}
    records.add(record(n, RecordKind.COUNTER, period=1, count=c) for n, c in counts.items())
    samples = records.samples(["page-faults"], False, [1009])
    assert [sample.period for sample in samples] == [40, 1, 300, 9]


def test_history_starts_after_the_last_hole():
    records = RecordSet(1 << 20)
    records.add(map(record, [0, 4, 8, 9]))
    records.drop_before_gaps()
    assert [sample.time for sample in records.samples([], False)] == [9 * MS, 10 * MS]
    assert not records.gaps()


def test_what_is_known_of_thinned_records_stays_within_the_limit():
    records, lost = RecordSet(200_000), range(5000, 5003)
    tracemalloc.start()
    for sequence in range(30_011):
        if sequence not in lost:
            records.add([record(sequence, period=MS)])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 400_000
    records.add(map(record, range(100, 200)))
    assert sum(sample.period for sample in records.samples([], False)) == 30_008 * MS
    assert records.gaps() == [(5000 * MS, 5004 * MS, 3)]
    assert not records.only((0, 0), 20_000 * MS, 9000 * MS).gaps({8998: 0, 20_000: 0})
    records.add(map(record, lost))
    assert not records.gaps()
