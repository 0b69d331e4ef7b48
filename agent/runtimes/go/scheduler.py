"""The places in Go's scheduler that are probed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...arch import isa
from ...arch.interface import Flow
from ...binaries.binary import Binary
from ...disassembly.body import body_of
from ...disassembly.sites import body_around, entry_sites, site_of
from ...errors import InputError
from ...model.plan import RuntimeProbe, Site
from .language import Go
from .table import GoTable
from .x86_64 import ARGUMENTS

_STATUS = "runtime.casgstatus"
# These make a goroutine, end one, or leave it on its thread. They are much of a server's changes.
_NEEDLESS_CALLERS = frozenset(
    f"runtime.{name}"
    for name in ("newproc1", "gdestroy", "goexit0", "reentersyscall", "exitsyscall")
)
_MOST_CALLS = 96


def probes(binary: Binary) -> tuple[RuntimeProbe, ...]:
    return (*_probes("on_go_status", [_status(binary)]), *_recovery(binary))


def sparing_probes(binary: Binary) -> tuple[RuntimeProbe, ...]:
    """On each call of casgstatus that matters. Empty unless all of them can be probed."""
    changes = list(_status_changes(binary))
    exits = list(_calls(binary, "runtime.Goexit", "runtime.goexit1"))
    iterators = list(_calls(binary, "runtime.coroswitch_m", "runtime.gdestroy"))
    can_see_exits = exits or not _starts(binary, "runtime.Goexit")
    if not (changes and can_see_exits and all((*changes, *exits, *iterators))):
        return ()
    return (
        *_probes("on_go_status", changes),
        *_probes("on_go_exit", exits),
        *_probes("on_go_iterator_exit", iterators),
        *_recovery(binary),
    )


def _probes(program: str, sites: Iterable[Site | None]) -> Iterator[RuntimeProbe]:
    return (RuntimeProbe(program, site, Go.convention.runtime) for site in sites if site)


def _starts(binary: Binary, name: str) -> list[int]:
    if not isinstance(table := binary.function_table, GoTable):
        return []
    return [each.start for each in table.search(name) if each.name == name]


def _status(binary: Binary) -> Site | None:
    """runtime.casgstatus, with its arguments in their registers."""
    for extent in filter(None, map(binary.extent, _starts(binary, _STATUS))):
        with suppress(InputError):
            body = body_of(binary, extent)
            start = Go(binary).entry(body, extent.start)
            first, cheap = entry_sites(binary, body, start, extent.name, ARGUMENTS[:3])
            return first if cheap.clobbered else cheap
    return None


def _status_changes(binary: Binary) -> Iterator[Site | None]:
    starts = _starts(binary, _STATUS)
    uses = [at for start in starts for at in isa.branches_to(binary.elf, start, _MOST_CALLS)]
    for address in uses if len(uses) < _MOST_CALLS else ():
        extent, body = binary.extent(address), body_around(binary, address)
        if extent and extent.name in _NEEDLESS_CALLERS:
            continue
        call = body.instructions[address] if body and body.is_boundary(address) else None
        yield site_of(binary, call) if call and isa.flow(call) is Flow.CALL else None


def _recovery(binary: Binary) -> Iterator[RuntimeProbe]:
    return _probes("on_go_recovery", _calls(binary, "runtime.recovery", "runtime.gogo"))


def _calls(binary: Binary, caller: str, callee: str) -> Iterator[Site | None]:
    targets = _starts(binary, callee)
    for body in filter(None, (body_around(binary, start) for start in _starts(binary, caller))):
        calls = (each for each in body.instructions.values() if isa.target(each) in targets)
        yield from (site_of(binary, each) for each in calls)
