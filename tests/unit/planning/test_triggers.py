"""From what a user types to the code that it means."""

import re
import shlex

import pytest

from support.elf_files import LIBRARIES, addresses, disassembly, offset, output, plan, source_line
from support.programs import TARGETS, build
from tailsnap.agent.errors import InputError
from tailsnap.agent.model.plan import Operand

SOURCE = TARGETS / "trigger_shapes.c"
RSI, RDI, RIP = 4, 5, 16


@pytest.fixture
def program():
    return build("trigger_shapes.c")


def entries(program, trigger):
    return {each.entry.offset for each in plan(program, trigger).placements}


def refusal(program, trigger):
    with pytest.raises(InputError) as raised:
        plan(program, trigger)
    return raised.value


@pytest.mark.parametrize(
    ("trigger", "symbol"),
    [
        ("_ZN4shop4Cart3addEi", "_ZN4shop4Cart3addEi"),
        ("shop::Cart::add(int)", "_ZN4shop4Cart3addEi"),
        ("shop::Cart::add(char const *) const", "_ZNK4shop4Cart3addEPKc"),
        ("shop::Cart::describe", "_ZN4shop4Cart8describeB5cxx11Ev"),
        ("shop::Cart::describe[abi:cxx11]()", "_ZN4shop4Cart8describeB5cxx11Ev"),
        ("shop::Cart::Cart", "_ZN4shop4CartC1Ev"),
        ("shop::Cart::operator<", "_ZNK4shop4CartltERKS0_"),
        ("shop::total<int>", "_ZN4shop5totalIiEET_S1_"),
        ("double shop::total<double>(double)", "_ZN4shop5totalIdEET_S1_"),
        ("hidden", "_ZN12_GLOBAL__N_16hiddenEi"),
        ("(anonymous namespace)::hidden(int)", "_ZN12_GLOBAL__N_16hiddenEi"),
    ],
)
def test_a_cxx_function_is_found_by_each_of_its_spellings(trigger, symbol):
    program = build("overloads.cc")
    assert entries(program, trigger) == {offset(program, symbol)}


def test_long_template_arguments_are_left_out_of_a_name():
    for trigger in ("shop::audit", "shop::audit<…>"):
        assert plan(build("overloads.cc"), trigger).placements[0].name == "shop::audit<…>"


@pytest.mark.parametrize("trigger", ["shop::Cart::add", "shop::total"])
def test_overloads_are_listed_as_triggers_that_work(trigger):
    program = build("overloads.cc")
    error = refusal(program, trigger)
    choices = shlex.split(error.next_step.partition("\n")[2])
    assert error.reason == "ambiguous"
    assert len({entry for choice in choices for entry in entries(program, choice)}) == 2


@pytest.mark.parametrize("flags", [(), ("-Csymbol-mangling-version=v0",)], ids=["default", "v0"])
@pytest.mark.parametrize(
    ("trigger", "word", "count"),
    [
        ("ledger::Account::balance", "7balance", 1),
        ("<ledger::Account as ledger::Audit>::audit", "5audit", 1),
        ("ledger::settle", "6settle", 2),
    ],
)
def test_a_rust_function_is_found_with_all_its_instances(flags, trigger, word, count):
    program = build("ledger.rs", *flags)
    expected = {offset(program, name) for name in addresses(program) if word in name}
    assert entries(program, trigger) == expected
    assert len(expected) == count


@pytest.mark.parametrize(
    ("trigger", "suggestion"),
    [
        ("shop::Cart::descibe", "shop::Cart::describe"),
        ("describe", "shop::Cart::describe"),
        ("shop::CATCHES", "shop::catches"),
        ("mian", "main"),
        ("shop::catches(long)", "shop::catches(int)"),
    ],
)
def test_a_near_miss_gets_a_suggestion(trigger, suggestion):
    error = refusal(build("overloads.cc"), trigger)
    assert error.reason == "no_symbol"
    assert f"did you mean {suggestion}?" in error.next_step


def test_an_imported_function_is_not_in_the_file_that_calls_it(program):
    assert refusal(program, "puts").reason == "no_symbol"


def test_a_clone_stands_for_its_function(program):
    (clone,) = (name for name in addresses(program) if name.startswith("cloned."))
    (placement,) = plan(program, "cloned").placements
    assert (placement.name, placement.entry.offset) == ("cloned", offset(program, clone))


def test_a_part_that_other_functions_call_is_probed_too(program):
    whole, part = (offset(program, name) for name in ("shared_split", "shared_split.part.0"))
    placements = {each.entry.offset: each for each in plan(program, "shared_split").placements}
    assert placements.keys() == {whole, part}
    assert placements[part].loops_to_entry
    assert {*placements[part].tail_calls} <= {*placements[whole].tail_calls}


