"""Sites in a function's callers, at which its calls are seen to have returned."""

from dataclasses import replace

from ..arch import isa
from ..arch.interface import Flow
from ..binaries.binary import Binary
from ..model.plan import Site
from .body import Body
from .sites import body_around, site_of, straight_line

MAX_CALLERS = 64
_MAX_DISTANCE = 0xFF  # what a probe's constant has room for


def site_after_call(binary: Binary, address: int) -> Site | None:
    """The site at `address`, if the instruction before it is provably a call."""
    body = body_around(binary, address - 1)
    if not body or not body.is_boundary(address):
        return None
    earlier = map(body.instructions.get, range(address - isa.MAX_LENGTH, address))
    calls = (each for each in earlier if each is not None and isa.flow(each) is Flow.CALL)
    if not any(each.next_ip == address for each in calls):
        return None
    site = site_of(binary, body.instructions[address])
    if site and not site.emulated:
        site = replace(site, stand_in=_stand_in(binary, body, address))
    return site and replace(site, is_shared=address in body.targets)


def _stand_in(binary: Binary, body: Body, start: int, *, only_quick: bool = True) -> Site | None:
    """The first emulated instruction after a return address."""
    has_frame_pointer = binary.frame_size(start) == -1
    popped, stores, clobbered = 0, False, set[int]()
    for each in straight_line(body, start):
        if each.ip != start and (each.ip in body.targets or each.ip - start > _MAX_DISTANCE):
            break
        if isa.is_emulated(each):
            return (site := site_of(binary, each, popped)) and replace(
                site, distance=each.ip - start, clobbered=tuple(sorted(clobbered)), stores=stores
            )
        growth = isa.stack_growth(each)
        if growth is None or growth > 0:
            break
        if isa.flow(each) not in (Flow.NEXT, Flow.CALL):
            break
        if only_quick and not isa.is_quick(each, has_frame_pointer=has_frame_pointer):
            break
        popped -= growth
        stores |= isa.stores(each, on_stack_too=True)  # where a callee's buffer may lie
        clobbered |= isa.clobbered(each)
    return None


def soon_after_calls(binary: Binary, function: int, own: Body) -> tuple[Site, ...]:
    """A site after each of its calls, emulated where the caller comes to one without a branch.

    The caller's work up to there, of any kind, counts as the call's. Empty if callers are unknown.
    """

    def later(site: Site) -> Site:
        start = binary.elf.address_of(site.offset) or 0
        body = body_around(binary, start)
        return (body and _stand_in(binary, body, start, only_quick=False)) or site

    sites, are_all = return_addresses(binary, function, own)
    return tuple(map(later, sites)) if are_all and not any(s.is_shared for s in sites) else ()


def return_addresses(binary: Binary, function: int, own: Body) -> tuple[tuple[Site, ...], bool]:
    """Those of its direct calls, unless they are many, and whether the file shows no other use."""
    uses = isa.branches_to(binary.elf, function, MAX_CALLERS + 1)
    if len(uses) > MAX_CALLERS:
        return (), False
    uses = [at for at in uses if not _is_loop(own, at)]
    decoded = (next(isa.decode(binary.elf, at, at + isa.MAX_LENGTH)) for at in uses)
    calls = (each for each in decoded if isa.flow(each) is Flow.CALL)
    sites = tuple(filter(None, (site_after_call(binary, each.next_ip) for each in calls)))
    return sites, 0 < len(sites) == len(uses) and not _may_be_pointed_to(binary, function)


def _is_loop(body: Body, address: int) -> bool:
    found = body.instructions.get(address)
    return found is not None and isa.flow(found) in (Flow.JUMP, Flow.BRANCH)


def _may_be_pointed_to(binary: Binary, function: int) -> bool:
    """A program may export all that it has for its plug-ins, but a library's exports are called."""
    elf = binary.elf
    exports = len(binary.dynamic_table.indexes_at(function))
    if exports and elf.is_library():
        return True
    is_fixed = elf.segments[0].address and function >> 32 == 0
    pointer = function.to_bytes(4 if is_fixed else 8, "little")
    for segment in elf.segments:
        at = segment.offset
        while at := elf.image.find(pointer, at, segment.offset + segment.size) + 1:
            if (exports := exports - 1) < 0:  # each export's own symbol holds the address once
                return True
    return False
