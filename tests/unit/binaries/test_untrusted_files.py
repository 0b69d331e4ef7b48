"""Files that are not what they should be."""

import os
import random
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from support.elf_files import binary, exercise
from support.programs import build
from tailsnap.agent.binaries import names
from tailsnap.agent.binaries.local_files import LocalFiles, open_in_root
from tailsnap.agent.errors import InputError
from tailsnap.agent.targets.regions import read_regions


def contents(fd):
    if fd is None:
        return None
    with open(fd, "rb") as file:
        return file.read()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "secret").write_text("the host's")
    (root := tmp_path / "root").mkdir()
    (root / "secret").write_text("the container's")
    fd = os.open(root, os.O_PATH)
    yield root, fd
    os.close(fd)


def test_no_path_leads_out_of_the_root(root):
    path, fd = root
    (path / "relative").symlink_to("../secret")
    (path / "absolute").symlink_to(path.parent / "secret")
    assert contents(open_in_root(fd, "/../secret")) == b"the container's"
    assert contents(open_in_root(fd, "/relative")) == b"the container's"
    assert open_in_root(fd, "/absolute") is None


def test_only_regular_files_are_opened(root):
    path, fd = root
    os.mkfifo(path / "fifo")
    (path / "loop").symlink_to("loop")
    assert [open_in_root(fd, name) for name in ("fifo", "loop", "/", "secret\0x", "x" * 5000)] == [
        None
    ] * 5


def test_the_kernels_own_files_do_not_count_as_regular():
    fd = os.open("/proc/self", os.O_PATH)
    assert open_in_root(fd, "status") is None
    os.close(fd)


@pytest.fixture
def sleeper(tmp_path):
    program = Path(shutil.copy(shutil.which("cat"), tmp_path))
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), b"\n")
        process.stdout.readline()
        (region,) = (each for each in read_regions(process.pid) if each.path == str(program))
        with LocalFiles.of_process(process.pid) as files:
            yield process, program, region, files


def test_files_stay_readable_after_the_process_has_exited(sleeper):
    process, program, region, files = sleeper
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert contents(files.mapped(region)) == program.read_bytes()


def test_a_file_that_replaced_the_mapped_one_is_never_given(sleeper):
    _, program, region, files = sleeper
    original = program.read_bytes()
    Path(shutil.copy(shutil.which("true"), program.parent)).rename(program)
    assert contents(files.mapped(region)) in (original, None)  # map_files needs privileges
    assert files.mapped(replace(region, start=4096, end=8192)) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not an ELF file"),
        (b"#!/bin/sh\n", "It is a script"),
        (b"\x7fELF\2\1", "cut short"),
        (b"\x7fELF\1\1" + bytes(100), "not an x86-64 program"),
    ],
)
def test_what_is_no_program_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message) as refusal:
        binary(tmp_path / "file")
    assert refusal.value.reason == "bad_binary"


def test_a_truncated_or_corrupted_program_gives_answers_or_a_clear_error():
    image, chance = build("trigger_shapes.c").read_bytes(), random.Random(7)
    assert exercise(image) == "planned"
    outcomes = {exercise(image[:length]) for length in range(0, len(image), 499)}
    for _ in range(100):
        damaged = bytearray(image)
        for _ in range(60):
            damaged[chance.randrange(len(image))] = chance.choice((0, 255, chance.randrange(256)))
        outcomes.add(exercise(bytes(damaged)))
    assert outcomes == {"planned", "refused"}


def test_a_name_that_expands_exponentially_stays_mangled():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    name = "_Z1f1AIiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    assert names.signature(name[:29]).startswith("f(A<int>, A<A<int>, A<int> >")
    assert names.signature(name) == name


def test_a_name_with_control_characters_is_escaped():
    assert names.readable("evil\x1b[2J\udcff") == "evil\\x1b[2J\\xff"
