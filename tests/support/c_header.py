"""What the compiler makes of a C header: its structures, enums and constants, from DWARF."""

import subprocess
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile

_SIGNED = (5, 6)  # DW_ATE_signed, DW_ATE_signed_char


@dataclass(frozen=True)
class Header:
    # Each structure's size, and each of its members' (offset, shape).
    structures: dict
    enums: dict  # each enum's members, with their values
    constants: dict  # the macros without parameters, and the expressions asked for


def compile_header(path, prelude, directory, expressions=()):
    """Whatever `prelude` defines is left out."""
    source = f'{prelude}\n#include "{path}"\n'
    names = [*sorted(_macros(source) - _macros(prelude)), *expressions]
    source += "".join(f"enum {{ constant_{n} = {name} }};\n" for n, name in enumerate(names))
    before, after = _types(prelude, directory), _types(source, directory)
    own = {name: die for name, die in after.items() if name not in before}
    values = {key: value for die in own.values() for key, value in _enumerators(die).items()}
    return Header(
        {name: _structure(die) for name, die in own.items() if die.tag == "DW_TAG_structure_type"},
        {
            name: _enumerators(die)
            for name, die in own.items()
            if die.tag == "DW_TAG_enumeration_type" and not name.startswith("constant_")
        },
        {name: values[f"constant_{n}"] for n, name in enumerate(names)},
    )


def _gcc(source, *flags):
    command = ["gcc", "-x", "c", *flags, "-"]
    return subprocess.run(command, input=source, text=True, stdout=subprocess.PIPE, check=True)


def _macros(source):
    names = (line.split()[1] for line in _gcc(source, "-E", "-dM").stdout.splitlines())
    return {name for name in names if "(" not in name}


def _types(source, directory):
    """An enum without a name goes by its first member's."""
    path = directory / "header.o"
    _gcc(source, "-c", "-g", "-fno-eliminate-unused-debug-types", "-o", path)
    with path.open("rb") as file:
        [unit] = ELFFile(file).get_dwarf_info().iter_CUs()
    return {
        _name(die) or next(iter(_enumerators(die)), ""): die
        for die in unit.get_top_DIE().iter_children()
        if die.tag in ("DW_TAG_structure_type", "DW_TAG_enumeration_type")
    }


def _value(die, name):
    return die.attributes[f"DW_AT_{name}"].value


def _name(die):
    return _value(die, "name").decode() if "DW_AT_name" in die.attributes else ""


def _enumerators(die):
    members = (each for each in die.iter_children() if each.tag == "DW_TAG_enumerator")
    return {_name(each): _value(each, "const_value") for each in members}


def _structure(die):
    members = {
        _name(each): (_value(each, "data_member_location"), _shape(each))
        for each in die.iter_children()
    }
    return _value(die, "byte_size"), members


def _shape(owner):
    """Such as "u64", "char[16]" or "struct call[4]"."""
    die = owner.get_DIE_from_attribute("DW_AT_type")
    match die.tag:
        case "DW_TAG_typedef":
            return _shape(die)
        case "DW_TAG_array_type":
            bounds = (_value(each, "upper_bound") + 1 for each in die.iter_children())
            return _shape(die) + "".join(f"[{bound}]" for bound in bounds)
        case "DW_TAG_structure_type":
            return f"struct {_name(die)}"
        case "DW_TAG_base_type" if _name(die) == "char":
            return "char"
        case "DW_TAG_base_type":
            sign = "s" if _value(die, "encoding") in _SIGNED else "u"
            return f"{sign}{8 * _value(die, 'byte_size')}"
    raise NotImplementedError(die.tag)
