"""Pushes Tailsnap's own metrics over OTLP."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Self

from opentelemetry.sdk.metrics import Exemplar
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ..metrics import DURATION_BOUNDS, Metric, Metrics, Series
from ..model import Attributes
from ..resource import SCOPE, version
from ..trouble import Trouble
from .client import Client
from .endpoints import Endpoint, milliseconds
from .reply import ReplyKind

logger = logging.getLogger(__name__)

_INTERVAL = "OTEL_METRIC_EXPORT_INTERVAL"
_LAST_PUSH_SECONDS = 3
_POINTS_A_REQUEST = 256  # under 4 MiB even with the longest labels
_CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE

_Point = tuple[Metric, tuple[str, ...], Series]


class MetricPusher:
    """At intervals and at exit. The values are cumulative, so the next push is the retry."""

    def __init__(self, endpoint: Endpoint, metrics: Metrics, resource: Attributes) -> None:
        self._endpoint = endpoint
        self._metrics = metrics
        self._resource = Resource(resource)
        self._scope = InstrumentationScope(SCOPE, version())
        self._client = Client(endpoint)
        self._interval = milliseconds(_INTERVAL, os.environ.get(_INTERVAL, "").strip(), 60)
        self._trouble = Trouble(metrics, "otlp_metrics", f"the OTLP receiver {endpoint.name}")
        self._not_before = 0.0
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="export-metrics", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._ending.set()
        self._thread.join(_LAST_PUSH_SECONDS)
        self._client.close()

    def _run(self) -> None:
        last = False
        while not last:
            last = self._ending.wait(self._interval)
            try:
                if time.monotonic() >= self._not_before:
                    self._push()
            except Exception as error:
                self._trouble.report("internal_error", f"cannot send metrics: {error!r}")

    def _push(self) -> None:
        points = (
            (metric, key, series)
            for metric, readings in self._metrics.collect().items()
            for key, series in readings.items()
        )
        while batch := list(islice(points, _POINTS_A_REQUEST)):
            scope = sdk.ScopeMetrics(self._scope, list(_translate(batch)), "")
            data = sdk.MetricsData([sdk.ResourceMetrics(self._resource, [scope], "")])
            reply = self._client.send(data)
            if reply.kind is ReplyKind.UNSUPPORTED:
                # Jaeger and Tempo take traces only, and there is nothing wrong with that.
                logger.debug("%s takes no metrics", self._endpoint.name)
                return
            if reply.kind is not ReplyKind.ACCEPTED:
                message = f"{self._endpoint.redact(reply.message)}; metrics were not all sent"
                self._trouble.report(reply.kind, message)
                self._not_before = time.monotonic() + reply.delay
            if reply.retry:
                return


def _translate(points: list[_Point]) -> Iterator[sdk.Metric]:
    now = time.time_ns()
    for metric, group in groupby(points, lambda point: point[0]):
        readings = [(dict(zip(metric.labels, k, strict=True)), series) for _, k, series in group]
        if metric.kind == "counter":
            numbers = [sdk.NumberDataPoint(labels, s.since, now, s.value) for labels, s in readings]
            yield sdk.Metric(metric.name, metric.help, "", sdk.Sum(numbers, _CUMULATIVE, True))
        elif metric.kind == "gauge":
            numbers = [
                sdk.NumberDataPoint(labels, 0, now, float(s.value)) for labels, s in readings
            ]
            yield sdk.Metric(metric.name, metric.help, "", sdk.Gauge(numbers))
        else:
            histograms = [_histogram(labels, series, now) for labels, series in readings]
            yield sdk.Metric(metric.name, metric.help, "s", sdk.Histogram(histograms, _CUMULATIVE))


def _histogram(labels: dict[str, str], series: Series, now: int) -> sdk.HistogramDataPoint:
    return sdk.HistogramDataPoint(
        attributes=labels,
        start_time_unix_nano=series.since,
        time_unix_nano=now,
        count=sum(series.buckets),
        sum=series.value / 1e9,
        bucket_counts=series.buckets,
        explicit_bounds=DURATION_BOUNDS,
        # The kernel keeps neither, and None leaves them out of the request.
        min=None,
        max=None,
        exemplars=[
            Exemplar({}, each.seconds, each.time, each.span_id, int.from_bytes(each.trace_id))
            for each in series.exemplars.values()
        ],
    )
