"""What every watch works with."""

from dataclasses import dataclass

from ...bpf.programs import Programs
from ...exporters.metrics import Metrics
from .arguments import OperandTable
from .planner import Planner
from .probes import ProbeThread
from .servers import Servers
from .table import TriggerTable
from .tracepoints import Tracepoints


@dataclass(frozen=True, slots=True)
class Services:
    programs: Programs
    thread: ProbeThread
    planner: Planner
    operands: OperandTable
    table: TriggerTable
    metrics: Metrics
    tracepoints: Tracepoints
    servers: Servers
