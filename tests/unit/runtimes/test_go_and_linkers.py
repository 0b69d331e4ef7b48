"""Names and tables that depend on how Go, or a linker, laid a program out."""

import pytest

from support.elf_files import LIBRARIES, addresses, binary, frames, offset, plan, stripped
from support.programs import build
from tailsnap.agent.errors import InputError
from tailsnap.agent.planning.folding import folding_warnings

FOLD = ("-ffunction-sections", "-Wl,--icf=all")


def placed(program, trigger):
    return sorted(each.name for each in plan(program, trigger).placements)


@pytest.mark.parametrize("trigger", ["main.Shelf.Look", "main.Shelf[...].Look"])
def test_a_generic_method_is_its_shapes_and_none_of_their_wrappers(trigger):
    program = build("generics.go")
    assert "main.Shelf[string].Look" in addresses(program)
    shapes = ["main.Shelf[go.shape.int].Look", "main.Shelf[go.shape.string].Look"]
    assert placed(program, trigger) == shapes
    assert not plan(program, trigger).warnings


def test_type_arguments_may_hold_brackets():
    program = build("generics.go")
    assert len(placed(program, "main.(*Shelf).Take")) == 3
    assert len(placed(program, "main.Count")) == 2


@pytest.mark.parametrize(
    ("trigger", "better"),
    [("main.(*Shelf[int]).Take", "main.(*Shelf).Take"), ("main.(*Shelf).Look", "main.Shelf.Look")],
)
def test_a_trigger_on_a_wrapper_alone_is_told_what_it_misses(trigger, better):
    [warning] = plan(build("generics.go"), trigger).warnings
    assert f"{better} sees them all" in warning


def test_an_inlined_generic_method_is_refused_as_inlined():
    with pytest.raises(InputError) as raised:
        plan(build("generics.go"), "main.Shelf.Inlined")
    assert raised.value.reason == "inlined"


def test_main_cold_is_a_function_in_go():
    program = build("generics.go")
    assert placed(program, "main.cold") == ["main.cold"]
    assert [each.name for each in frames(program, addresses(program)["main.cold"])] == ["main.cold"]


@pytest.mark.parametrize("linker", ["internal", "bfd", "gold", "lld"])
def test_a_stripped_go_pie_keeps_its_names(linker, tmp_path):
    external = f"-linkmode=external -extldflags=-fuse-ld={linker}"
    flags = "-linkmode=internal" if linker == "internal" else external
    program = build("deep_calls.go", "-buildmode=pie", f"-ldflags=-w {flags}")
    bare, start = stripped(program, tmp_path), addresses(program)["main.main"]
    [placement] = plan(bare, "main.main").placements
    assert 0 <= placement.entry.offset - offset(program, start) < 32
    assert frames(bare, start)[-1].name == "main.main"


@pytest.mark.parametrize("debug", ["-g", "-g0"])
@pytest.mark.parametrize(
    ("compiler", "linker"), [("clang", "lld"), ("gcc", "gold"), ("g++", "lld")]
)
def test_folded_functions_warn_of_each_other_and_aliases_do_not(compiler, linker, debug):
    # Without DWARF, nothing tells a strong alias from a folded function.
    alias = ["-DSTRONG_ALIAS"] if debug == "-g" else []
    program = build("folded.c", *FOLD, f"-fuse-ld={linker}", debug, *alias, compiler=compiler)
    for trigger, other in [("add_apples", "add_pears"), ("add_pears", "add_apples")]:
        [warning] = plan(program, trigger).warnings
        assert warning.startswith(f"{trigger} shares its code with {other},")
    assert not plan(program, "remove_fruit").warnings
    assert not plan(program, "take_fruit").warnings


def test_the_aliases_of_a_constructor_or_in_libc_are_no_folding():
    assert not plan(build("overloads.cc"), "shop::Cart::Cart").warnings
    libc = binary(f"{LIBRARIES}/libc.so.6")
    names = {"malloc", "free", "write", "open", "fopen", "puts", "strtol", "pthread_mutex_lock"}
    symbols = [each for each in libc.functions() if each.name in names]
    assert {each.name for each in symbols} == names
    assert not [each for each in symbols if folding_warnings(libc, each.name, [each])]
