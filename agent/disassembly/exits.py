"""Sites that the kernel emulates, and that stand in for a function's returns.

A return gets stand-ins when every path to it passes one, and from there runs only a few quick
instructions, none of which branches. Any other return keeps its own probe, which is single-stepped.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from ..arch import isa
from ..arch.interface import Flow, Position
from ..arch.isa import Instruction
from ..binaries.binary import Binary
from ..model.plan import Site
from .body import Body
from .sites import MAX_FRAME, MAX_SKIPPED, site_of

# One call may pass several branches that could each have left. More would cost as much as a step.
MAX_HITS = 3
_MAX_STAND_INS = 32
_MAX_INSTRUCTIONS = 20_000

_StandIns = list[tuple[int, Site]]  # each with its address


def cheap_exits(
    binary: Binary, body: Body, exits: Mapping[int, Site], entries: Collection[int]
) -> tuple[Site, ...]:
    """Sites of which a call meets the condition of just one, if it leaves by one of `exits`.

    Those go by address. Calls begin at `entries`, so no stand-in may lie before one.
    """
    if body.has_unknown_jumps or len(body.instructions) > _MAX_INSTRUCTIONS:
        return tuple(exits.values())
    graph = _Graph(binary, body, entries)
    found = {at: graph.stand_ins(at) for at, site in exits.items() if not site.emulated}
    chosen = {at: sites for at, sites in found.items() if sites}
    while chosen and not graph.are_cheap(_merged(chosen.values())):
        del chosen[max(chosen, key=lambda at: len(chosen[at]))]
    kept = [site for at, site in exits.items() if at not in chosen]
    sites = kept + [site for _, site in _merged(chosen.values())]
    return tuple(sorted(sites, key=lambda site: site.offset))


def _merged(groups: Collection[_StandIns]) -> _StandIns:
    """A branch that leaves whichever way it goes needs one probe, and no condition."""
    sites: dict[int, Site] = {}
    for address, site in (each for group in groups for each in group):
        if other := sites.get(address):
            clobbered = tuple(sorted({*site.clobbered, *other.clobbered}))
            stores = site.stores or other.stores
            sites[address] = replace(site, condition=None, clobbered=clobbered, stores=stores)
        else:
            sites[address] = site
    return list(sites.items())


class _Graph:
    def __init__(self, binary: Binary, body: Body, entries: Collection[int]) -> None:
        self._binary = binary
        self._body = body
        self._entrances = {*entries, *body.cases}  # where control arrives by no edge of the graph
        self._edges = {at: list(self._edges_of(each)) for at, each in body.instructions.items()}
        self._sources: dict[int, list[tuple[Instruction, bool]]] = defaultdict(list)
        for address, edges in self._edges.items():
            for target, taken in edges:
                self._sources[target].append((body.instructions[address], taken))
        self._reach: dict[int, set[int]] = {}

    def _edges_of(self, instruction: Instruction) -> Iterator[tuple[int, bool]]:
        """Where it leads, and whether by a jump."""
        flow = isa.flow(instruction)
        if flow in (Flow.JUMP, Flow.BRANCH):
            yield isa.target(instruction) or 0, True
        elif flow is Flow.INDIRECT_JUMP:
            yield from ((case, True) for case in self._body.cases)
        if flow in (Flow.NEXT, Flow.CALL, Flow.BRANCH, Flow.BREAKPOINT):
            yield instruction.next_ip, False

    def stand_ins(self, address: int) -> _StandIns:
        """Walks back from an exit along every path. Empty unless each of them has a site."""
        found: _StandIns = []
        pending: list[tuple[int, Position, tuple[Instruction, ...]]] = [(address, Position(0), ())]
        while pending:
            address, after, skipped = pending.pop()
            sources = self._sources[address]
            if address in self._entrances or not sources or len(skipped) > MAX_SKIPPED:
                return []
            for each, taken in sources:
                position = isa.position_before(each, after)
                # What a call takes is part of the function's time.
                if position is None or isa.flow(each) is Flow.CALL:
                    return []
                if site := self._site(each, taken, position, skipped):
                    found.append((each.ip, site))
                elif isa.is_quick(each, has_frame_pointer=position.from_frame_pointer):
                    pending.append((each.ip, position, (*skipped, each)))
                else:
                    return []
        # In a loop, a site would be hit at every turn.
        repeats = len(found) > _MAX_STAND_INS or any(at in self._after(at) for at, _ in found)
        return [] if repeats else found

    def _site(
        self, each: Instruction, taken: bool, position: Position, skipped: Collection[Instruction]
    ) -> Site | None:
        if not isa.is_emulated(each) or not 0 <= position.offset <= MAX_FRAME:
            return None
        if not self._body.is_boundary(each.ip) or not (site := site_of(self._binary, each)):
            return None
        return replace(
            site,
            frame=position.offset,
            from_frame_pointer=position.from_frame_pointer,
            condition=isa.condition(each, taken=taken),
            clobbered=tuple(sorted(set().union(*map(isa.clobbered, skipped)))),
            stores=any(map(isa.stores, skipped)),
        )

    def _after(self, address: int) -> set[int]:
        """Everything that may run after that instruction, in the same call."""
        if address not in self._reach:
            seen, pending = set(), [address]
            while pending:
                for target, _ in self._edges.get(pending.pop(), ()):
                    if target not in seen:
                        seen.add(target)
                        pending.append(target)
            self._reach[address] = seen
        return self._reach[address]

    def are_cheap(self, sites: _StandIns) -> bool:
        if len(sites) > _MAX_STAND_INS:
            return False
        hits: dict[int, int] = {}  # the most that a call can make, from that site on
        for address in sorted((at for at, _ in sites), key=lambda at: len(self._after(at))):
            later = (count for at, count in hits.items() if at in self._after(address))
            hits[address] = 1 + max(later, default=0)
        return max(hits.values()) <= MAX_HITS
