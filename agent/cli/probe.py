"""`tailsnap probe`"""

import json
import platform
import shutil
import tempfile
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ..config.event_spec import EventSpec
from ..config.settings import CaptureSettings
from ..errors import InputError, TailsnapError
from ..formats.bundle import write_bundle
from ..hardware.choice import choose
from ..hardware.counters import counter
from ..hardware.events import event_support
from ..hardware.intel_pt import pt_support
from ..hardware.lbr import lbr_support
from ..hardware.node import NodePmus
from ..hardware.self_test import cases, run_case
from ..perf.event import EventType
from ..perf.event_names import SPELLINGS
from ..triggers.requirements import missing_requirements

_LABEL_WIDTH = 18


@click.command("probe")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--sysfs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Read this copy of another node's /sys, and open no event.",
)
@click.option(
    "--self-test", is_flag=True, help="Also trace a known workload in every mode. Needs root."
)
def command(as_json: bool, sysfs: Path | None, self_test: bool) -> None:
    """Say what this node supports, which mode would be chosen, and why."""
    if sysfs and self_test:
        raise InputError("--self-test runs on this node, not on --sysfs", "Give one of the two.")
    node = NodePmus(sysfs)
    if sysfs and not node.pmus:
        click.echo(f"tailsnap: no PMU under {sysfs}/bus/event_source/devices", err=True)
    report = _report(NodePmus(Path("/sys")) if node.forbids_events() else node)
    missing = missing_requirements() if node.live else []
    if node.live:
        causes = [{"cause": error.cause, "next_step": error.next_step} for error in missing]
        report["tracing"] = {"supported": not missing, "missing": causes}
    if not as_json:
        _print(report)
    if self_test and not missing:
        _self_test(report, quiet=as_json)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    if self_test and missing:
        raise missing[0]
    if failed := [name for name, each in report.get("self_test", {}).items() if not each["passed"]]:
        raise TailsnapError(
            f"the self-test failed in {', '.join(failed)}",
            f"Report it, with {report['self_test_bundle']}.",
        )


def _report(node: NodePmus) -> dict[str, Any]:
    # sysfs does not say which cache events a CPU has.
    names = [n[0] for (kind, _), n in SPELLINGS.items() if node.live or kind != EventType.HW_CACHE]
    return {
        "mode": choose(CaptureSettings(), node).mode,
        "callgraph": choose(CaptureSettings(sampling=True), node).callgraph,
        "opened_events": node.live,
        "intel_pt": asdict(pt_support(node)),
        "lbr": asdict(lbr_support(node)),
        "events": {
            name: event_support(counter(EventSpec(name), node).attrs, node).supported
            for name in names
        },
    }


def _print(report: dict[str, Any]) -> None:
    sampling = f"sampling, with {report['callgraph']} stacks"
    exact = f"intel_pt; --sampling gives {report['callgraph']} stacks"
    _row("Mode", exact if report["mode"] == "intel_pt" else sampling)
    for label, key in (("Intel PT", "intel_pt"), ("LBR", "lbr")):
        _row(label, f"{'yes' if report[key]['supported'] else 'no'}: {report[key]['reason']}")
    _row("Events", ", ".join(name for name, works in report["events"].items() if works) or "none")
    caches = {names[0] for (kind, _), names in SPELLINGS.items() if kind == EventType.HW_CACHE}
    if absent := [n for n, works in report["events"].items() if not works and n not in caches]:
        _row("Not here", ", ".join(absent))
    if not report["opened_events"]:
        _row("Note", "judged from sysfs alone; as root on the node itself, each event is tried")
    if tracing := report.get("tracing"):
        problems = [f"no: {each['cause']}. {each['next_step']}" for each in tracing["missing"]]
        for line in problems or ["yes"]:
            _row("Can trace", line)


def _self_test(report: dict[str, Any], *, quiet: bool) -> None:
    """Adds its results to the report."""
    supported = report["events"] | {key: report[key]["supported"] for key in ("intel_pt", "lbr")}
    results = report["self_test"] = {}
    folders = {}
    if not quiet:
        click.echo("\nSelf-test")
    for case in cases(supported):
        result = run_case(case)
        folders[case.name] = result.folder
        kept = str(result.folder) if result.problems else None
        results[case.name] = {"passed": not kept, "problems": result.problems, "kept": kept}
        if not quiet:
            failure = f"FAIL: {'; '.join(result.problems)}. Kept {kept}"
            _row(f"  {case.name}", failure if kept else "pass")
    fd, report["self_test_bundle"] = tempfile.mkstemp(".zip", "tailsnap-self-test-")
    with open(fd, "wb") as file:
        write_bundle(file, folders, json.dumps({**report, "kernel": platform.release()}, indent=2))
    for name, folder in folders.items():
        if results[name]["passed"]:
            shutil.rmtree(folder)
    if not quiet:
        _row("Bundle", report["self_test_bundle"])


def _row(label: str, text: str) -> None:
    lines = textwrap.wrap(text, 100 - _LABEL_WIDTH, break_on_hyphens=False, break_long_words=False)
    click.echo(label.ljust(_LABEL_WIDTH) + ("\n" + " " * _LABEL_WIDTH).join(lines))
