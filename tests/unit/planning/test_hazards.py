"""Places and programs that a probe would harm."""

import pytest

from support.elf_files import LIBRARIES, addresses, binary, offset, plan
from support.programs import build
from tailsnap.agent.disassembly.callers import site_after_call
from tailsnap.agent.errors import InputError
from tailsnap.agent.model.plan import Habits
from tailsnap.agent.planning.habits import habits

BUILDS = {
    "dynamic": ("gcc",),
    "no plt": ("gcc", "-fno-plt", "-s"),
    "static": ("gcc", "-static", "-s", "-O0"),
    "musl": ("musl-gcc", "-static", "-s"),
}


@pytest.fixture
def library():
    return build("no_probe_x86_64.S", "-shared", "-Wl,-z,notext,--no-warn-rwx-segments")


def entry(library, symbol):
    return plan(library, f"addr:{addresses(library)[symbol]:#x}").placements[0].cheap_entry.offset


def test_a_probe_moves_past_a_long_nop(library):
    assert entry(library, "starts_with_nop") == offset(library, "after_first_nop")
    assert entry(library, "nop_in_body") == offset(library, "after_nop_in_body")


def test_a_usdt_probe_on_a_long_nop_is_refused(library):
    with pytest.raises(InputError, match="is a long nop"):
        plan(library, "usdt:shop:sale")


def test_a_long_nop_is_no_site_for_a_return(library):
    assert site_after_call(binary(library), addresses(library)["nop_after_call"]) is None


@pytest.mark.parametrize(
    ("symbol", "why"),
    [
        ("nop_before_loop", "nop"),
        ("repeats", "rep movsb"),
        ("relocated", "text relocations"),
        ("in_sequence", "restartable sequence"),
        ("hashed", "FIPS"),
        ("writable", "is writable"),
    ],
)
def test_a_harmful_place_is_refused_with_its_reason(library, symbol, why):
    with pytest.raises(InputError, match=why) as refusal:
        entry(library, symbol)
    assert refusal.value.reason == "unprobeable"


@pytest.mark.parametrize("how", BUILDS.values(), ids=BUILDS)
@pytest.mark.parametrize("way", ["MREMAP", "MMAP", "MEMFD", "SYSCALL", "NOTHING"])
def test_a_program_that_moves_its_code_is_told_from_a_jit(way, how):
    program = build("mover.c", f"-DBY_{way}", *how[1:], compiler=how[0])
    assert bool(habits(binary(program)).moves_code) == (way != "NOTHING")


@pytest.mark.parametrize(
    "path",
    [
        f"{LIBRARIES}/libc.so.6",
        f"{LIBRARIES}/ld-linux-x86-64.so.2",
        "/lib/ld-musl-x86_64.so.1",
        "/usr/bin/redis-server",
    ],
)
def test_common_files_have_no_habits(path):
    assert habits(binary(path)) == Habits()
