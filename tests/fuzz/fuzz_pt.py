"""PT packets, raw branch records and `perf script` text, each through the stack tracker.

The first byte chooses which.
"""

import gzip
import os
import struct
from array import array
from contextlib import suppress
from functools import cache
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tailsnap"]):
    from tailsnap.agent.decode.pt import _flow, _stack
    from tailsnap.agent.decode.pt.branches import Branches, Functions
    from tailsnap.agent.decode.pt.splice import splice, with_waits
    from tailsnap.agent.decode.pt.threads import track
    from tailsnap.agent.errors import InputError
    from tailsnap.agent.formats.perf_script.reader import read_perf_script
    from tailsnap.agent.model.call_events import LEAVE, CallEvents, Frame
    from tailsnap.agent.model.snapshot import Call, Outcome, Thread, Wait
    from tailsnap.agent.tree import _calls

from support.fuzzing import fuzz
from support.pt_encoding import PSB

NAMES = ("a", "b", "c", "d", "x@plt", "gogo", "_dl_runtime_resolve", "setjmp", "_Unwind_Resume")
MODELS = ((6, 0x55, 4), (6, 0x3D, 0), (6, 0x5C, 0), (0, 0, 0))  # each has its own errata
TEXT = Path(f"/proc/self/fd/{os.memfd_create('text')}")
SAMPLE_TEXT = b"""# comment
a b 1/2 [003] 4.5: 6 cycles:u:
\tffffffff81000000 entry+0x1 ([kernel.kallsyms])
\t  401000 f(int)+0x10 (/a b (deleted))
\t  401000 g (inlined)

1/2 4.5: PERF_RECORD_SWITCH OUT preempt
1/2 4.6: PERF_RECORD_SWITCH IN
1/2 4.6: 50 branch-misses/period=50/u: 0 401000 [unknown] (/lib/x.so)
1/2 4.7: 1 branches:u: tr strt 0 [unknown] ([unknown]) => 401000 f+0x0 (/a)
1/2 4.8: 1 branches:u: call (x) 401005 f+0x5 (/a) => 402000 g@plt+0x0 (/a)
1/2 4.9: 1 branches:u: hw int 402000 g@plt+0x0 (/a) => ffffffff81000000 e+0x0 (k)
 instruction trace error type 1 time 5.0 cpu -1 pid 1 tid 2 ip 0x402000 code 7: Overflow packet
1/2 5.1: 1 branches:u: return 403001 g@@V_1+0x1 (/a) => 40100a f.cold+0xa (/a)
1/2 5.2: 1 branches:u: tr end  syscall 40100a f+0xa (/a) => 0 [unknown] ([unknown])
"""


def new_branches():
    branches = Branches(Functions(), [])
    return branches, [branches.functions.code(Frame(name)) for name in NAMES]


CODES = new_branches()[1]


@cache
def block_at(space, address):
    """Made-up code with every kind of block, and few enough of them to come round again."""
    mixed = (address % 251 + space) * 0x9E3779B1 >> 7
    code = CODES[address // 16 % len(CODES)] | _stack.AT_START * (address % 16 == 0)
    last = address + mixed % 3
    return 1 + mixed % _flow.FAR, last % 2**64, (last + 2) % 2**64, mixed >> 5 & 0xFF, code


def from_packets(choice, data):
    branches, _ = new_branches()
    turns = array("q", (0, 0, 1000, 1, 5000, 0))
    model, ratios, clock = MODELS[choice % 4], (200, 2, choice >> 2 & 3, 20), (31, 1 << 30, 0, 0)
    records, _ = _flow.Walker(data, turns, block_at, model, ratios, clock).walk(2000)
    branches.runs.append(((1, 1), memoryview(records)))
    if block_at.cache_info().currsize > 100_000:
        block_at.cache_clear()
    return branches


def from_records(data):
    branches, codes = new_branches()
    records, time = array("Q"), 0
    for kind, function, source, target in struct.iter_unpack("4B", data[: len(data) & ~3]):
        time += kind >> 5
        code = codes[function % len(codes)] | kind & 0x1F
        records.extend((time, code, source, target | (function >> 7) << 63))
    branches.runs.append(((1, 1), memoryview(records)))
    return branches


def check(calls, choice):
    """`owners` refuses events that are unbalanced or out of order."""
    _calls.owners(calls.events)
    first, last = calls.events[0], calls.events[-2]
    waits = [Wait(1, 1, at, at + 1, at + 3) for at in range(first, last, (last - first) // 9 + 1)]
    calls = with_waits(calls, waits, lambda _: (Frame("[blocked]"), Frame("[runnable]")))
    start = first + (last - first) * (choice % 4 - 1) // 4
    end = last - (last - first) * (choice >> 2 & 1) // 3
    outcome = list(Outcome)[choice % 5]
    call = Call("t", "a", Thread(1, 1, ""), start, end, outcome, return_address=choice & 8)

    def sampled(until):
        events = (start, 0, start, 4, until, LEAVE, until, LEAVE)
        return CallEvents([Frame("b"), Frame("c")], array("q", events))

    events = splice(call, calls, sampled).events.events
    _calls.owners(events)
    assert not events or start <= events[0] <= events[-2] <= max(start, end)


def try_input(data):
    choice, kind = divmod(data[0] if data else 0, 4)
    with suppress(InputError):
        if kind == 0:
            TEXT.write_bytes(data[1:])
            branches = read_perf_script(TEXT).branches
        else:
            branches = from_records(data[1:]) if kind == 1 else from_packets(choice, data[1:])
        for calls in track(branches).events.values():
            check(calls, choice)


def seeds():
    yield from (b"\0" + SAMPLE_TEXT, b"\0" + gzip.compress(SAMPLE_TEXT))
    yield b"\0" + SAMPLE_TEXT.decode().encode("utf-16")
    yield b"\1" + bytes(range(256))
    header = PSB + bytes.fromhex("19 10000000000000 0273 0000 00 0000 02031400 9901 3d1000 0223")
    for address in range(0, 256, 16):
        body = f"aa 2d{address:02x}00 5901 0b fe 3d1100 01 31{address:02x}00 02f3 3d2000 06 01"
        yield b"\2" + (header + bytes.fromhex(body)) * 2


fuzz(try_input, seeds())
