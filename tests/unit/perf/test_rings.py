"""The rings' wrap-around, against a model of the kernel's writer."""

import mmap
import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from tailsnap.agent.perf.rings import OverwritingRing, QueueRing

SIZE = 1 << 17
HEAD, TAIL = 1024, 1032
seeded = settings(derandomize=True, deadline=None, max_examples=60)
lengths = st.lists(st.integers(2, 2000).map(lambda words: 8 * words), max_size=60)


class Writer:
    def __init__(self):
        self.memory = mmap.mmap(-1, mmap.PAGESIZE + SIZE)
        self.head = self.count = 0

    def write(self, length, backward):
        self.count += 1
        record = struct.pack("IHH", 9, 0, length) + struct.pack("Q", self.count) * (length // 8 - 1)
        start = (self.head - length if backward else self.head) % SIZE
        first = record[: SIZE - start]
        self.memory[mmap.PAGESIZE + start : mmap.PAGESIZE + start + len(first)] = first
        self.memory[mmap.PAGESIZE : mmap.PAGESIZE + length - len(first)] = record[len(first) :]
        self.head = (self.head + (-length if backward else length)) % 2**64
        struct.pack_into("Q", self.memory, HEAD, self.head)
        return record


@seeded
@given(lengths, lengths)
def test_an_overwriting_ring_gives_only_whole_records_even_while_it_is_written(before, meanwhile):
    writer = Writer()
    written = [writer.write(length, backward=True) for length in before][::-1]
    pending = list(meanwhile)

    def wanted(_):
        if pending:
            writer.write(pending.pop(), backward=True)
        return True

    found = OverwritingRing(writer.memory).newest(16, wanted)
    assert found == written[: len(found)]
    if len(found) < len(written):  # then the next one may really have been reached
        assert sum(map(len, written[: len(found) + 1])) + sum(meanwhile) > SIZE - (1 << 16)


@seeded
@given(st.lists(lengths.map(lambda batch: batch[:8])))
def test_a_queue_gives_each_record_once_and_frees_its_room(batches):
    writer = Writer()
    ring = QueueRing(writer.memory)
    for batch in batches:
        written = [writer.write(length, backward=False) for length in batch]
        assert ring.drain() == written
        assert struct.unpack_from("Q", writer.memory, TAIL) == (writer.head,)
