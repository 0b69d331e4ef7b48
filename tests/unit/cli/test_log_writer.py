import logging
import os

from tailsnap.agent.log_writer import LogWriter


def test_lines_that_a_stalled_reader_has_no_room_for_are_counted_and_then_reported():
    reading, writing = os.pipe()
    writer = LogWriter(writing, logging.Formatter())
    for number in range(2000):
        writer.handle(logging.makeLogRecord({"msg": f"{number:999}"}))
    assert os.get_blocking(writing)
    kept = 2000 - writer.dropped
    assert 0 < kept < 1000
    with open(reading) as log:
        assert [int(log.readline()) for _ in range(kept)] == list(range(kept))
        assert log.readline().startswith(f"dropped {writer.dropped:,} log lines")
        writer.handle(logging.makeLogRecord({"msg": "again"}))
        assert log.readline() == "again\n"
    os.close(writing)
