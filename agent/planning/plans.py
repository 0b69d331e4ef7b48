"""From a trigger to the places in one file where its probes go."""

import difflib
import shlex
from dataclasses import replace

from ...exporters.text import printable
from ..arch import isa
from ..binaries import names
from ..binaries.binary import Binary, Extent
from ..binaries.elf import string_at
from ..binaries.symbols import Symbol
from ..binaries.usdt import operand, usdt_probes
from ..config.trigger_spec import SpecKind, TriggerSpec
from ..disassembly.body import body_of, parent_of
from ..disassembly.callers import site_after_call
from ..errors import InputError
from ..model.plan import Placement, Plan, RuntimeSites, Site
from ..runtimes import registry
from .folding import folding_warnings
from .habits import habits
from .lookup import callers_text, find_functions, inlined_into
from .placement import place_function, place_point
from .thread_locals import thread_context

MAX_PLACEMENTS = 256
_VDSO_PREFIX = b"__vdso_"  # of the name that a resolver looks up there


def plan_probes(binary: Binary, spec: TriggerSpec) -> Plan:
    match spec.kind:
        case SpecKind.FUNCTION:
            return _plan_function(binary, spec)
        case SpecKind.ADDRESS:
            return _plan_address(binary, spec.number)
        case SpecKind.LINE:
            return _plan_line(binary, spec)
        case SpecKind.USDT:
            return _plan_usdt(binary, spec)
        case SpecKind.AUTO:
            raise InputError(f"{spec.text} is not one place in a file", reason="no_symbol")


def runtime_sites(binary: Binary) -> RuntimeSites:
    return replace(
        registry.sites(binary), habits=habits(binary), thread_context=thread_context(binary)
    )


def return_site(binary: Binary, offset: int) -> Site | None:
    """The site at a file offset that a stack claims as a return address, if it really is one."""
    address = binary.elf.address_of(offset)
    return site_after_call(binary, address) if address else None


def interpreter(binary: Binary) -> str:
    segment = binary.elf.program_header("PT_INTERP")
    return printable(string_at(binary.elf.at(segment.offset, segment.size), 0)) if segment else ""


def _plan_function(binary: Binary, spec: TriggerSpec) -> Plan:
    symbols = find_functions(binary, spec.name)
    if ifuncs := [each for each in symbols if each.is_ifunc]:
        return _plan_ifunc(binary, ifuncs[0])
    _check_count(binary, spec, len(symbols))
    extents = {each: _extent(binary, each) for each in symbols}
    starts = {each.start for each in symbols}
    placed = {
        symbol: place_function(binary, extent, names.readable(symbol.name), absorb=starts)
        for symbol, extent in extents.items()
        if not _is_private_part(binary, symbol, list(extents.values()))
    }
    # A jump from one copy to another continues a call, just as a loop back to the entry does.
    continued = {start for _, body in placed.values() for start in starts & body.targets}
    placements = tuple(
        replace(placement, loops_to_entry=True, cheap_entry=placement.entry, after_calls=())
        if symbol.start in continued and not placement.convention.on_coroutines
        else placement
        for symbol, (placement, _) in placed.items()
    )
    own = [extent for _, body in placed.values() for extent in body.extents] + [*extents.values()]
    copies = [
        address
        for address in inlined_into(binary, spec.name, near=symbols[0].start)
        if not any(extent.start <= address < extent.end for extent in own)
    ]
    warnings = folding_warnings(binary, spec.name, symbols)
    warnings += registry.language_of(binary).warnings(spec.name, symbols)
    if copies:
        warning = f"{spec.name} is also inlined into {callers_text(binary, copies)}"
        warnings += (f"{warning}; those calls may not be seen",)
    return Plan(placements, warnings=warnings)


def _extent(binary: Binary, symbol: Symbol) -> Extent:
    if symbol.end > symbol.start:
        return Extent(symbol.start, symbol.end, symbol.name)
    if not (around := binary.extent(symbol.start)):
        raise binary.elf.damaged(f"nothing says where {symbol.name} ends")
    return Extent(symbol.start, around.end, symbol.name)


def _is_private_part(binary: Binary, symbol: Symbol, family: list[Extent]) -> bool:
    """Whether only the function's other copies lead to this part, so it needs no entry probe."""
    whole = [each for each in family if not names.is_part(each.name)]
    if not names.is_part(symbol.name) or not whole:
        return False
    sources = isa.branches_to(binary.elf, symbol.start, 64)
    return len(sources) < 64 and all(
        any(each.start <= source < each.end for each in family) for source in sources
    )


def _plan_ifunc(binary: Binary, symbol: Symbol) -> Plan:
    """The symbol is a resolver, which runs once. The code whose address it takes is a candidate."""
    name, elf = names.readable(symbol.name), binary.elf
    resolver = body_of(binary, _extent(binary, symbol))
    addresses = {
        isa.referenced(each) or isa.constant(each) or 0 for each in resolver.instructions.values()
    }
    if any(elf.read(address, len(_VDSO_PREFIX)) == _VDSO_PREFIX for address in addresses):
        cause = f"{name} in {binary.path} resolves into the vDSO, where the kernel allows no probe"
        raise InputError(cause, "Choose its caller as the trigger.", reason="unprobeable")
    placements, warnings = [], []
    for address in sorted(filter(elf.is_code, addresses))[:MAX_PLACEMENTS]:
        if (extent := binary.extent(address)) and extent.start == address:
            try:
                placements.append(place_function(binary, extent, name)[0])
            except InputError as error:  # it is probably not the one that this CPU uses
                warnings.append(printable(error.cause))
    if not placements:
        cause = f"{name} in {binary.path} is an IFUNC, and no implementation of it can be probed"
        raise InputError(cause, "Choose its caller as the trigger.", reason="unprobeable")
    dynamic = binary.dynamic_table
    aliases = [each for each in dynamic.indexes_at(symbol.start) if dynamic[each].is_ifunc]
    base = elf.segments[0].address - elf.segments[0].offset
    slots = (slot - base for slot in isa.plt.ifunc_slots(elf, symbol.start, aliases))
    return Plan(
        tuple(placements), tuple(slot for slot in slots if 0 < slot < 1 << 47), tuple(warnings)
    )


