import errno
import json
import os
import re
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from support.programs import TAILSNAP, require
from support.sysfs_trees import (
    AMD,
    HYBRID,
    INTEL,
    PT_TYPE,
    SAPPHIRE_RAPIDS,
    WITHOUT_CYCLES,
    generations,
    make_tree,
)
from tailsnap.agent.cli import probe
from tailsnap.agent.config.event_spec import parse_events
from tailsnap.agent.config.settings import CaptureSettings
from tailsnap.agent.config.timer_resolution import TimerResolution
from tailsnap.agent.errors import InputError
from tailsnap.agent.hardware.choice import choose
from tailsnap.agent.hardware.node import NodePmus
from tailsnap.agent.model.snapshot import CallgraphMode
from tailsnap.agent.perf.event import Flag, SampleType

PERF_TERMS = {
    "low": "",
    "normal": "cyc=1,cyc_thresh=1,mtc_period=0",
    "high": "cyc=1,cyc_thresh=1,mtc_period=0,noretcomp=1",
}


@pytest.fixture
def choice_on(tmp_path):
    """`refuse(attr)` stands in for the kernel's answer."""

    def choice(row, events="", refuse=None, **settings):
        node = NodePmus(make_tree(tmp_path / row["cpu"], row) if row else tmp_path)
        if refuse:
            node.live, node.open_error = True, refuse
        return choose(CaptureSettings(events=parse_events(events), **settings), node)

    return choice


def perf_would_open(tree, event):
    """(type, config, config1), or None when perf rejects the event."""
    require(shutil.which("perf"), "perf")
    command = [
        "perf",
        "record",
        "-vvN",
        "--no-bpf-event",
        "-o",
        tree / "perf.data",
        "-e",
        event,
        "true",
    ]
    environment = os.environ | {"SYSFS_PATH": str(tree)}
    log = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    for block in log.split("perf_event_attr:")[1:]:
        fields = dict(re.findall(r"\b(type|config1?)\b[ }]+(\w+)", block.partition("\n---")[0]))
        opened = tuple(int(fields.get(name, "0"), 0) for name in ("type", "config", "config1"))
        # On a hybrid CPU, newer versions first try `cycles` to learn what the kernel can do.
        if opened[0] or not event.startswith("intel_pt"):
            return opened
    return None


def test_pt_config_equals_perfs_for_every_generation_and_resolution(choice_on, tmp_path):
    rows = [row for row in generations() if row["pt"] == "1"]
    assert len(rows) >= 14
    for row in rows:
        for level, terms in PERF_TERMS.items():
            choice = choice_on(row, timer_resolution=TimerResolution(level))
            stepped_down = bool(terms) and row["psb_cyc"] == "0"
            event = f"intel_pt/{'' if stepped_down else terms}/u"
            theirs = perf_would_open(tmp_path / row["cpu"], event)
            assert (choice.pt.pmu_type, choice.pt.config, 0) == theirs, (row["cpu"], level)
            assert len(choice.warnings) == stepped_down


def test_each_generation_gets_its_mode_and_callgraph(choice_on):
    for row in generations():
        expected = ("intel_pt", "lbr") if row["pt"] == "1" else ("sampling", "dwarf")
        assert (choice_on(row).mode, choice_on(row, sampling=True).callgraph) == expected


def test_custom_pt_terms_are_added_to_the_defaults_as_perf_does(choice_on, tmp_path):
    terms = (("cyc", 1), ("psb_period", 2))
    setup = choice_on(INTEL, timer_resolution=TimerResolution("custom", pt_terms=terms)).pt
    assert setup.config == perf_would_open(tmp_path / "Intel", "intel_pt/cyc=1,psb_period=2/u")[1]
    assert (setup.tsc_ctc_ratio, setup.max_nonturbo_ratio) == ((100, 2), 27)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (("mtc_period", 1), "It has 0, 3, 6, 9"),
        (("cycles", 1), 'no Intel PT term "cycles"'),
        (("noretcomp", 2), "at most 1"),
        (("tsc", 0), "cannot be decoded"),
    ],
)
def test_a_bad_pt_term_is_refused_with_what_would_do(choice_on, term, message):
    with pytest.raises(InputError, match=message):
        choice_on(INTEL, timer_resolution=TimerResolution("custom", pt_terms=(term,)))


