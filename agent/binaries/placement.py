"""Chooses the probe sites of one function, or of one point inside it."""

from collections.abc import Collection, Iterator

from ..arch.x86_64.registers import C_ARGUMENTS, GO_ARGUMENTS
from ..errors import InputError
from ..model.plan import Convention, Placement, Site
from . import x86_64
from .binary import Binary, Extent
from .body import Body, body_of, parent_of
from .go_table import is_go_program
from .hazards import hazard
from .x86_64 import Flow, Instruction

MAX_RETURN_ADDRESSES = 8
NATIVE = Convention("native", C_ARGUMENTS)
GO = Convention("go", GO_ARGUMENTS, on_coroutines=True)
MAX_EXITS = 1024
_MAX_PROLOGUE = 32
_NT_GNU_PROPERTY, _X86_FEATURES, _SHADOW_STACK = 5, b"\x02\0\0\xc0\x04\0\0\0", 2


def place_function(
    binary: Binary, extent: Extent, name: str, absorb: Collection[int] = ()
) -> tuple[Placement, Body]:
    if is_go_program(binary.elf) and not binary.go:
        cause = f"{binary.path} is a Go program whose function table cannot be read"
        raise InputError(cause, "Build it with Go 1.18 or later.", reason="bad_binary")
    body = body_of(binary, extent, absorb)
    is_go = binary.is_go(extent.start)
    start = extent.start
    if is_go:
        # A call whose stack must grow, or that is preempted, starts over from the top.
        start = x86_64.go_stack_check(list(_straight_line(body, start))) or start
    entry, cheap_entry = _entries(binary, body, start, name)
    # A uretprobe would be cheaper, but it rewrites the return address,
    # which kills Go programs and C++ programs that throw.
    returns = [each for each in body.instructions.values() if x86_64.flow(each) is Flow.RETURN]
    if len(returns) + len(body.tail_calls) > MAX_EXITS:
        raise _refusal(binary, name, f"it has over {MAX_EXITS} exits")
    placement = Placement(
        name,
        entry,
        cheap_entry,
        returns=_exits(binary, body, returns, name),
        tail_calls=_exits(binary, body, body.tail_calls, name),
        loops_to_entry=start in body.targets,
        return_addresses=_return_addresses(binary, extent.start) if body.tail_calls else (),
        convention=GO if is_go else NATIVE,
    )
    return placement, body


def place_point(binary: Binary, address: int) -> Placement:
    """A probe on one instruction, which need not be a function's first."""
    where = f"{address:#x} in {binary.path}"
    if not (extent := binary.extent(address)):
        cause = f"no symbol or unwind entry covers {where}, so it may be inside an instruction"
        raise InputError(cause, "Install the program's debug symbols.", reason="mid_instruction")
    extent = parent_of(binary, extent) or extent
    name, body = binary.name(extent), body_of(binary, extent)
    if not body.is_boundary(address):
        for each in body.instructions.values():
            if each.ip < address < each.next_ip:
                cause = f"{where} is inside an instruction of {name}"
                hint = f"The nearest ones start at {each.ip:#x} and {each.next_ip:#x}."
                raise InputError(cause, hint, reason="mid_instruction")
        cause = f"{where} is in {name}, but no path leads there: it may be data"
        raise InputError(cause, f"{name} starts at {extent.start:#x}.", reason="mid_instruction")
    instruction = body.instructions[address]
    # Whatever reaches a long nop reaches what follows it, which will do unless more leads there.
    while x86_64.is_long_nop(instruction) and not body.has_unknown_jumps:
        if instruction.next_ip in body.targets or not body.is_boundary(instruction.next_ip):
            break
        instruction = body.instructions[instruction.next_ip]
    if why := hazard(binary, instruction):
        raise _refusal(binary, f"{address:#x}", why)
    if not (site := site_of(binary, instruction)):
        cause = f"the kernel cannot safely probe `{instruction:g}` at {where}"
        raise InputError(cause, f"Try addr:{instruction.next_ip:#x}.", reason="unprobeable")
    return Placement(name, site, site, GO if binary.is_go(address) else NATIVE, is_function=False)


