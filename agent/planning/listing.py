"""Everything in a file that can be a trigger."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from ...exporters.text import printable
from ..binaries import names
from ..binaries.binary import Binary
from ..binaries.files import Files
from ..binaries.usdt import usdt_probes
from ..config.trigger_spec import MAX_SPEC_LENGTH, SpecKind, TriggerSpec
from ..errors import InputError
from ..model.plan import cost_text
from ..runtimes import registry
from .plans import plan_probes


@dataclass(frozen=True, slots=True)
class Listing:
    triggers: tuple[tuple[str, int], ...]  # as --trigger takes it, and its link-time address
    is_stripped: bool
    costs: tuple[str, ...] = ()  # of each, unless there are too many


def list_triggers(files: Files, fd: int, path: str, pattern: str, most_costs: int = 0) -> Listing:
    binary = registry.open_binary(fd, path, files)
    triggers: dict[str, int] = {}
    for symbol in binary.functions():
        name = names.signature(symbol.name)
        is_first_choice = name not in triggers or symbol.name == names.origin(symbol.name)
        if (
            is_first_choice
            and not names.is_cold(symbol.name)
            and _matches(pattern, name, symbol.name)
        ):
            triggers[name] = symbol.start
    for probe in usdt_probes(binary.elf):
        name = f"usdt:{probe.provider}:{probe.name}"
        if binary.elf.is_code(probe.address) and _matches(pattern, name):
            triggers.setdefault(name, probe.address)
    rows = tuple((printable(name, MAX_SPEC_LENGTH), at) for name, at in sorted(triggers.items()))
    costs = (_cost(binary, *each) for each in rows) if len(rows) <= most_costs else ()
    return Listing(rows, not binary.has_local_symbols, tuple(costs))


def _cost(binary: Binary, name: str, address: int) -> str:
    if name.startswith("usdt:"):
        return cost_text(0)
    try:
        plan = plan_probes(binary, TriggerSpec(name, SpecKind.ADDRESS, number=address))
    except InputError:
        return "cannot be probed"
    return cost_text(max(placement.steps for placement in plan.placements))


def _matches(pattern: str, *spellings: str) -> bool:
    pattern = pattern.lower()
    return any(
        pattern in each or fnmatchcase(each, pattern) or fnmatchcase(each, f"{pattern}(*")
        for each in map(str.lower, spellings)
    )
