"""The catalogue of Tailsnap's own metrics, and their values."""

import logging
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Literal

from .text import printable

logger = logging.getLogger(__name__)

# The histogram's upper bounds in seconds, 1 µs to 33.6 s. One more bucket holds the rest.
DURATION_BOUNDS = tuple(2**power / 1e6 for power in range(26))
_USUAL_OUTCOMES = ("exported", "rate_limited", "queue_full", "decode_failed", "export_failed")


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str


CATALOGUE: list[Metric] = []


def _define(
    kind: Literal["counter", "gauge", "histogram"], name: str, labels: str, help: str
) -> Metric:
    CATALOGUE.append(Metric(f"tailsnap_{name}", kind, tuple(labels.split()), help))
    return CATALOGUE[-1]


# fmt: off
CALLS = _define("counter", "calls_total", "trigger",
    "Calls of the trigger, fast and slow.")
SLOW_CALLS = _define("counter", "slow_calls_total", "trigger",
    "Calls that passed the threshold.")
CALL_DURATION_SECONDS = _define("histogram", "call_duration_seconds", "trigger",
    "Lengths of the calls whose end was seen.")
CAPTURES = _define("counter", "captures_total", "trigger outcome",
    "Slow calls by what became of them. Each has exactly one outcome.")
SLOW_CALL_CAUSES = _define("counter", "slow_call_causes_total", "trigger kind",
    "Slow calls that got a trace, by the kind of time that made them slow.")
THRESHOLD_SECONDS = _define("gauge", "threshold_seconds", "trigger",
    "The threshold in force. It is absent while a percentile is being learned.")
PENDING_CAPTURES = _define("gauge", "pending_captures", "trigger",
    "Slow calls that have no outcome yet.")
EVENTS = _define("counter", "events_total", "trigger event",
    "Extra counter events within captured calls.")
CAPTURE_COVERAGE_RATIO = _define("gauge", "capture_coverage_ratio", "trigger",
    "The share of the latest captured call that the evidence covers.")
TRIGGER_PROCESSES = _define("gauge", "trigger_processes", "trigger",
    "Processes that the trigger is attached to.")
TRIGGER_OVERHEAD_RATIO = _define("gauge", "trigger_overhead_ratio", "trigger",
    "The estimated cost of the trigger's probes in its costliest process, as a share of one core.")
TRIGGER_BACKOFFS = _define("counter", "trigger_backoffs_total", "trigger action",
    "Times that the trigger went over its overhead budget, by what was done about it.")
ATTACH_ERRORS = _define("counter", "attach_errors_total", "trigger reason",
    "Failures to attach the trigger to a matching process.")
UNTIMED_CONNECTIONS = _define("counter", "untimed_connections_total", "trigger reason",
    "Connections whose requests could not be timed at the socket.")
LOST_RECORDS = _define("counter", "lost_records_total", "reason",
    "Records that were dropped or overwritten before they were read.")
DECODE_ERRORS = _define("counter", "decode_errors_total", "reason",
    "Problems met while decoding snapshots.")
NATIVE_ONLY_PROCESSES = _define("counter", "native_only_processes_total", "runtime reason",
    "Watched processes whose runtime is recognised, but whose own frames cannot be shown.")
COLLECTION_MODE = _define("gauge", "collection_mode", "mode callgraph",
    "1 for the mode in use.")
HARDWARE_SUPPORTED = _define("gauge", "hardware_supported", "feature",
    "1 when the feature or event works on this node, else 0.")
PT_FALLBACK = _define("gauge", "pt_fallback", "",
    "1 when this node has Intel PT, sampling was not asked for, and yet PT is not in use.")
RING_BYTES = _define("gauge", "ring_bytes", "",
    "Kernel memory held by the recording rings.")
CONFIG_VALID = _define("gauge", "config_valid", "",
    "0 when the configuration file was refused and an earlier one is still in force.")
DROPPED_LOG_LINES = _define("counter", "dropped_log_lines_total", "",
    "Log lines that were dropped because standard error was stalled or could not be written.")
KUBERNETES_CONNECTED = _define("gauge", "kubernetes_connected", "",
    "1 while the watch of this node's pods is up.")
EXPORT_ERRORS = _define("counter", "export_errors_total", "output reason",
    "Failed writes and requests, including those that are retried.")
EXPORT_REJECTED_SPANS = _define("counter", "export_rejected_spans_total", "",
    "Spans that the OTLP receiver refused for good.")
EXPORT_QUEUE_BYTES = _define("gauge", "export_queue_bytes", "",
    "Bytes of traces waiting for an output, in memory and in the spool.")
LAST_EXPORT_TIMESTAMP_SECONDS = _define("gauge", "last_export_timestamp_seconds", "",
    "When a trace last reached every output; 0 before the first.")
