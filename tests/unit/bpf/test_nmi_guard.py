"""No machine here has a PMU, so the guard meets a model of arch/x86/entry/entry_64.S."""

import ctypes
import subprocess

import pytest

from support.programs import ROOT

SOURCE = """
#include <asm/ptrace.h>
#include <stdbool.h>
typedef unsigned long long u64;
typedef long long s64;
#include "nmi_x86_64.h"
bool in_flux(u64 sp, u64 saved) { return user_regs_in_flux(sp, saved); }
"""
REGISTERS = 21
TOP = 0xFFFF_C900_0123_4000  # of the thread's kernel stack
SAVED = TOP - 8 * REGISTERS


@pytest.fixture(scope="module")
def in_flux(tmp_path_factory):
    library = tmp_path_factory.mktemp("nmi") / "guard.so"
    command = ["gcc", "-shared", "-Wall", "-Werror", f"-I{ROOT}/bpf/src", "-o", library, "-xc", "-"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    function = ctypes.CDLL(library).in_flux
    function.argtypes, function.restype = [ctypes.c_uint64] * 2, ctypes.c_bool
    return lambda sp: function(sp, SAVED)


def test_registers_are_trusted_only_once_a_system_call_has_pushed_them_all(in_flux):
    assert in_flux(0x7FFC_1234_5678)  # `syscall` leaves the user's stack pointer in place
    assert [in_flux(TOP - 8 * pushed) for pushed in range(REGISTERS + 2)] == [
        *[True] * REGISTERS,
        False,
        False,
    ]


def test_registers_are_not_trusted_while_a_trap_is_on_the_entry_stack(in_flux):
    assert in_flux(0xFFFF_FE00_0000_2F58)
    assert in_flux(0xFFFF_FE7F_FFFF_FFF8)


def test_registers_are_trusted_on_an_interrupt_stack_above_or_below_the_threads(in_flux):
    assert not in_flux(TOP + 0x8000)
    assert not in_flux(0xFFFF_C900_0000_3F00)
