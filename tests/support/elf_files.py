"""Opens programs as Tailsnap does, and asks binutils what is really in them."""

import os
import re
import struct
import subprocess
from contextlib import suppress
from functools import cache
from itertools import count

import msgspec

from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.config.trigger_spec import parse_trigger_spec
from tailsnap.agent.decode.address_space import AddressSpace
from tailsnap.agent.errors import InputError
from tailsnap.agent.model.snapshot import Region, Stack
from tailsnap.agent.planning.listing import list_triggers
from tailsnap.agent.planning.plans import interpreter, plan_probes, return_site, runtime_sites
from tailsnap.agent.runtimes.registry import open_binary

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
BASE = 0x7F00_0000_0000


@cache
def host_files():
    return LocalFiles()


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def binary(path):
    with open(path, "rb") as file:
        return open_binary(file.fileno(), str(path), host_files())


def plan(path, trigger):
    return plan_probes(binary(path), parse_trigger_spec(trigger))


def stripped(program, directory, *options):
    copy = directory / program.name
    output("strip", *options, "-o", copy, program)
    return copy


@cache
def addresses(path):
    rows = (line.split(" ", 2) for line in output("nm", "--defined-only", path).splitlines())
    return {name: int(address, 16) for address, _, name in rows}


@cache
def segments(path):
    """Offset, address, size in the file, and flags."""
    pattern = r"LOAD +(\w+) (\w+) \w+ (\w+) \w+ (...)"
    rows = re.findall(pattern, output("readelf", "-lW", path))
    return [(*(int(number, 16) for number in row[:3]), row[3]) for row in rows]


def offset(path, address):
    """In the file, of a symbol or of a link-time address."""
    address = addresses(path)[address] if isinstance(address, str) else address
    (found,) = (
        at + address - start for at, start, size, _ in segments(path) if 0 <= address - start < size
    )
    return found


@cache
def disassembly(path, *options):
    """The text of each instruction, by its link-time address."""
    listing = output("objdump", "-dw", "--no-show-raw-insn", *options, path)
    return {int(at, 16): text for at, text in re.findall(r"^ +(\w+):\t(.*)", listing, re.MULTILINE)}


def regions(path, name=None, base=BASE, **fields):
    """As the loader would map the file's code, `base` above its link-time addresses."""
    return [
        Region(
            1,
            base + (start & ~4095),
            base + (start + size + 4095 & ~4095),
            at & ~4095,
            str(name or path),
            **fields,
        )
        for at, start, size, flags in segments(path)
        if "E" in flags
    ]


def frames(path, address, *, name=None, files=None):
    return AddressSpace(regions(path, name), files or host_files()).frames(BASE + address, 0)


def source_line(source, text):
    (number,) = (at for at, line in enumerate(source.read_text().splitlines(), 1) if text in line)
    return number


class OneFile:
    """`Files` in which every region is the same file, and nothing else exists."""

    def __init__(self, fd):
        self._fd = fd

    def mapped(self, region):
        return os.dup(self._fd)

    def debug_file(self, name):
        return None

    debuginfod = perf_map = debug_file


_TRIGGERS = (
    "holder",
    "dispatched",
    "shared_split",
    "vanishes",
    "holdr",
    "has_switch",
    "shop::catches",
)
_TRIGGERS += ("usdt:shop:order__start", "line:trigger_shapes.c:14", "main.main")
_serial = count()


def exercise(image):
    """Asks everything of a file that the worker would. Only InputError may come of it."""
    with open(os.memfd_create("image"), "wb", buffering=0) as file:
        file.write(image)
        # A name of its own, as a new file may get the inode and the time of the last.
        files, path, outcome = OneFile(file.fileno()), f"/image{next(_serial)}", "refused"
        try:
            opened = open_binary(file.fileno(), path, files)
        except InputError:
            return outcome
        listing = list_triggers(files, file.fileno(), path, "")
        answers = [listing, runtime_sites(opened), interpreter(opened)]
        for trigger in _TRIGGERS:
            with suppress(InputError):
                answers.append(plan_probes(opened, parse_trigger_spec(trigger)))
                outcome = "planned"
        space = AddressSpace([Region(1, BASE, BASE + len(image), 0, path)], files)
        for segment in [each for each in opened.elf.segments if each.executable][:1]:
            for at in range(segment.offset, segment.offset + segment.size, segment.size // 24 + 1):
                memory = struct.pack("<4Q", BASE + at + 1, 0x7010, BASE + at + 9, 0) * 8
                stack = Stack(BASE + at, registers=(0x7000,) * 16 + (BASE + at,), memory=memory)
                answers += (
                    space.unwind(stack, 0),
                    space.frames(BASE + at, 0),
                    return_site(opened, at),
                )
        msgspec.msgpack.encode(answers)  # as they leave the worker
        return outcome
