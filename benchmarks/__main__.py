"""Runs the named benchmarks, or all, and prints Markdown tables. Run it on an idle machine."""

import platform
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from . import agent, decoding, go, normal_calls, probes, python, reports, sockets, steps, tables

BENCHMARKS = {
    "fast-calls": probes.fast_calls,
    "both-cores": probes.both_cores,
    "steps": steps.unstepped,
    "lengths": probes.lengths,
    "overdue": probes.overdue_recall,
    "redis": probes.redis,
    "slowdown": probes.slowdown,
    "python": python.slowdown,
    "go": go.net_http,
    "samples": probes.samples,
    "nginx": sockets.nginx,
    "bystander": sockets.bystander,
    "connections": sockets.connections,
    "idle": agent.idle,
    "normal-calls": normal_calls.normal_calls,
    "freeze": agent.freeze,
    "many": agent.many,
    "dwarf": decoding.dwarf,
    "deep": decoding.deep_stacks,
    "pt": decoding.intel_pt,
    "large-binary": decoding.large_binary,
    "report": reports.report,
}


def main() -> None:
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        sys.exit(f"no benchmark named {unknown[0]}; there are {', '.join(BENCHMARKS)}")
    rows = []
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            for row in BENCHMARKS[name](Path(directory)):
                print(f"{name}: {tables.line(row.cells)}", file=sys.stderr)  # as progress
                rows.append(row)
    print(f"Linux {platform.release()}; medians, with the range of the rounds in brackets")
    print(*tables.markdown(rows), sep="\n")


main()
