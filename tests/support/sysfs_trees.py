"""sysfs trees of CPUs that the test machine is not."""

import csv

from support.programs import recording

PT_TYPE = 8
_PT_FORMATS = {
    "pt": "0",
    "cyc": "1",
    "mtc": "9",
    "tsc": "10",
    "noretcomp": "11",
    "branch": "13",
    "mtc_period": "14-17",
    "cyc_thresh": "19-22",
    "psb_period": "24-27",
}
_NOT_PT_CAPS = ("cpu", "pt", "tsc_art_ratio", "arch_lbr_depths", "arch_lbr_callstack")
_CORE_FILES = {
    "format/event": "config:0-7",
    "format/umask": "config:8-15",
    "format/edge": "config:18",
    "format/inv": "config:23",
    "format/cmask": "config:24-31",
    "format/ldlat": "config1:0-15",
    "events/cpu-cycles": "event=0x3c",
    "events/cache-misses": "event=0x2e,umask=0x41",
    "events/branch-misses": "event=0xc5",
    "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
}
_HYBRID = ("AlderLake", "RaptorLake", "MeteorLake", "LunarLake", "ArrowLake")

# Made up for the tests that must run without the recordings.
INTEL = {
    "cpu": "Intel",
    "pt": "1",
    "psb_cyc": "1",
    "mtc": "1",
    "topa_multiple_entries": "1",
    "mtc_periods": "249",
    "cycle_thresholds": "3f",
    "psb_periods": "3f",
    "tsc_art_ratio": "100:2",
    "amd_lbrv2_depth": "-",
}
WITHOUT_CYCLES = INTEL | dict.fromkeys(
    ("psb_cyc", "mtc", "mtc_periods", "cycle_thresholds", "psb_periods"), "0"
)
SAPPHIRE_RAPIDS = INTEL | {"pmu_name": "sapphire_rapids", "aux": "1"}
HYBRID = INTEL | {"cpu": "AlderLake"}
AMD = {"cpu": "AMD", "pt": "0", "amd_lbrv2_depth": "16"}


def generations():
    """The rows of the table of real CPUs."""
    with recording("cpu-capabilities.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def make_tree(root, row):
    pmus = {"software": {"type": "1"}}
    if row["pt"] == "1":
        pmus["intel_pt"] = {
            "type": PT_TYPE,
            "tsc_art_ratio": row["tsc_art_ratio"],
            "max_nonturbo_ratio": 27,
            **{f"format/{name}": f"config:{bits}" for name, bits in _PT_FORMATS.items()},
            **{f"caps/{name}": value for name, value in row.items() if name not in _NOT_PT_CAPS},
        }
        core = _CORE_FILES | {"caps/branches": 32}
        core |= {"caps/pmu_name": row["pmu_name"]} if "pmu_name" in row else {}
        core |= {"events/mem-loads-aux": "event=0x03,umask=0x82"} if "aux" in row else {}
    else:
        core = _CORE_FILES | {"format/event": "config:0-7,32-35"}
        if row["amd_lbrv2_depth"] != "-":
            core["caps/branches"] = row["amd_lbrv2_depth"]
    if row["cpu"] in _HYBRID:
        pmus["cpu_core"] = core | {"type": 4, "cpus": "0-3"}
        pmus["cpu_atom"] = core | {"type": 10, "cpus": "4-11"}
    else:
        pmus["cpu"] = core | {"type": 4}
    for pmu, files in pmus.items():
        for name, value in files.items():
            path = root / "bus/event_source/devices" / pmu / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
    return root