def test_without_cycle_packets_only_a_resolution_that_was_asked_for_warns(choice_on):
    automatic = choice_on(WITHOUT_CYCLES)
    high = choice_on(WITHOUT_CYCLES, timer_resolution=TimerResolution("high"))
    assert automatic.pt.config == high.pt.config == 0x2401
    assert automatic.warnings == ()
    assert "no cycle packets" in high.warnings[0]


def test_asking_for_sampling_wins_over_pt_without_a_warning(choice_on):
    choice = choice_on(INTEL, sampling=True)
    assert (choice.mode, choice.pt, choice.pt_fallback) == ("sampling", None, False)
    assert (choice.warnings, choice.lbr_depth) == ((), 32)
    assert choice.supported == {"intel_pt": True, "lbr": True}


def test_pt_held_by_another_tracer_falls_back_with_one_warning(choice_on):
    def kernel(attr):
        return errno.EBUSY if attr.type == PT_TYPE or attr.branch_sample_type else 0

    choice = choice_on(INTEL, refuse=kernel)
    assert (choice.mode, choice.callgraph, choice.pt_fallback) == ("sampling", "dwarf", True)
    (warning,) = choice.warnings
    assert "another tracer" in warning


@pytest.mark.parametrize("name", ["", "broadwell", "skylake", "generic_arch_v5+"])
def test_lbr_gives_way_to_pt_where_the_kernel_allows_only_one(choice_on, name):
    row = INTEL | {"pmu_name": name}
    assert choice_on(row).callgraph == "dwarf"
    asked = choice_on(row, callgraph_mode=CallgraphMode.LBR)
    assert (asked.mode, asked.callgraph) == ("intel_pt", "dwarf")
    assert "--sampling" in asked.warnings[0]


@pytest.mark.parametrize("name", ["goldmont", "Tremont", "icelake", "granite_rapids", None])
def test_lbr_runs_beside_pt_where_the_kernel_allows_both(choice_on, name):
    row = INTEL | {"pmu_name": name} if name else HYBRID
    for asked in (None, CallgraphMode.LBR):
        choice = choice_on(row, callgraph_mode=asked)
        assert (choice.mode, choice.callgraph, choice.warnings) == ("intel_pt", "lbr", ())


def test_pt_leaves_the_ticks_to_the_tracer_unless_a_frequency_is_given(choice_on):
    def frequency(*resolution):
        return choice_on(INTEL, timer_resolution=TimerResolution(*resolution)).tick_frequency

    assert [frequency(level) for level in ("auto", "low", "normal", "high")] == [None] * 4
    assert frequency("custom", 500) == 500


def test_the_ticks_keep_their_register_and_extra_counters_take_turns(choice_on):
    choice = choice_on(INTEL, "cycles,cache-misses")
    assert all(attr.flags & Flag.PINNED for attr, _ in choice.tick_attrs(1000))
    assert not any(attr.flags & Flag.PINNED for each in choice.counters for attr, _ in each.attrs)


@pytest.mark.parametrize(
    ("name", "level"),
    [
        *((name, 1) for name in ("cpu/mem-loads/", "mem-loads:u", "cpu/mem-loads,ldlat=30/")),
        *(("cpu/event=0xcd,umask=1,ldlat=64/period=100", 1), ("mem-loads:pp", 2)),
        *(("branch-misses:uppp", 3), ("branch-misses", 0), ("cpu/event=0xcd,umask=4/", 0)),
    ],
)
def test_an_event_that_needs_pebs_is_precise_and_never_batched(choice_on, name, level):
    ((attr, _),) = choice_on(INTEL, name).counters[0].attrs
    assert (attr.flags >> 15 & 3, attr.wakeup_events) == (level, bool(level))


def test_mem_loads_gets_its_auxiliary_event_where_the_cpu_has_one(choice_on):
    loads, misses = choice_on(SAPPHIRE_RAPIDS, "cpu/mem-loads/,cache-misses").counters
    assert [(attr.config, attr.flags & Flag.PINNED) for attr, _ in loads.attrs] == [
        (0x01CD, 0),
        (0x8203, Flag.PINNED),
    ]
    assert len(misses.attrs) == 1


