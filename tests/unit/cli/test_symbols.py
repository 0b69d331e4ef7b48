"""`tailsnap symbols`."""

import subprocess

import pytest

from support.elf_files import addresses, offset, plan
from support.programs import TAILSNAP, build


def symbols(*arguments):
    return subprocess.run(
        [TAILSNAP, "symbols", *map(str, arguments)], capture_output=True, text=True
    )


def rows(*arguments):
    done = symbols(*arguments)
    assert done.returncode == 0, done.stderr
    lines = (line.split(maxsplit=1) for line in done.stdout.splitlines())
    return {name: int(address, 16) for address, name in lines}


def test_every_line_is_a_trigger_for_its_address():
    program = build("overloads.cc")
    listed = rows(program)
    assert listed["shop::Cart::add(int)"] == addresses(program)["_ZN4shop4Cart3addEi"]
    for name, address in listed.items():
        assert offset(program, address) in {
            each.entry.offset for each in plan(program, name).placements
        }


@pytest.mark.parametrize(
    ("pattern", "names"),
    [("USDT:", ["usdt:shop:order__start"]), ("*_split", ["private_split", "shared_split"])],
)
def test_a_pattern_is_a_part_or_a_glob(pattern, names):
    assert list(rows(build("trigger_shapes.c"), pattern)) == names


def test_a_process_lists_its_libraries_by_name():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        cat.stdin.write(b"\n")
        cat.stdout.readline()
        assert "libc.so.6:getaddrinfo" in rows("--pid", cat.pid, "getaddr")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "give either BINARY or --pid"),
        (("/no/such/file",), 2, "No such file"),
        ((TAILSNAP,), 2, "It is a script"),
        (("--pid", 2**22 + 1), 2, "there is no process"),
        (("true", "no_such_name"), 1, "nothing in true matches"),
    ],
)
def test_a_failure_names_its_cause(arguments, status, message):
    done = symbols(*arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_it_says_what_timing_a_function_would_cost():
    program = build("callers.c")
    assert symbols("--cost", program, "known").stdout.endswith(
        "known  (low cost: no single step)\n"
    )
    dear = "pointed_to  (high cost: up to 1 single step a call)\n"
    assert symbols("--cost", program, "pointed_to").stdout.endswith(dear)
