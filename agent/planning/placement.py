"""Chooses the probe sites of one function, or of one point inside it."""

from collections.abc import Collection
from dataclasses import replace

from ..arch import isa
from ..arch.interface import Flow
from ..arch.isa import Instruction
from ..binaries.binary import Binary, Extent
from ..disassembly.body import Body, body_of, parent_of
from ..disassembly.callers import return_addresses
from ..disassembly.exits import cheap_exits
from ..disassembly.hazards import hazard
from ..disassembly.sites import entry_sites, refusal, site_of
from ..errors import InputError
from ..model.plan import Placement, Site
from ..runtimes import registry

MAX_RETURN_ADDRESSES = 8
MAX_EXITS = 1024


def place_function(
    binary: Binary, extent: Extent, name: str, absorb: Collection[int] = ()
) -> tuple[Placement, Body]:
    registry.check_probeable(binary)
    body = body_of(binary, extent, absorb)
    language = registry.language_at(binary, extent.start)
    start = language.entry(body, extent.start)
    arguments = language.convention.argument_registers
    entry, cheap_entry = entry_sites(binary, body, start, name, arguments)
    # A uretprobe would be cheaper, but it rewrites the return address,
    # which kills a program that moves its stacks, or throws.
    returns = [each for each in body.instructions.values() if isa.flow(each) is Flow.RETURN]
    if len(returns) + len(body.tail_calls) > MAX_EXITS:
        raise refusal(binary, name, f"it has over {MAX_EXITS} exits")
    exits = _exits(binary, body, returns, name)
    placement = Placement(
        name,
        entry,
        cheap_entry,
        returns=tuple(exits.values()),
        cheap_returns=cheap_exits(binary, body, exits, {extent.start, start, *absorb}),
        tail_calls=tuple(_exits(binary, body, body.tail_calls, name).values()),
        loops_to_entry=start in body.targets,
        convention=language.convention,
        lead=entry.offset - (binary.elf.offset_of(extent.start) or 0),
    )
    return _with_callers(binary, extent.start, body, placement), body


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
    while isa.is_long_nop(instruction) and not body.has_unknown_jumps:
        if instruction.next_ip in body.targets or not body.is_boundary(instruction.next_ip):
            break
        instruction = body.instructions[instruction.next_ip]
    if why := hazard(binary, instruction):
        raise refusal(binary, f"{address:#x}", why)
    if not (site := site_of(binary, instruction)):
        cause = f"the kernel cannot safely probe `{instruction:g}` at {where}"
        raise InputError(cause, f"Try addr:{instruction.next_ip:#x}.", reason="unprobeable")
    _, cheap = entry_sites(binary, body, instruction.ip, name, once_a_call=False)
    convention = registry.language_at(binary, address).convention
    return Placement(name, site, replace(cheap, frame=0), convention, is_function=False)


def _exits(
    binary: Binary, body: Body, instructions: Collection[Instruction], name: str
) -> dict[int, Site]:
    sites = {}
    for each in sorted(instructions, key=lambda each: each.ip):
        if not body.is_boundary(each.ip) or not (site := site_of(binary, each)):
            why = hazard(binary, each) or f"the kernel mishandles its exit at {each.ip:#x}"
            raise refusal(binary, name, why)
        sites[each.ip] = replace(site, condition=isa.condition(each, taken=True))
    return sites


def _with_callers(binary: Binary, function: int, body: Body, placement: Placement) -> Placement:
    if not placement.tail_calls and all(site.emulated for site in placement.cheap_returns):
        return placement
    sites, are_all = return_addresses(binary, function, body)
    if placement.tail_calls and len(sites) <= MAX_RETURN_ADDRESSES:
        placement = replace(placement, return_addresses=sites)
    cheap = tuple(site.stand_in or site for site in sites)
    # A site that other paths share could be hit far more often than the function is called.
    if are_all and all(site.emulated for site in cheap) and not any(s.is_shared for s in sites):
        placement = replace(placement, after_calls=cheap)
    return placement
