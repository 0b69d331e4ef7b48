"""bpf/layout.py says exactly what the compiler makes of bpf/src/layout.h, and nothing else."""

import ctypes
import enum
import re

import pytest

from support.c_header import compile_header
from support.programs import ROOT
from tailsnap.bpf import layout, socket_layout
from tailsnap.bpf.records import PREFIX_BYTES, Prefix

# What the kernel's headers give the BPF programs. To Python, struct pt_regs is its 21 words.
PRELUDE = "#include <linux/types.h>\n#define PAGE_SIZE 4096\nstruct pt_regs { __u64 words[21]; };\n"
PRELUDE += "".join(f"typedef __{s}{n} {s}{n};\n" for s in "us" for n in (8, 16, 32, 64))
SITE = {
    "trigger": 0xA1,
    "distance": 0xB2,
    "frame": 0xC3D4E5,
    "operands": 0x207,
    "direct_calls": 0x3D,
}
SITE_CONSTANT = layout.site_constant(flags=layout.SiteFlag(sum(layout.SiteFlag)), **SITE)
SITE_PARTS = {f"SITE_{part.upper()}({SITE_CONSTANT}ULL)": value for part, value in SITE.items()}


@pytest.fixture(scope="module", params=[layout, socket_layout], ids=["layout", "sockets"])
def module(request):
    return request.param


@pytest.fixture(scope="module")
def header(module, tmp_path_factory):
    directory, path, prelude = tmp_path_factory.mktemp("layout"), ROOT / "bpf/src/layout.h", PRELUDE
    if module is socket_layout:
        path, prelude = ROOT / "bpf/src/sockets/layout.h", f'{PRELUDE}#include "{path}"\n'
    return compile_header(path, prelude, directory, SITE_PARTS)


def c_name(kind):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower()


def defined(module, base):
    kinds = (each for each in vars(module).values() if isinstance(each, type))
    return {c_name(k): k for k in kinds if issubclass(k, base) and k.__module__ == module.__name__}


def shape(kind):
    bounds = ""
    while issubclass(kind, ctypes.Array):
        bounds, kind = f"{bounds}[{kind._length_}]", kind._type_
    if issubclass(kind, ctypes.Structure):
        return f"struct {c_name(kind)}{bounds}"
    if kind is ctypes.c_char:
        return f"char{bounds}"
    return f"{'s' if kind(-1).value < 0 else 'u'}{8 * ctypes.sizeof(kind)}{bounds}"


def test_each_structure_has_the_same_size_and_each_field_the_same_name_offset_and_type(
    module, header
):
    ours = {
        name: (
            ctypes.sizeof(kind),
            {field: (getattr(kind, field).offset, shape(of)) for field, of in kind._fields_},
        )
        for name, kind in defined(module, ctypes.Structure).items()
    }
    theirs = {
        name: (size, {f: (at, of.replace("struct pt_regs", "u64[21]")) for f, (at, of) in fields})
        for name, (size, members) in header.structures.items()
        for fields in [members.items()]
    }
    assert ours == theirs


def test_each_enum_has_the_same_members(module, header):
    """In C, a member may have a prefix of one word. A last one, such as LOSSES, may count them."""
    ours = {
        name: {member: each.value for member, each in kind.__members__.items()}
        for name, kind in defined(module, enum.Enum).items()
    }
    theirs = {
        name: {
            member if member in ours.get(name, ()) else member.partition("_")[2]: value
            for member, value in members.items()
            if (member, value) not in [(name.upper() + s, len(members) - 1) for s in ("S", "ES")]
        }
        for name, members in header.enums.items()
    }
    assert ours == theirs


def test_each_constant_has_the_same_value(module, header):
    ours = {name: value for name, value in vars(module).items() if type(value) is int}
    assert ours | SITE_PARTS == header.constants


def test_each_loss_has_a_reason_for_the_metric():
    assert list(layout.LOSS_REASONS) == list(layout.Loss)


def test_statistics_are_all_words_and_so_can_be_summed_word_by_word():
    assert {shape(kind).partition("[")[0] for _, kind in layout.Statistics._fields_} == {"u64"}


def test_an_events_first_byte_is_its_kind():
    kinds = layout.NearingEvent, layout.TailCallEvent, layout.Ending, layout.Arguments
    assert [kind.kind.offset for kind in kinds] == [0, 0, 0, 0]


def test_a_records_prefix_is_the_start_of_its_header():
    record = bytes(range(256)) * 4
    header = layout.RecordHeader.from_buffer_copy(record)
    prefix = Prefix.of(record[:PREFIX_BYTES])
    for name, value in prefix._asdict().items():
        assert value == getattr(header.key if hasattr(header.key, name) else header, name), name
