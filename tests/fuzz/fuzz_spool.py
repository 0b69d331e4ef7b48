"""Any spool record is refused with ValueError, or can be written to every output."""

from pathlib import Path

import atheris

from support.fuzzing import fuzz

with atheris.instrument_imports(include=["tailsnap"]):
    from tailsnap.exporters.otlp.json_lines import encode_lines
    from tailsnap.exporters.spool import decode_record, encode_record
    from tailsnap.exporters.terminal.screen import Screen
    from tailsnap.exporters.terminal.waterfall import draw

RECORD = (Path(__file__).parents[1] / "unit/exporters/spool-version-1.trace").read_bytes()
PAYLOAD = RECORD[len(encode_record(b"")) :]


def patched(data):
    """The good payload with some bytes replaced, since random ones never get past msgpack."""
    payload = bytearray(PAYLOAD)
    for at in range(0, len(data) - 2, 3):
        payload[int.from_bytes(data[at : at + 2]) % len(payload)] = data[at + 2]
    return bytes(payload)


def try_input(data):
    for record in (data, encode_record(data), encode_record(patched(data[:24]))):
        try:
            envelope = decode_record(record)
        except ValueError:
            continue
        assert all(line.count(b"\n") == 1 for line in encode_lines(envelope))
        assert draw(envelope.trace, Screen()).replace("\n", "").isprintable()


if __name__ == "__main__":
    fuzz(try_input, [RECORD, PAYLOAD, b"\0\0\0"])
