"""A Flask service that uses OpenTelemetry's SDK."""

import time

import flask
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.flask import FlaskInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
app = flask.Flask(__name__)
FlaskInstrumentor().instrument_app(app)


@app.route("/price", methods=["GET", "POST"])
def price():
    time.sleep(0.12)
    return flask.request.get_data()
