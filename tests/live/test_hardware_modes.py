"""`tailsnap probe`, and capture in every mode that this node offers."""

import errno
import json
import mmap
import os
import shutil
import subprocess
import zipfile
from dataclasses import replace

import pytest

from support.live import run
from support.otlp import read_traces
from support.programs import TAILSNAP, require
from support.stored_snapshots import read
from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.decode.address_space import AddressSpace
from tailsnap.agent.hardware import self_test
from tailsnap.agent.perf.event import Attr, EventType, Software
from tailsnap.agent.perf.pt_event import KernelAuxEvent

EVERYWHERE = ("dwarf", "fp", "page-faults", "many-threads", "inner-uprobe", "deep-stack")


@pytest.fixture(scope="module")
def report():
    require(os.geteuid() == 0, "root")
    probe = subprocess.run([TAILSNAP, "probe", "--json", "--self-test"], stdout=subprocess.PIPE)
    found = json.loads(probe.stdout)
    yield found | {"status": probe.returncode}
    os.unlink(found["self_test_bundle"])


def run_workload(*options):
    require(os.geteuid() == 0, "root")
    return run(self_test.WORKLOAD, "--trigger", "handle", "--slower-than", "40ms", *options).traces


@pytest.mark.parametrize("mode", EVERYWHERE)
def test_the_self_test_passes_in_the_modes_that_every_node_has(report, mode):
    assert report["self_test"][mode] == {"passed": True, "problems": [], "kept": None}
    assert (report["status"], report["tracing"]["supported"]) == (0, True)


@pytest.mark.parametrize(
    "mode", ["intel_pt", "lbr", "lbr-no-stitch", "branch-misses", "shared-counters"]
)
def test_the_self_test_passes_on_the_hardware_that_is_here(report, mode):
    feature = "branches" if mode == "shared-counters" else mode.removesuffix("-no-stitch")
    if not report["events"].get(feature, report.get(feature, {}).get("supported")):
        pytest.skip(f"this machine has no {feature}")
    assert report["self_test"][mode]["problems"] == []


def test_the_bundle_replays_by_itself_and_names_no_other_task(report, tmp_path):
    require(shutil.which("unshare"), "unshare")
    bundle, output = report["self_test_bundle"], tmp_path / "traces.jsonl"
    hidden = f'mount --bind /dev/null {self_test.WORKLOAD} && exec "$@"'
    decode = TAILSNAP, "decode", bundle, "--quiet", "--max-spans", "0", "-o", output
    subprocess.run(["unshare", "--mount", "sh", "-c", hidden, "sh", *decode], check=True)
    traces = read_traces(output)
    whole = [
        each for each in traces if each.time_in("compute") and each.time_in("rest", "[blocked]")
    ]
    assert len(whole) == 5 * len(report["self_test"])
    spans = [span for trace in traces for span in trace.walk()]
    assert {span.attributes.get("tailsnap.wait.waker") for span in spans} <= {None, "interrupt"}
    assert not any("tailsnap.wait.ran_instead" in span.attributes for span in spans)
    with zipfile.ZipFile(bundle) as members:
        assert json.loads(members.read("probe.json"))["self_test"] == report["self_test"]
        own = (members.read(name) for name in members.namelist() if not name.startswith("files/"))
        assert not any(b"PYTEST_CURRENT_TEST" in each for each in own)


def test_a_failed_self_test_says_why_and_keeps_its_snapshots():
    require(os.geteuid() == 0, "root")
    supported = dict.fromkeys(("intel_pt", "lbr", "branch-misses"), False)
    (faults,) = (case for case in self_test.cases(supported) if case.name == "page-faults")
    result = self_test.run_case(replace(faults, options=("--sampling",)))
    try:
        assert result.problems == ("0 page faults in touch_pages instead of 1009",)
        assert list(result.folder.rglob("perf.data"))
    finally:
        shutil.rmtree(result.folder)


def test_probe_works_without_privileges_and_says_that_tracing_needs_them():
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    report = json.loads(subprocess.check_output([*drop, TAILSNAP, "probe", "--json"]))
    assert report["mode"] in ("intel_pt", "sampling")
    assert not report["tracing"]["supported"]
    assert report["tracing"]["missing"][0]["next_step"]


@pytest.mark.parametrize("period", [1, 10])
def test_a_known_number_of_page_faults_lands_on_the_function_that_caused_them(period):
    traces = run_workload("--events", f"page-faults/period={period}")
    spans = (span for trace in traces for span in trace.walk() if span.name == "touch_pages")
    faults = sum(span.attributes.get("tailsnap.event.page-faults", 0) for span in spans)
    assert faults == pytest.approx(5 * 1009, rel=0.02)


@pytest.mark.parametrize("callgraph", ["dwarf", "fp"])
def test_stock_perf_shows_the_same_stacks_in_a_kept_snapshot(tmp_path, callgraph):
    def within_call(names):
        # perf 6.1 takes the PLT for part of the function before it.
        names = ["_init" if name.endswith("@plt") else name for name in names]
        return tuple(names[: names.index("handle") + 1]) if "handle" in names else None

    require(shutil.which("perf"), "perf")
    run_workload("--callgraph-mode", callgraph, "--debug-perf", "--working-directory", tmp_path)
    path = max(tmp_path.rglob("perf.data"), key=os.path.getsize)
    assert path.stat().st_mode & 0o777 == 0o600

    command = ["perf", "script", "-i", path, "--ns", "--no-inline", "-F", "time,event,ip,sym,dso"]
    theirs = {}
    for block in subprocess.check_output(command, text=True).strip().split("\n\n"):
        (time, event), *frames = map(str.split, block.splitlines())
        names = [frame[1] if "selftest" in frame[-1] else "" for frame in frames]
        if event != "callers:":
            theirs[int(time.strip(":").replace(".", ""))] = within_call(names)

    snapshot = read(path).snapshot
    stacks = {sample.time: sample.stack for sample in snapshot.samples}
    stacks |= {wait.start: wait.stack for wait in snapshot.waits if wait.stack}
    (program,) = (region for region in snapshot.regions if "selftest" in region.path)
    ours = {}
    with LocalFiles() as files:
        space = AddressSpace(snapshot.regions, files)
        for time, stack in stacks.items():
            addresses = stack.callchain or space.unwind(stack, time).addresses
            own = (program.start <= address < program.end for address in addresses)
            names = (space.frames(address, time)[-1].name for address in addresses)
            ours[time] = within_call(
                [name if mine else "" for name, mine in zip(names, own, strict=True)]
            )

    assert ours == theirs
    assert list(ours.values()).count(("compute", "handle")) >= 10
    assert any(names and names[-2:] == ("rest", "handle") for names in ours.values())


def test_the_kernel_accepts_how_an_aux_area_is_asked_for():
    # It checks the offset, the size and the limits first, and only then finds that a software
    # event has no AUX area.
    require(os.geteuid() == 0, "root")
    attr = Attr(type=EventType.SOFTWARE, config=Software.DUMMY)
    descriptors = len(os.listdir("/proc/self/fd"))
    for size, code in ((1 << 16, errno.EOPNOTSUPP), (3 << 16, errno.EINVAL)):
        with pytest.raises(OSError, match=os.strerror(code)):
            KernelAuxEvent(attr, os.getpid(), mmap.PAGESIZE, size, overwrite=True)
    assert len(os.listdir("/proc/self/fd")) == descriptors
