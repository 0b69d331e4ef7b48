"""C, C++ and Rust: the places in their runtimes where a call ends without returning."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..arch import isa
from ..arch.interface import Flow
from ..binaries.binary import Binary
from ..binaries.symbols import Symbol
from ..disassembly.sites import body_around, site_of
from ..model.plan import RuntimeSites, Site
from ..model.snapshot import Wait, WaitReason
from .interface import Code, Runtime
from .system_code import is_system_code

_LONGJMPS = {"longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"}
_LIBGCC = {
    f"_Unwind_{name}" for name in ("RaiseException", "Resume", "ForcedUnwind", "Resume_or_Rethrow")
}
_LLVM_LIBUNWIND = "__libunwind_Registers_x86_64_jumpto"
# Whatever system call they make, and even if they time out. PostgreSQL's ProcSleep waits in epoll.
_LOCK_WAITS = frozenset({"ProcSleep", "pthread_mutex_timedlock", "pthread_mutex_clocklock"})
_LOCK_DEPTH = 10


class NativeRuntime(Runtime):
    def is_internal(self, code: Code) -> bool:
        return is_system_code(code)

    def explain_wait(self, wait: Wait, functions: Sequence[str], wakers_peer: str) -> Wait | None:
        is_lock = not _LOCK_WAITS.isdisjoint(functions[:_LOCK_DEPTH])
        return replace(wait, reason=WaitReason.LOCK, peer="") if is_lock else None

    def sites(self, binary: Binary) -> RuntimeSites:
        """This runs for every library of a process, so it searches only the file's own symbols."""
        longjmps = [each for each in _symbols(binary, "longjmp") if each.name in _LONGJMPS]
        unwinders = [each for each in _symbols(binary, "_Unwind_") if each.name in _LIBGCC]
        unwinders += _symbols(binary, _LLVM_LIBUNWIND)
        # glibc's exported functions restore the signal mask, then call a nameless one that jumps.
        landings = _landings(binary, longjmps, depth=2)
        is_exported = any(each.name in _LONGJMPS for each in binary.dynamic_table.search("longjmp"))
        return RuntimeSites(
            longjmp_landings=landings,
            unwind_landings=_landings(binary, unwinders, depth=0),
            uses_longjmp=any(not each.is_defined or not is_exported for each in longjmps),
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
            landings = list(isa.stack_switches(code))
            sites.update(site_of(binary, jump, frame) for jump, frame in landings)
            if not landings:
                calls = [each for each in code if isa.flow(each) is Flow.CALL]
                callees.update(map(isa.target, (*calls, *body.tail_calls)))
        level = set(filter(None, callees)) - seen
    return tuple(sorted(filter(None, sites), key=lambda site: site.offset))
