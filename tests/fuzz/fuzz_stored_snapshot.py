"""Whatever the reader accepts as a stored snapshot, the decoder turns into traces."""

import contextlib
import json
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import atheris

from support.fuzzing import fuzz

with atheris.instrument_imports(include=["tailsnap"]):
    from support.stored_snapshots import VERSION_1, read, with_last_section, written
    from tailsnap.agent.binaries.local_files import LocalFiles
    from tailsnap.agent.errors import InputError
    from tailsnap.agent.model.snapshot import CallgraphMode, Mode
    from tailsnap.agent.sandbox.decoding import decode

SAMPLED = replace(VERSION_1, mode=Mode.SAMPLING, pt=None)
BASES = [
    written(replace(snapshot, call=call))
    for snapshot in (VERSION_1, SAMPLED, replace(SAMPLED, callgraph=CallgraphMode.DWARF))
    for call in (VERSION_1.call, None)
]


def numbers(node):
    """Each (container, key) that holds an integer."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, dict | list):
            yield from numbers(value)
        elif type(value) is int:
            yield node, key


def damaged(data):
    """Random bytes are seldom JSON, so they pick which numbers and bytes of a file to change."""
    choices = atheris.FuzzedDataProvider(data)
    base = choices.PickValueInList(BASES)
    start = base.rindex(b'{"version"')
    file, fields = bytearray(base), json.loads(base[start:])
    places = list(numbers(fields))
    while choices.remaining_bytes():
        if choices.ConsumeBool():
            node, key = choices.PickValueInList(places)
            node[key] = choices.ConsumeInt(choices.ConsumeIntInRange(1, 9))
        else:
            file[choices.ConsumeIntInRange(0, start - 1)] = choices.ConsumeUInt(1)
    return with_last_section(file, start, json.dumps(fields).encode())


def try_input(data):
    with contextlib.suppress(InputError):
        decode(files, read(damaged(data)).snapshot, max_spans=200, kernel=True)


with tempfile.TemporaryDirectory() as empty, LocalFiles(Path(empty)) as files:
    fuzz(try_input, [random.Random(seed).randbytes(24) for seed in range(40)])
