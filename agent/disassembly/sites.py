"""Instructions that can safely take a probe."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ..arch import abi, isa
from ..arch.interface import Flow
from ..arch.isa import Instruction
from ..binaries.binary import Binary
from ..errors import InputError
from ..model.plan import Site
from .body import Body, body_of, parent_of
from .hazards import hazard

MAX_SKIPPED = 32  # instructions between a stand-in and its original
MAX_FRAME = 0xFFFFFF  # what a probe's constant has room for


def site_of(binary: Binary, instruction: Instruction, frame: int = 0) -> Site | None:
    offset = binary.elf.offset_of(instruction.ip)
    if offset is None or not isa.can_probe(binary.elf, instruction):
        return None
    if hazard(binary, instruction):
        return None
    # The kernel does a probed call's push itself, and forgets the shadow stack's.
    if isa.flow(instruction) is Flow.CALL and abi.may_use_shadow_stack(binary.elf):
        return None
    return Site(offset, isa.is_emulated(instruction), frame)


def body_around(binary: Binary, address: int) -> Body | None:
    extent = binary.extent(address) if binary.elf.is_code(address) else None
    try:
        return body_of(binary, parent_of(binary, extent) or extent) if extent else None
    except InputError:
        return None


def straight_line(body: Body, address: int) -> Iterator[Instruction]:
    for _ in range(MAX_SKIPPED):
        if not body.is_boundary(address):
            return
        yield body.instructions[address]
        address = body.instructions[address].next_ip


def entry_sites(
    binary: Binary,
    body: Body,
    start: int,
    name: str,
    arguments: Collection[int] = abi.C_ARGUMENTS,
    *,
    once_a_call: bool = True,
) -> tuple[Site, Site]:
    """The first site, and the first emulated one, on the path that every call takes once.

    At the first, the registers in `arguments` are as the caller left them. Without `once_a_call`,
    `start` is a point that jumps may lead to, and the sites are hit as often as it is.
    """
    entry, frame, stores = None, 0, False
    clobbered: set[int] = set()
    for each in straight_line(body, start):
        if each.ip != start and (
            (once_a_call and start in body.targets) or each.ip in body.targets
        ):
            break
        if site := site_of(binary, each, frame):
            entry = entry or site
            if site.emulated:
                lost = tuple(sorted(clobbered.intersection(arguments)))
                return entry, site if site is entry else replace(
                    site, clobbered=lost, stores=stores
                )
        growth = isa.stack_growth(each)
        if (
            growth is None
            or not 0 <= frame + growth <= MAX_FRAME
            or isa.flow(each) is not Flow.NEXT
        ):
            break
        clobbered |= isa.clobbered(each)
        if entry is None:
            if clobbered.intersection(arguments):
                break
        elif not isa.is_quick(each) or (body.has_unknown_jumps and not isa.is_marker(each)):
            break
        frame += growth
        stores |= isa.stores(each)
    if entry is None:
        why = hazard(binary, body.instructions[start]) if start in body.instructions else ""
        raise refusal(binary, name, why or "the kernel mishandles its first instructions")
    return entry, entry


def refusal(binary: Binary, name: str, why: str) -> InputError:
    cause = f"cannot probe {name} in {binary.path} safely: {why}"
    return InputError(cause, "Choose its caller as the trigger.", reason="unprobeable")
