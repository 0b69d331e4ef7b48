"""A Flask service that uses ddtrace. It answers with the span that was current while it waited."""

import time

import ddtrace.auto  # noqa: F401
import flask
from ddtrace.trace import tracer

app = flask.Flask(__name__)


@app.route("/price")
def price():
    with tracer.trace("look_up") as span:
        time.sleep(0.12)
    return f"{span.trace_id:032x} {span.span_id:016x}"
