"""The places in C, C++ and Go runtimes where a call ends without returning."""

from collections.abc import Iterator
from contextlib import suppress

from ..errors import InputError
from ..model.plan import RuntimeProbe, RuntimeSites, Site
from . import x86_64
from .binary import Binary
from .habits import habits
from .placement import body_around, place_function, site_of
from .symbols import Symbol
from .x86_64 import Flow

_LONGJMPS = {"longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"}
_LIBGCC = {
    f"_Unwind_{name}" for name in ("RaiseException", "Resume", "ForcedUnwind", "Resume_or_Rethrow")
}
_LLVM_LIBUNWIND = "__libunwind_Registers_x86_64_jumpto"


def runtime_sites(binary: Binary) -> RuntimeSites:
    """This runs for every library of a process, so it searches only the file's own symbols."""
    longjmps = [each for each in _symbols(binary, "longjmp") if each.name in _LONGJMPS]
    unwinders = [each for each in _symbols(binary, "_Unwind_") if each.name in _LIBGCC]
    unwinders += _symbols(binary, _LLVM_LIBUNWIND)
    # glibc's exported functions restore the signal mask, then call a nameless one that jumps.
    landings = _landings(binary, longjmps, depth=2)
    is_exported = any(each.name in _LONGJMPS for each in binary.dynamic_table.search("longjmp"))
    scheduler = ("on_go_status", _go_status(binary)), ("on_go_recovery", _go_recovery(binary))
    return RuntimeSites(
        longjmp_landings=landings,
        unwind_landings=_landings(binary, unwinders, depth=0),
        uses_longjmp=any(not each.is_defined or not is_exported for each in longjmps),
        habits=habits(binary),
        probes=tuple(RuntimeProbe(name, site, "go") for name, site in scheduler if site),
    )


def _symbols(binary: Binary, text: str) -> Iterator[Symbol]:
    return (each for table in binary.own_tables for each in table.search(text))


def _landings(binary: Binary, symbols: list[Symbol], depth: int) -> tuple[Site, ...]:
    sites: set[Site | None] = set()
    seen: set[int] = set()
    level = {each.start for each in symbols[:32] if each.is_defined}
    for _ in range(depth + 1):
        seen |= level
        callees: set[int | None] = set()
        for body in filter(None, (body_around(binary, start) for start in sorted(level)[:32])):
            code = [body.instructions[address] for address in sorted(body.instructions)]
            landings = list(x86_64.stack_switches(code))
            sites.update(site_of(binary, jump, frame) for jump, frame in landings)
            if not landings:
                calls = [each for each in code if x86_64.flow(each) is Flow.CALL]
                callees.update(map(x86_64.target, (*calls, *body.tail_calls)))
        level = set(filter(None, callees)) - seen
    return tuple(sorted(filter(None, sites), key=lambda site: site.offset))


def _go_functions(binary: Binary, name: str) -> list[int]:
    return [each.start for each in binary.go.search(name) if each.name == name] if binary.go else []


def _go_status(binary: Binary) -> Site | None:
    for extent in filter(None, map(binary.extent, _go_functions(binary, "runtime.casgstatus"))):
        with suppress(InputError):
            return place_function(binary, extent, extent.name)[0].entry
    return None


def _go_recovery(binary: Binary) -> Site | None:
    gogo = _go_functions(binary, "runtime.gogo")
    for start in _go_functions(binary, "runtime.recovery"):
        body = body_around(binary, start)
        for each in body.instructions.values() if body else ():
            if x86_64.target(each) in gogo:
                return site_of(binary, each)
    return None
