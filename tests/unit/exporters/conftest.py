import os

import pytest

from support.receivers import PROTOCOLS, Receiver
from tailsnap.exporters.metrics import CAPTURES, Metrics
from tailsnap.exporters.outputs import ExportSettings, Outputs


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OTEL_") or name in ("COLUMNS", "NO_COLOR"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def impatient(monkeypatch):
    """For tests that leave while an output is stuck."""
    monkeypatch.setattr("tailsnap.exporters.outputs.PATIENCE", 0.3)
    monkeypatch.setattr("tailsnap.exporters.otlp.metric_pusher._LAST_PUSH_SECONDS", 0.3)


@pytest.fixture
def metrics():
    return Metrics()


@pytest.fixture
def outcomes(metrics):
    def read(trigger="t"):
        series = metrics.collect().get(CAPTURES, {}).items()
        return {key[1]: each.value for key, each in series if key[0] == trigger and each.value}

    return read


@pytest.fixture(params=PROTOCOLS)
def receiver(request):
    with Receiver(request.param) as receiver:
        yield receiver


@pytest.fixture
def outputs(metrics):
    class Counted(Outputs):
        def submit(self, trace, trigger, done=lambda _: None):
            def count(result):
                metrics.add(CAPTURES, trigger=trigger, outcome=result)
                done(result)

            super().submit(trace, trigger, count)

    def make(*files, to=None, **settings):
        if to:
            settings = {"otlp_endpoint": to.url, "otlp_protocol": to.protocol, **settings}
        return Counted(ExportSettings(outputs=files, **settings), metrics)

    return make


@pytest.fixture
def export(outputs):
    def run(traces, *files, **settings):
        with outputs(*files, **settings) as opened:
            for trace in traces:
                opened.submit(trace, "t")

    return run