@pytest.mark.parametrize(
    ("row", "reason"), [(AMD, "AMD's LBR has no call-stack"), (None, "no PMU")]
)
def test_asking_for_lbr_where_there_is_none_is_an_error(choice_on, row, reason):
    with pytest.raises(InputError, match=reason):
        choice_on(row, callgraph_mode=CallgraphMode.LBR_NO_STITCH)


def test_a_hybrid_cpu_ticks_on_each_kind_of_core_with_lbr_call_stacks(choice_on):
    attrs = choice_on(HYBRID, sampling=True).tick_attrs(1000)
    assert [(attr.type, attr.config, cpus) for attr, cpus in attrs] == [
        (0, 4 << 32, (0, 1, 2, 3)),
        (0, 10 << 32, tuple(range(4, 12))),
    ]
    for attr, _ in attrs:
        assert attr.sample_type & SampleType.BRANCH_STACK
        # USER | CALL_STACK | NO_FLAGS | NO_CYCLES | HW_INDEX, as in `perf record --call-graph lbr`.
        assert attr.branch_sample_type == 0x2C801


def test_ticks_come_from_the_clock_where_cycles_cannot_be_sampled(choice_on):
    choice = choice_on(AMD, refuse=lambda attr: errno.ENOENT if attr.type == 0 else 0)
    ((attr, _),) = choice.tick_attrs(4000)
    assert (attr.type, attr.config, attr.sample_period, attr.flags) == (
        1,
        0,
        250_000,
        Flag.EXCLUDE_IDLE,
    )


def test_ticks_from_cycles_have_a_period_and_no_frequency(choice_on, monkeypatch):
    monkeypatch.setattr("tailsnap.agent.hardware.choice.cycles_a_second", lambda: 2_500_000_000)
    ((attr, _),) = choice_on(AMD).tick_attrs(1000)
    assert (attr.type, attr.sample_period, attr.flags & Flag.FREQ) == (0, 2_500_000, 0)


def test_high_resolution_takes_no_more_nmis_than_normal(choice_on, monkeypatch):
    monkeypatch.setattr(NodePmus, "max_sample_rate", lambda _: 100_000)
    high = {"sampling": True, "timer_resolution": TimerResolution("high")}
    choices = [choice_on(AMD, **high), choice_on(INTEL, **high)]
    ticks = [(each.tick.name, each.tick_frequency, each.callgraph.uses_lbr) for each in choices]
    assert ticks == [("cpu-clock", 100_000, False), ("cycles", 10_000, True)]


def test_each_resolution_has_its_frequency_up_to_the_kernels_limit(choice_on, monkeypatch):
    monkeypatch.setattr(NodePmus, "max_sample_rate", lambda _: 25_000)

    def sampled(*resolution):
        choice = choice_on(AMD, sampling=True, timer_resolution=TimerResolution(*resolution))
        return choice.tick_frequency, len(choice.warnings)

    levels = [sampled(level) for level in ("auto", "low", "normal", "high")]
    assert levels == [(None, 0), (1000, 0), (10_000, 0), (25_000, 0)]
    assert [sampled("custom", 4000), sampled("custom", 30_000)] == [(4000, 0), (25_000, 1)]


def test_snapshot_size_warns_only_in_sampling_mode(choice_on):
    assert choice_on(INTEL, snapshot_size=1 << 20).warnings == ()
    (warning,) = choice_on(INTEL, snapshot_size=1 << 20, sampling=True).warnings
    assert "--snapshot-size is ignored" in warning


@pytest.mark.parametrize(
    ("row", "name"),
    [
        *((INTEL, name) for name in ("cache-misses", "branch-misses", "minor-faults", "r01c2")),
        *((INTEL, name) for name in ("LLC-load-misses", "dTLB-stores", "L1-dcache-loads")),
        *((INTEL, name) for name in ("cpu/event=0xa3,umask=4,cmask=4,inv/", "cpu/mem-loads/")),
        (AMD, "cpu/event=0x1a0,umask=2/"),
    ],
)
def test_an_event_is_encoded_as_perf_encodes_it(choice_on, tmp_path, row, name):
    ((attr, _),) = choice_on(row, name).counters[0].attrs
    theirs = perf_would_open(tmp_path / row["cpu"], name)
    assert (attr.type, attr.config, attr.config1) == theirs


