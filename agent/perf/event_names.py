"""The names that perf gives to the kernel's generic events."""

from .event import EventType

# Each in the order of its enum in linux/perf_event.h, the usual name first.
_HARDWARE = (
    ("cycles", "cpu-cycles"),
    ("instructions",),
    ("cache-references",),
    ("cache-misses",),
    ("branches", "branch-instructions"),
    ("branch-misses",),
    ("bus-cycles",),
    ("stalled-cycles-frontend", "idle-cycles-frontend"),
    ("stalled-cycles-backend", "idle-cycles-backend"),
    ("ref-cycles",),
)
_SOFTWARE = (
    ("cpu-clock",),
    ("task-clock",),
    ("page-faults", "faults"),
    ("context-switches", "cs"),
    ("cpu-migrations", "migrations"),
    ("minor-faults",),
    ("major-faults",),
    ("alignment-faults",),
    ("emulation-faults",),
)
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_ACCESSES = (
    ("loads", "load-misses"),
    ("stores", "store-misses"),
    ("prefetches", "prefetch-misses"),
)

SPELLINGS: dict[tuple[int, int], tuple[str, ...]] = {
    **{(EventType.HARDWARE, config): names for config, names in enumerate(_HARDWARE)},
    **{(EventType.SOFTWARE, config): names for config, names in enumerate(_SOFTWARE)},
    **{
        (EventType.HW_CACHE, cache | operation << 8 | result << 16): (f"{prefix}-{suffix}",)
        for cache, prefix in enumerate(_CACHES)
        for operation, suffixes in enumerate(_ACCESSES)
        for result, suffix in enumerate(suffixes)
    },
}
# By name in lower case: (type, config).
GENERIC = {name.lower(): code for code, names in SPELLINGS.items() for name in names}
# On a hybrid CPU, a generic event's config holds its PMU's type from this bit up.
PMU_TYPE_SHIFT = 32


def generic_name(kind: int, config: int) -> str | None:
    names = SPELLINGS.get((kind, config & ((1 << PMU_TYPE_SHIFT) - 1)))
    return names[0] if names else None


SWITCH_EVENTS = ("context-switches", "sched:sched_switch")