def _plan_address(binary: Binary, address: int) -> Plan:
    if not binary.elf.is_code(address):
        hint = "Give a link-time address, as objdump and `tailsnap symbols` print it."
        raise InputError(f"{binary.path} has no code at {address:#x}", hint, reason="no_symbol")
    extent = binary.extent(address)
    is_start = extent and extent.start == address and not binary.frame_size(address)
    if extent and is_start and not parent_of(binary, extent):
        return Plan((place_function(binary, extent, binary.name(extent))[0],))
    return Plan((place_point(binary, address),))


def _plan_line(binary: Binary, spec: TriggerSpec) -> Plan:
    if not (info := binary.debug_info):
        hint = "Build it with -g, or install its debug symbols."
        raise InputError(f"{binary.path} has no line information", hint, reason="no_symbol")
    rows = [row for row in info.statements(spec.name) if binary.elf.is_code(row[2])]
    if not rows:
        cause = f'no code in {binary.path} comes from a file "{spec.name}"'
        raise InputError(cause, "Give its name, or the end of its path.", reason="no_symbol")
    hits = [(path, address) for path, line, address in rows if line == spec.number]
    if not hits:
        nearest = min({line for _, line, _ in rows}, key=lambda line: abs(line - spec.number - 0.1))
        cause = f"line {spec.number} of {spec.name} has no code in {binary.path}"
        raise InputError(cause, f"The nearest that has is line {nearest}.", reason="no_code")
    if len(paths := sorted({path for path, _ in hits})) > 1:
        cause = f'"{spec.name}" names {len(paths)} source files of {binary.path}'
        raise InputError(cause, f"Name one: {', '.join(paths[:8])}", reason="ambiguous")
    # A line's code is scattered. Each function that holds some gets one probe, on the first of it.
    first: dict[object, int] = {}
    for address in sorted({address for _, address in hits}):
        scopes = [each.entry for each in info.scopes(address) if each.file == paths[0]]
        first.setdefault(scopes[-1] if scopes else binary.extent(address), address)
    _check_count(binary, spec, len(first))
    return Plan(tuple(place_point(binary, address) for address in first.values()))


def _plan_usdt(binary: Binary, spec: TriggerSpec) -> Plan:
    probes = list(usdt_probes(binary.elf))
    wanted = spec.name.replace("-", "__")  # DTrace's spelling
    found = [
        each
        for each in probes
        if each.provider == spec.provider and each.name in (spec.name, wanted)
    ]
    if not found:
        known = sorted({f"usdt:{each.provider}:{each.name}" for each in probes[:4096]})
        text = f"usdt:{spec.provider}:{spec.name}"
        hint = f"List them all: tailsnap symbols {shlex.quote(binary.path)} usdt:"
        if similar := difflib.get_close_matches(text, known, 1, 0.8):
            hint = f"did you mean {similar[0]}?  {hint}"
        raise InputError(f'no probe "{text}" in {binary.path}', hint, reason="no_symbol")
    _check_count(binary, spec, len(found))
    placements, convention = [], registry.NATIVE.convention
    for probe in found:
        elf, label = binary.elf, f"{probe.provider}:{probe.name}"
        offset = elf.offset_of(probe.address) if elf.is_code(probe.address) else None
        if offset is None:  # the linker discarded the function that held it
            continue
        if elf.read(probe.address, 1) != isa.NOP:
            code = isa.decode(elf, probe.address, probe.address + isa.MAX_LENGTH)
            if isa.is_long_nop(next(code)):
                cause = f"the probe {label} is a long nop, which the kernel cannot probe safely"
                raise InputError(cause, "Trigger on the function around it.", reason="unprobeable")
            raise elf.damaged(f"there is no nop where the probe {label} should be")
        home = elf.segment_at(probe.semaphore) if probe.semaphore else None
        if probe.semaphore and not (home and home.writable):
            raise elf.damaged(f"the semaphore of the probe {label} is not in its data")
        semaphore = probe.semaphore and elf.offset_of(probe.semaphore)
        site = Site(offset, emulated=True, semaphore=semaphore or 0)
        operands = tuple(operand(binary, probe, each) for each in probe.arguments[:12])
        placements.append(
            Placement(label, site, site, convention, is_function=False, operands=operands)
        )
    if not placements:
        raise binary.elf.damaged(f"the probe {spec.text} lies outside its code")
    return Plan(tuple(placements))


def _check_count(binary: Binary, spec: TriggerSpec, count: int) -> None:
    if count > MAX_PLACEMENTS:
        cause = f"{spec.text} is in {count} places in {binary.path}; the limit is {MAX_PLACEMENTS}"
        raise InputError(cause, "Choose a narrower trigger.", reason="ambiguous")
