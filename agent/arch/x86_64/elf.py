"""What x86-64 adds to ELF."""

from ..interface import ObjectFile

DISPLAY_NAME = "x86-64"
ELF_MACHINE = "EM_X86_64"
RELATIVE_RELOCATION = 8
_NT_GNU_PROPERTY, _X86_FEATURES, _SHADOW_STACK = 5, b"\x02\0\0\xc0\x04\0\0\0", 2


def may_use_shadow_stack(elf: ObjectFile) -> bool:
    sections = (name for name in elf.sections if name.startswith(".note"))
    for note in (n for name in sections for n in elf.notes(name, b"GNU", _NT_GNU_PROPERTY)):
        if features := note.partition(_X86_FEATURES)[2]:
            return bool(features[0] & _SHADOW_STACK)
    return False
