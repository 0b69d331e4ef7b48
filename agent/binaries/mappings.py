"""Which region held an address at a given time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from ..model.snapshot import Region


class Mappings:
    def __init__(self, regions: Iterable[Region]) -> None:
        ordered = sorted(regions, key=lambda region: region.time)
        self._edges = sorted({edge for each in ordered for edge in (each.start, each.end)})
        # For the stretch from each edge to the next, the regions that held it in turn.
        self._holders: list[list[Region]] = [[] for _ in self._edges]
        changes = set()
        for region in ordered:
            first, last = (bisect_left(self._edges, edge) for edge in (region.start, region.end))
            for holders in self._holders[first:last]:
                # A file that is mapped again may have been overwritten in between.
                if holders and _is_scratch(holders[-1]) and _is_scratch(region):
                    continue
                if holders:
                    changes.add(region.time)
                holders.append(region)
        self.changes = sorted(changes)  # the times at which some address changes its meaning

    def region(self, address: int, time: int) -> Region | None:
        """Before an address was first mapped nothing can have run there, so that region holds."""
        stretch = bisect_right(self._edges, address) - 1
        if stretch < 0 or not (holders := self._holders[stretch]):
            return None
        return holders[max(0, bisect_right(holders, time, key=lambda each: each.time) - 1)]


def is_anonymous(region: Region) -> bool:
    prefixes = ("//anon", "[anon", "[heap]", "[stack", "/memfd:", "/dev/zero", "/anon_hugepage")
    return not region.path or region.path.startswith(prefixes)


def _is_scratch(region: Region) -> bool:
    return is_anonymous(region) and not region.path.startswith("/memfd:")