# fmt: on


@dataclass(frozen=True, slots=True)
class Exemplar:
    seconds: float
    time: int  # nanoseconds since the epoch
    trace_id: bytes
    span_id: int


@dataclass(frozen=True, slots=True)
class Series:
    since: int  # nanoseconds since the epoch
    value: float = 0  # for the histogram, the sum in nanoseconds
    buckets: tuple[int, ...] = ()  # not cumulative
    exemplars: Mapping[int, Exemplar] = field(default_factory=dict)  # by bucket


Readings = dict[Metric, dict[tuple[str, ...], Series]]


class Metrics:
    """Safe to use from any thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._series: Readings = {metric: {} for metric in CATALOGUE}
        self._callbacks: list[Callable[[], None]] = []

    def together(self) -> AbstractContextManager[object]:
        """A reader sees all the changes that are made inside it, or none."""
        return self._lock

    def add(self, metric: Metric, amount: float = 1, /, **labels: str) -> None:
        with self._lock:
            key, series = self._find(metric, labels)
            if metric is SLOW_CALLS and key not in self._series[metric]:
                # increase() cannot see a series' first step unless it was scraped at zero.
                for outcome in _USUAL_OUTCOMES:
                    self.add(CAPTURES, 0, outcome=outcome, **labels)
                self.add(PENDING_CAPTURES, 0, **labels)
            self._series[metric][key] = Series(series.since, series.value + amount)

    def set(self, metric: Metric, value: float, /, **labels: str) -> None:
        with self._lock:
            key, series = self._find(metric, labels)
            self._series[metric][key] = replace(series, value=value)

    def add_durations(self, trigger: str, counts: Sequence[int], total_ns: int) -> None:
        """Adds new calls: `counts[i]` took at most 2**i microseconds, and the last any longer."""
        with self._lock:
            key, series = self._find(CALL_DURATION_SECONDS, {"trigger": trigger})
            before = series.buckets or (0,) * (len(DURATION_BOUNDS) + 1)
            buckets = tuple(old + new for old, new in zip(before, counts, strict=True))
            self._series[CALL_DURATION_SECONDS][key] = replace(
                series, value=series.value + total_ns, buckets=buckets
            )

    def set_exemplar(self, trigger: str, exemplar: Exemplar) -> None:
        with self._lock:
            key, series = self._find(CALL_DURATION_SECONDS, {"trigger": trigger})
            if series.buckets:  # else the trigger has been removed
                latest = {
                    **series.exemplars,
                    bisect_left(DURATION_BOUNDS, exemplar.seconds): exemplar,
                }
                self._series[CALL_DURATION_SECONDS][key] = replace(series, exemplars=latest)

    def value(self, metric: Metric, /, **labels: str) -> float:
        """The sum over the labels that are not given. For the histogram, the count of calls."""
        wanted = [(metric.labels.index(name), _label(text)) for name, text in labels.items()]
        with self._lock:
            return sum(
                sum(series.buckets) if metric.kind == "histogram" else series.value
                for key, series in self._series[metric].items()
                if all(key[index] == text for index, text in wanted)
            )

    def forget(self, trigger: str) -> None:
        """Drops the trigger's series, so that passing triggers do not pile up."""
        label = _label(trigger)
        with self._lock:
            for metric, series in self._series.items():
                if metric.labels[:1] == ("trigger",):
                    self._series[metric] = {k: v for k, v in series.items() if k[0] != label}

    def unset(self, metric: Metric, /, **labels: str) -> None:
        with self._lock:
            self._series[metric].pop(self._find(metric, labels)[0], None)

    def before_collect(self, callback: Callable[[], None]) -> None:
        """`callback` runs before each scrape or push, on that reader's thread."""
        self._callbacks.append(callback)

    def stop_calling(self, callback: Callable[[], None]) -> None:
        self._callbacks = [each for each in self._callbacks if each != callback]

    def collect(self) -> Readings:
        for callback in self._callbacks:
            try:
                callback()
            except Exception as error:  # the other metrics matter most when something is broken
                logger.warning("some metrics are stale: %r", error)
        with self._lock:
            return {metric: dict(series) for metric, series in self._series.items() if series}

    def _find(self, metric: Metric, labels: dict[str, str]) -> tuple[tuple[str, ...], Series]:
        if labels.keys() != {*metric.labels}:
            raise ValueError(f"{metric.name} takes the labels {metric.labels}, not {(*labels,)}")
        key = tuple(_label(labels[name]) for name in metric.labels)
        return key, self._series[metric].get(key) or Series(time.time_ns())


def _label(text: str) -> str:
    return printable(str(text))
