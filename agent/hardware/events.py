"""From an event's name to what perf_event_open takes."""

import difflib
import re
from collections.abc import Iterable

from ..errors import InputError
from ..perf.event import Attr, EventType, Flag, online_cpus
from ..perf.event_names import GENERIC, PMU_TYPE_SHIFT, SPELLINGS
from .node import CORE_PMUS, NodePmus, Pmu, Support, refusal
from .vendor_events import vendor_attrs, vendor_names

# An attr and the CPUs to open it on: one pair, or one for each PMU of a hybrid CPU.
Attrs = tuple[tuple[Attr, tuple[int, ...]], ...]

_PRIVILEGE = {"u": Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV, "k": Flag.EXCLUDE_USER | Flag.EXCLUDE_HV}


def resolve(name: str, node: NodePmus) -> Attrs:
    """Empty when the event's PMU is absent. Raises InputError when nothing has that name."""
    modified = re.fullmatch(r"(.+?)(?::|(?<=/))(?=.)([uk]?)(p{0,3})", name)
    bare, privilege, precision = modified.groups() if modified else (name, "", "")
    attrs = _resolve(bare, node)
    for attr, _ in attrs:
        attr.flags |= _PRIVILEGE.get(privilege, 0)
        if precision:
            make_precise(attr, len(precision))
    return attrs


def make_precise(attr: Attr, level: int) -> None:
    attr.flags |= Flag.PRECISE_IP // 3 * level
    # Or the driver gathers samples in batches, and runs our program for only the last of each.
    attr.wakeup_events = 1


def event_support(attrs: Attrs, node: NodePmus) -> Support:
    """Whether every one of `attrs` can be sampled."""
    if not attrs:
        return Support(False, "this node has no PMU that counts it")
    for attr, _ in attrs:
        if code := node.open_error(attr):
            return Support(False, refusal(code))
    return Support(True, "it opens" if node.live else "sysfs lists it")


def _resolve(name: str, node: NodePmus) -> Attrs:
    if code := GENERIC.get(name.lower()):
        return _generic(*code, node.cores, node)
    if re.fullmatch(r"r(0x)?[0-9a-fA-F]{1,16}", name):
        config = int(name[1:], 16)
        return tuple((Attr(type=pmu.type, config=config), pmu.cpus) for pmu in node.cores)
    if qualified := re.fullmatch(r"([\w.-]+)/([^/]+)/?", name):
        return _qualified(qualified[1], qualified[2], node)
    if owners := [pmu for pmu in node.pmus.values() if name.lower() in pmu.names("events")]:
        return tuple((_encode(pmu, name.lower()), pmu.cpus) for pmu in owners)
    return _vendor(name, node)


def _generic(kind: int, config: int, cores: list[Pmu], node: NodePmus) -> Attrs:
    if kind == EventType.SOFTWARE:
        return ((Attr(type=kind, config=config), tuple(online_cpus())),)
    if kind == EventType.HARDWARE and not node.live:
        names = set(SPELLINGS[kind, config])
        cores = [pmu for pmu in cores if names & set(pmu.names("events") or names)]
    elif not node.cores and node.live:
        # Other architectures name their PMU after the core, so only trying can tell.
        attr = Attr(type=kind, config=config)
        return () if node.open_error(attr) else ((attr, tuple(online_cpus())),)
    shifted = {pmu: pmu.type << PMU_TYPE_SHIFT if pmu.name != "cpu" else 0 for pmu in cores}
    return tuple((Attr(type=kind, config=config | shifted[pmu]), pmu.cpus) for pmu in cores)


def _qualified(pmu_name: str, terms: str, node: NodePmus) -> Attrs:
    if pmu_name in node.pmus:
        pmus = [node.pmus[pmu_name]]
    elif pmu_name == "cpu":
        pmus = node.cores
    elif pmu_name not in CORE_PMUS and difflib.get_close_matches(pmu_name, node.pmus, cutoff=0.8):
        raise _unknown(f'no PMU "{pmu_name}"', pmu_name, node.pmus)
    else:
        return ()
    if pmu_name in CORE_PMUS and (code := GENERIC.get(terms.lower())):
        return _generic(*code, pmus, node)
    return tuple((_encode(pmu, terms), pmu.cpus) for pmu in pmus)


def _encode(pmu: Pmu, terms: str) -> Attr:
    attr = Attr(type=pmu.type)
    aliases = pmu.names("events")
    expanded = (pmu.read(f"events/{t}") if t in aliases else t for t in terms.split(","))
    for term in ",".join(expanded).split(","):
        key, _, value = (part.strip() for part in term.partition("="))
        try:
            pmu.set_term(attr, key, int(value or "1", 0))
        except KeyError:
            known = aliases + pmu.names("format")
            raise _unknown(f'no event or term "{key}" in {pmu.name}', key, known) from None
        except ValueError as error:
            raise InputError(
                f'bad value in "{pmu.name}/{terms}/": {error}',
                "Give a number, as in cpu/event=0x3c,umask=0/.",
            ) from None
    return attr


def _vendor(name: str, node: NodePmus) -> Attrs:
    names = vendor_names() if node.live else []
    if name.lower() in map(str.lower, names):
        by_type = {pmu.type: pmu for pmu in node.pmus.values()}
        attrs = vendor_attrs(name)
        return tuple((attr, by_type[attr.type].cpus) for attr in attrs if attr.type in by_type)
    generic = [spelling for spellings in SPELLINGS.values() for spelling in spellings]
    listed = [alias for pmu in node.pmus.values() for alias in pmu.names("events")]
    raise _unknown(f'no event "{name}"', name, generic + listed + names)


def _unknown(cause: str, name: str, known: Iterable[str]) -> InputError:
    spelt = {each.lower(): each for each in known}
    near = [spelt[each] for each in difflib.get_close_matches(name.lower(), spelt)]
    guess = f"did you mean {' or '.join(near)}?  " if near else ""
    listing = "`tailsnap probe` lists the generic events; vendor names need perf (`perf list`)."
    return InputError(cause, guess + listing, reason="no_event")