def test_a_part_that_only_its_function_reaches_is_not_a_second_call(program):
    (placement,) = plan(program, "private_split").placements
    part = disassembly(program, "--disassemble=private_split.part.0")
    (leaving,) = (offset(program, at) for at in part if part[at] == "ret")
    assert leaving in {site.offset for site in placement.returns}
    assert not placement.tail_calls


@pytest.mark.parametrize("flags", [(), ("-static",), ("-no-pie", "-fno-pie"), ("-fuse-ld=lld",)])
def test_an_ifunc_gives_its_implementations_and_the_slot_of_the_choice(flags):
    program = build("trigger_shapes.c", *flags)
    assert entries(program, "dispatched") == {offset(program, "narrow"), offset(program, "wide")}
    pattern = rf"(\w+) +\w+ R_X86_64_IRELATIVE +{addresses(program)['pick']:x}\n"
    slot = int(re.search(pattern, output("readelf", "-rW", program))[1], 16)
    base = addresses(program)["__abi_tag"] - offset(program, "__abi_tag")
    assert plan(program, "dispatched").ifunc_slots == (slot - base,)


def test_every_version_of_a_symbol_is_probed():
    libc = f"{LIBRARIES}/libc.so.6"
    versions = re.findall(r"(\w+) T realpath@", output("nm", "-D", libc))
    assert entries(libc, "realpath") == {offset(libc, int(each, 16)) for each in versions}
    assert len(versions) == 2


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_inlined_function_is_refused_with_the_name_of_its_holder(compiler):
    error = refusal(build("trigger_shapes.c", compiler=compiler), "vanishes")
    assert error.reason == "inlined"
    assert "holder" in error.next_step


def test_a_function_that_is_also_inlined_gets_a_warning(program):
    (warning,) = plan(program, "sometimes_inlined").warnings
    assert "inlined into main" in warning
    assert not plan(program, "holder").warnings


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("comment", ["the plain line", "the inlined line"])
def test_a_line_is_probed_at_its_first_statement(compiler, comment):
    program, line = build("trigger_shapes.c", compiler=compiler), source_line(SOURCE, comment)
    rows = re.findall(
        rf"trigger_shapes.c +{line} +(0x\w+).* x$", output("readelf", "-wL", program), re.MULTILINE
    )
    (placement,) = plan(program, f"line:targets/trigger_shapes.c:{line}").placements
    assert placement.entry.offset == offset(program, min(int(each, 16) for each in rows))
    assert (placement.name, placement.is_function) == ("holder", False)


def test_a_line_without_code_names_the_next(program):
    line = source_line(SOURCE, "a line without code")
    assert f"line {line + 1}" in refusal(program, f"line:trigger_shapes.c:{line}").next_step
    assert refusal(program, "line:shapes.c:20").reason == "no_symbol"


def test_an_address_is_a_function_only_at_its_start(program):
    first, second, *_ = disassembly(program, "--disassemble=holder")
    assert plan(program, f"addr:{first:#x}") == plan(program, "holder")
    (point,) = plan(program, f"addr:{second:#x}").placements
    assert (point.is_function, point.entry.offset) == (False, offset(program, second))
    assert refusal(program, f"addr:{addresses(program)['sink']:#x}").reason == "no_symbol"


@pytest.mark.parametrize("flags", [(), ("-no-pie",), ("-fuse-ld=lld",)])
@pytest.mark.parametrize("name", ["order__start", "order-start"])
def test_a_usdt_probe_has_its_semaphore_and_operands(flags, name):
    program = build("trigger_shapes.c", *flags)
    location = int(re.search(r"Location: (\w+)", output("readelf", "-n", program))[1], 16)
    (placement,) = plan(program, f"usdt:shop:{name}").placements
    assert placement.entry.offset == offset(program, location)
    assert placement.entry.semaphore == offset(program, "shop_order__start_semaphore")
    variable = Operand(-8, RIP, addresses(program)["counter"] - location, indirect=True)
    assert placement.operands == (
        Operand(8, RDI),
        Operand(-4, RSI),
        Operand(-4, None, -5),
        variable,
    )


def test_a_misspelt_usdt_probe_gets_a_suggestion(program):
    assert "usdt:shop:order__start?" in refusal(program, "usdt:shop:order_start").next_step


@pytest.mark.parametrize("name", ["gettimeofday", "time"])
def test_an_ifunc_that_resolves_into_the_vdso_is_refused(name):
    assert "resolves into the vDSO" in str(refusal(f"{LIBRARIES}/libc.so.6", name))