def test_a_modifier_limits_an_event_to_user_or_kernel_mode(choice_on):
    counters = choice_on(INTEL, "page-faults:u,cycles:k,faults").counters
    modes = Flag.EXCLUDE_USER | Flag.EXCLUDE_KERNEL
    excluded = [counter.attrs[0][0].flags & modes for counter in counters]
    assert excluded == [Flag.EXCLUDE_KERNEL, Flag.EXCLUDE_USER, 0]


def test_a_vendors_name_is_looked_up_through_perf(choice_on, tmp_path, monkeypatch):
    require(shutil.which("perf"), "perf")
    monkeypatch.setenv("SYSFS_PATH", str(tmp_path / "Intel"))
    monkeypatch.setenv("PERF_CPUID", "GenuineIntel-6-55-4")
    ((attr, _),) = choice_on(INTEL, "mem_load_retired.l3_miss", lambda _: 0).counters[0].attrs
    assert (attr.type, attr.config) == (4, 0x20D1)  # event D1H, umask 20H in Intel's tables
    with pytest.raises(InputError, match=r"did you mean mem_load_retired\.l3_miss"):
        choice_on(INTEL, "mem_load_retired.l3_mis", lambda _: 0)


def test_a_rate_is_the_one_given_or_else_one_that_cannot_flood(choice_on):
    events = "cache-misses,branch-misses/period=100,cs/freq=50,page-faults,major-faults"
    attrs = [counter.attrs[0][0] for counter in choice_on(INTEL, events).counters]
    rates = [(attr.sample_period, bool(attr.flags & Flag.FREQ)) for attr in attrs]
    assert rates == [(10_007, False), (100, False), (50, True), (97, False), (1, False)]


@pytest.mark.parametrize("name", ["cache-misses", "llc-loads", "r01c2", "cpu/event=0x3c/"])
def test_an_event_that_the_cpu_lacks_warns_and_is_not_counted(choice_on, name):
    choice = choice_on(None, f"{name},page-faults", sampling=True)
    assert [counter.name for counter in choice.counters] == ["page-faults"]
    assert (choice.supported[name], choice.supported["page-faults"]) == (False, True)
    assert choice.warnings == (f"not counting {name}: this node has no PMU that counts it",)


def test_an_event_that_only_some_cores_have_is_counted_there_with_a_warning(choice_on):
    choice = choice_on(
        HYBRID, "llc-loads", lambda attr: attr.config == 10 << 32 | 2 and errno.ENOENT
    )
    assert [cpus for _, cpus in choice.counters[0].attrs] == [(0, 1, 2, 3)]
    assert "only some kinds of core" in choice.warnings[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cache-mises", "did you mean cache-misses"),
        ("pagefaults", "did you mean page-faults"),
        ("cpu/mem-load/", "did you mean mem-loads"),
        ("cpu/evnt=1/", "did you mean event"),
        ("cpuu/event=1/", "did you mean cpu"),
        ("cpu/event=0x100/", "event is at most 255"),
        ("cpu/event=x/", "bad value"),
    ],
)
def test_a_misspelt_event_is_an_error_with_suggestions(choice_on, name, message):
    with pytest.raises(InputError, match=message):
        choice_on(INTEL, name)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (HYBRID, ("intel_pt", "lbr", True, True)),
        (AMD, ("sampling", "dwarf", False, False)),
    ],
)
def test_probe_describes_another_node_from_its_sysfs(tmp_path, row, expected):
    command = [TAILSNAP, "probe", "--sysfs", make_tree(tmp_path, row)]
    report = json.loads(subprocess.check_output([*command, "--json"]))
    features = (report[key]["supported"] for key in ("intel_pt", "lbr"))
    assert (report["mode"], report["callgraph"], *features) == expected
    assert report["events"]["cache-misses"]
    assert not report["events"]["bus-cycles"]
    assert report["lbr"]["reason"] in subprocess.check_output(command, text=True)


def test_probe_does_not_call_an_event_absent_when_it_may_not_try_it(monkeypatch):
    monkeypatch.setattr(NodePmus, "open_error", lambda node, _: errno.EACCES if node.live else 0)
    report = json.loads(CliRunner().invoke(probe.command, ["--json"]).stdout)
    assert (report["opened_events"], report["events"]["page-faults"]) == (False, True)
