"""Opens what tracing holds in the kernel: BPF programs, perf events and their rings."""

import asyncio
import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...bpf.errors import BccMissingError, BpfError
from ...bpf.programs import CompileOptions, Programs
from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ..capture.flight_recorder import FlightRecorder
from ..capture.recorder import Recorder
from ..capture.threads import ThreadHardware
from ..config.settings import CaptureSettings
from ..errors import TailsnapError
from ..hardware.choice import Choice
from ..model.snapshot import CallgraphMode
from ..perf.cpus import incarnations
from ..perf.sideband import Sideband
from ..triggers.arguments import OperandTable
from ..triggers.costs import Costs, measure_costs
from ..triggers.planner import Planner
from ..triggers.probes import ProbeThread
from ..triggers.requirements import bcc_missing
from ..triggers.servers import Servers
from ..triggers.services import Services
from ..triggers.table import TriggerTable
from ..triggers.tracepoints import Tracepoints
from .priority import raise_descriptor_limit

if TYPE_CHECKING:
    from ..capture.pt_recorder import PtRecorder

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 1
_PROBE = "See what this node lacks: tailsnap probe"


@dataclass(frozen=True, slots=True)
class KernelSide:
    services: Services
    costs: Costs
    recorder: Recorder
    flight_recorder: FlightRecorder
    hardware: ThreadHardware
    sideband: Sideband
    pt: "PtRecorder | None"

    def ring_bytes(self) -> int:
        return self.recorder.ring_bytes + self.sideband.ring_bytes + self.hardware.ring_bytes

    async def keep_up(self, read_sideband: Callable[[], object]) -> None:
        """With the node's CPUs and limits, until cancelled."""
        known, failure = incarnations(), ""
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            try:
                cpus = incarnations()
                if self.sideband.follow(cpus):
                    read_sideband()
                self.recorder.review(cpus)
            except (OSError, BpfError, TailsnapError) as error:
                if str(error) != failure:
                    failure = str(error)
                    log.warning("some CPUs are not recorded, and will be tried again: %s", error)
                continue
            for cpu in sorted({cpu for cpu, _ in cpus.items() ^ known.items()}):
                log.info("CPU %d %s", cpu, "came online" if cpu in cpus else "went offline")
            known, failure = cpus, ""


@contextmanager
def starting(step: str) -> Iterator[None]:
    """Names the step that failed, as an error number alone says little."""
    try:
        yield
    except BccMissingError:
        raise bcc_missing() from None
    except BpfError as error:
        raise TailsnapError(f"cannot start tracing: {error}", _PROBE) from error
    except OSError as error:
        why = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        advice = "Raise ulimit -n." if error.errno == errno.EMFILE else _PROBE
        raise TailsnapError(f"cannot start tracing: could not {step}: {why}", advice) from error


async def open_kernel_side(
    stack: ExitStack, choice: Choice, settings: CaptureSettings, metrics: Metrics
) -> KernelSide:
    with starting("start the worker that reads binaries"):
        raise_descriptor_limit()
        planner = stack.enter_context(Planner())
        planner.warm_up()
    with starting("load the BPF programs"):
        options = CompileOptions(
            choice.callgraph is CallgraphMode.FP,
            choice.callgraph.uses_lbr,
            settings.include_kernel,
            len(choice.counters),
        )
        programs = stack.enter_context(Programs(options))
        table = TriggerTable(programs, metrics)
        stack.callback(table.close)
        metrics.before_collect(table.publish)
        stack.callback(metrics.stop_calling, table.publish)
    with starting("open the perf events that sample threads"):
        recorder = stack.enter_context(Recorder(programs, choice))
        flight_recorder = FlightRecorder(programs, recorder, settings.full_execution)
    with starting("open the perf events that report forks, execs and mappings"):
        sideband = stack.enter_context(Sideband())
    pt = None
    if choice.pt:
        from ..capture.pt_recorder import PtRecorder

        with starting("set up Intel PT"):
            pt = stack.enter_context(PtRecorder(choice.pt, settings))
    with starting("place a uprobe to measure its cost"):
        thread = stack.enter_context(ProbeThread(programs))
        costs = await thread.run(lambda: measure_costs(thread))
    tracepoints = stack.enter_context(Tracepoints(thread))
    operands = OperandTable(programs)
    servers = stack.enter_context(Servers(thread, metrics))
    services = Services(programs, thread, planner, operands, table, metrics, tracepoints, servers)
    hardware = ThreadHardware(programs, recorder, pt, choice.callgraph.uses_lbr, metrics)
    return KernelSide(services, costs, recorder, flight_recorder, hardware, sideband, pt)


def publish_choice(stack: ExitStack, choice: Choice, metrics: Metrics) -> None:
    mode = {"mode": choice.mode, "callgraph": choice.callgraph}
    metrics.set(catalogue.COLLECTION_MODE, 1, **mode)
    stack.callback(metrics.set, catalogue.COLLECTION_MODE, 0, **mode)
    metrics.set(catalogue.PT_FALLBACK, int(choice.pt_fallback))
    for feature, supported in choice.supported.items():
        metrics.set(catalogue.HARDWARE_SUPPORTED, int(supported), feature=feature)