def site_of(binary: Binary, instruction: Instruction, frame: int = 0) -> Site | None:
    offset = binary.elf.offset_of(instruction.ip)
    if offset is None or not x86_64.can_probe(binary.elf, instruction):
        return None
    if hazard(binary, instruction):
        return None
    # The kernel does a probed call's push itself, and forgets the shadow stack's.
    if x86_64.flow(instruction) is Flow.CALL and _may_use_shadow_stack(binary):
        return None
    return Site(offset, x86_64.is_emulated(instruction), frame)


def site_after_call(binary: Binary, address: int) -> Site | None:
    """The site at `address`, if the instruction before it is provably a call."""
    body = body_around(binary, address - 1)
    if not body or not body.is_boundary(address):
        return None
    earlier = map(body.instructions.get, range(address - x86_64.MAX_LENGTH, address))
    for each in earlier:
        if each is not None and each.next_ip == address and x86_64.flow(each) is Flow.CALL:
            return site_of(binary, body.instructions[address])
    return None


def body_around(binary: Binary, address: int) -> Body | None:
    extent = binary.extent(address) if binary.elf.is_code(address) else None
    try:
        return body_of(binary, parent_of(binary, extent) or extent) if extent else None
    except InputError:
        return None


def _straight_line(body: Body, address: int) -> Iterator[Instruction]:
    for _ in range(_MAX_PROLOGUE):
        if not body.is_boundary(address):
            return
        yield body.instructions[address]
        address = body.instructions[address].next_ip


def _entries(binary: Binary, body: Body, start: int, name: str) -> tuple[Site, Site]:
    """The first site, and the first emulated one, on the path that every call takes once."""
    entry, frame = None, 0
    for each in _straight_line(body, start):
        if each.ip != start and (start in body.targets or each.ip in body.targets):
            break
        if site := site_of(binary, each, frame):
            entry = entry or site
            if site.emulated:
                return entry, site
        growth = x86_64.stack_growth(each)
        if growth is None or frame + growth < 0 or x86_64.flow(each) is not Flow.NEXT:
            break
        if entry is None:
            if not x86_64.keeps_arguments(each):
                break
        elif not x86_64.is_quick(each) or (body.has_unknown_jumps and not x86_64.is_marker(each)):
            break
        frame += growth
    if entry is None:
        why = hazard(binary, body.instructions[start]) if start in body.instructions else ""
        raise _refusal(binary, name, why or "the kernel mishandles its first instructions")
    return entry, entry


def _exits(
    binary: Binary, body: Body, instructions: Collection[Instruction], name: str
) -> tuple[Site, ...]:
    sites = []
    for each in sorted(instructions, key=lambda each: each.ip):
        if not body.is_boundary(each.ip) or not (site := site_of(binary, each)):
            why = hazard(binary, each) or f"the kernel mishandles its exit at {each.ip:#x}"
            raise _refusal(binary, name, why)
        sites.append(site)
    return tuple(sites)


def _return_addresses(binary: Binary, function: int) -> tuple[Site, ...]:
    branches = x86_64.branches_to(binary.elf, function, 4 * MAX_RETURN_ADDRESSES)
    decoded = (next(x86_64.decode(binary.elf, at, at + x86_64.MAX_LENGTH)) for at in branches)
    calls = [each for each in decoded if x86_64.flow(each) is Flow.CALL]
    if len(calls) > MAX_RETURN_ADDRESSES or len(branches) == 4 * MAX_RETURN_ADDRESSES:
        return ()
    return tuple(filter(None, (site_after_call(binary, each.next_ip) for each in calls)))


def _may_use_shadow_stack(binary: Binary) -> bool:
    sections = (name for name in binary.elf.sections if name.startswith(".note"))
    for note in (n for name in sections for n in binary.elf.notes(name, b"GNU", _NT_GNU_PROPERTY)):
        if features := note.partition(_X86_FEATURES)[2]:
            return bool(features[0] & _SHADOW_STACK)
    return False


def _refusal(binary: Binary, name: str, why: str) -> InputError:
    cause = f"cannot probe {name} in {binary.path} safely: {why}"
    return InputError(cause, "Choose its caller as the trigger.", reason="unprobeable")
