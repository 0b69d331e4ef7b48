"""`tailsnap check`"""

import asyncio
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import click

from ...exporters.metrics import Metrics
from ...exporters.outputs import ExportSettings, Outputs
from ...exporters.text import printable
from ..config.annotation import ANNOTATION
from ..config.configuration import Configuration, parse_configuration, read_file
from ..config.duration import SECOND
from ..config.rule import Rule
from ..config.settings import MAX_TRIGGERS, ExitProbe, Trigger
from ..errors import TailsnapError
from ..hardware.choice import choose
from ..session.tracer import Tracer
from ..targets import procfs
from ..targets.matching import candidate_rules, triggers_in_place
from ..targets.node import blind_spots, in_cluster, node_name
from ..targets.pod import PodMembership, Pods
from ..targets.pod_rules import grant_triggers
from ..targets.process import Process, read_process
from ..triggers.dry_run import locate
from ..triggers.kinds import kind_of
from ..triggers.overhead import Measurement
from ..triggers.planner import Planner
from .options import POSITIVE_DURATION

logger = logging.getLogger(__name__)

_LEFT_OUT = (
    "These figures are the probes' own time on an idle CPU. They leave out the sampling ticks,\n"
    "stack copies at waits, reading arguments, cache misses, and the agent's own work."
)
_SHOWN_PIDS = 8
_MEASURED_PROCESSES = 16  # of each group


@dataclass(frozen=True, slots=True)
class _Group:
    """Processes that run one executable in one container, where a trigger resolves alike."""

    description: str
    file: tuple[int, int] | None


@click.command("check")
@click.option(
    "--config",
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    required=True,
    help="The YAML configuration.",
)
@click.option(
    "--measure",
    type=POSITIVE_DURATION,
    help="Also count each trigger's calls for this long, such as 5s, and predict its overhead. "
    "This places probes, so it needs root.",
)
def command(config: Path, measure: int | None) -> None:
    """Validate a configuration, and show what it would match here.

    Nothing is probed unless --measure is given. The exit status is 2 when the file is invalid,
    and 1 when a trigger matches processes but could be placed in none of them.
    """
    configuration = parse_configuration(read_file(config), str(config))
    choice = choose(configuration.capture)
    # A tracer gives the choice's warnings itself.
    for warning in (*blind_spots(configuration), *(() if measure else choice.warnings)):
        logger.warning("%s", warning)
    count = len(configuration.rules)
    _say(f"{config} is valid: {count} trigger{'' if count == 1 else 's'}")
    if failed := asyncio.run(_check(configuration, measure)):
        raise TailsnapError(
            f"these triggers could not be placed: {', '.join(failed)}", "The reasons are above."
        )


async def _check(configuration: Configuration, measure: int | None) -> list[str]:
    pods = await _pods()
    rules = (*configuration.rules, *_granted(configuration, pods))
    placed: dict[Trigger, list[int]] = {}
    failed = []
    with Planner() as planner:
        for trigger, groups in _matches(rules, pods):
            _say(f"\n{trigger.name}: {trigger.spec.text}, {kind_of(trigger).condition}")
            if not groups:
                _say("  no running process matches; the agent would wait for one")
            for group, pids in groups.items():
                if await _show_location(planner, trigger, group, pids):
                    placed.setdefault(trigger, []).extend(pids[:_MEASURED_PROCESSES])
            if groups and trigger not in placed:
                failed.append(trigger.name)
    if measure and placed:
        await _measure(configuration, placed, measure / SECOND)
    return failed


async def _pods() -> Pods:
    if in_cluster():
        from ..targets.pod_watch import list_pods

        try:
            return await list_pods(node_name())
        except TailsnapError as error:
            logger.warning("%s", error)
    return Pods()


def _granted(configuration: Configuration, pods: Pods) -> Iterable[Rule]:
    room = MAX_TRIGGERS - len(configuration.rules)
    for request in grant_triggers(pods, configuration.annotations, room, {}).values():
        if request.refusal:
            logger.warning("ignoring %s of %s: %s", ANNOTATION, request.pod, request.refusal)
        yield from request.granted


def _matches(
    rules: tuple[Rule, ...], pods: Pods
) -> Iterable[tuple[Trigger, dict[_Group, list[int]]]]:
    matches: dict[Trigger, dict[_Group, list[int]]] = {rule.trigger: {} for rule in rules}
    for process in filter(None, map(read_process, sorted(procfs.pids()))):
        membership = pods.locate(process.cgroups)
        candidates = candidate_rules(rules, process, membership)
        for trigger in triggers_in_place(candidates, process, membership):
            group = _Group(_description(process, membership), _file(process.pid))
            matches[trigger].setdefault(group, []).append(process.pid)
    return matches.items()


def _description(process: Process, membership: PodMembership | None) -> str:
    text = process.executable or process.names[0]
    text += "".join(f" (started as {name})" for name in process.names[1:])
    if membership:
        text += f" in pod {membership.pod.namespace}/{membership.pod.name}"
        text += f", container {membership.container}" if membership.container else ""
    else:
        text += "".join(f" in container {key[:12]}" for key in process.cgroups.container_ids)
    return printable(text)


def _file(pid: int) -> tuple[int, int] | None:
    """Tells the processes from before an upgrade from those after it."""
    try:
        status = os.stat(f"/proc/{pid}/exe")
    except OSError:
        return None
    return status.st_dev, status.st_ino


async def _show_location(
    planner: Planner, trigger: Trigger, group: _Group, pids: list[int]
) -> bool:
    shown = ", ".join(map(str, pids[:_SHOWN_PIDS]))
    more = f" and {len(pids) - _SHOWN_PIDS} more" if len(pids) > _SHOWN_PIDS else ""
    _say(f"  {group.description}: PID {shown}{more}")
    try:
        _say(await locate(pids[0], trigger, planner), indent=4)
    except TailsnapError as error:
        _say(f"cannot be traced: {error}", indent=4)
        return False
    return True


async def _measure(
    configuration: Configuration, placed: dict[Trigger, list[int]], seconds: float
) -> None:
    metrics = Metrics()
    with Outputs(ExportSettings(), metrics) as outputs:
        async with Tracer(configuration.capture, outputs, metrics) as tracer:
            # One trigger at a time, so that none pays for another's probes.
            for trigger, pids in placed.items():
                _say(f"\n{trigger.name}, measured for {seconds:g} s:")
                results = await asyncio.gather(
                    *(tracer.cost_meter.measure(pid, trigger, seconds) for pid in pids),
                    return_exceptions=True,
                )
                for pid, result in zip(pids, results, strict=True):
                    if isinstance(result, TailsnapError):
                        _say(f"PID {pid}: not measured: {result}", indent=2)
                    elif isinstance(result, BaseException):
                        raise result
                    else:
                        _say(f"PID {pid}: {_prediction(trigger, result)}", indent=2)
    _say(f"\n{_LEFT_OUT}")


def _prediction(trigger: Trigger, measured: Measurement) -> str:
    budget, cost, cheaper = trigger.limits.overhead, measured.overhead, measured.overdue_overhead
    text = f"{measured.calls_per_second:,.0f} calls a second cost {cost:.2%} of a core"
    if cheaper < cost:
        text += f", or {cheaper:.2%} with exit_probe overdue"
    if trigger.exit_probe is not ExitProbe.SITES:
        cost = cheaper
    if budget is None:
        return text
    verdict = "within" if cost <= budget else "the agent would back off: over"
    return f"{text}; {verdict} the {budget * 100:g}% budget"


def _say(text: str, indent: int = 0) -> None:
    for line in text.split("\n"):
        click.echo(" " * indent + printable(line))
