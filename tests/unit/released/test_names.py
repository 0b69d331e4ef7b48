"""Each public name of the first release is still there."""

import http.client
import json
import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import click
import msgspec
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from support.chart import render
from support.otlp import read_traces
from support.programs import TAILSNAP
from support.stored_snapshots import read, written
from tailsnap.agent.capture.arguments import argument_values
from tailsnap.agent.cli.magic_trace import translate_arguments
from tailsnap.agent.cli.main import COMMANDS, tailsnap
from tailsnap.agent.cli.options import trace_options
from tailsnap.agent.config.argument import parse_argument
from tailsnap.agent.targets.cgroup import parse_cgroups
from tailsnap.agent.targets.node import node_resource
from tailsnap.agent.targets.pod import Pods
from tailsnap.agent.targets.pod_object import PodObject
from tailsnap.agent.targets.resource import process_resource
from tailsnap.agent.tree.root_span import bare_trace
from tailsnap.exporters.health import HealthServer
from tailsnap.exporters.metrics import CATALOGUE, Metrics

FILES = Path(__file__).with_name("files")
NAMES = yaml.safe_load((FILES / "names.yaml").read_text())


def options_of(line):
    _, *words = translate_arguments(["run", *shlex.split(line)], COMMANDS)
    command = click.command()(trace_options(lambda options: options))
    return command.main(words, standalone_mode=False)


@pytest.mark.parametrize("name", NAMES["commands"])
def test_each_command_takes_its_options_with_two_dashes_or_one(name):
    options = [p for p in tailsnap.get_command(None, name).params if isinstance(p, click.Option)]
    today = {spelling: option for option in options for spelling in option.opts}
    for kind, spellings in NAMES["commands"][name].items():
        for spelling in spellings:
            assert today[spelling].is_flag == (kind == "flag"), spelling
            assert today[spelling].multiple or kind != "values", spelling
            value = [] if kind == "flag" else ["value"]
            typed = ["-" + spelling.lstrip("-"), *value, name]
            assert translate_arguments(typed, COMMANDS) == [name, spelling, *value]


def test_the_program_has_help_a_version_and_magic_traces_target():
    assert {"-h", "--help", "--version"} <= {
        spelling
        for option in tailsnap.get_params(tailsnap.make_context("tailsnap", ["run"]))
        for spelling in option.opts
    }
    assert translate_arguments(["--target", "./shop"], COMMANDS) == ["run", "--", "./shop"]


@pytest.mark.parametrize(("typed", "meant"), NAMES["magic_trace"].items())
def test_magic_traces_spellings_mean_the_same(typed, meant):
    assert options_of(typed) == options_of(meant) != options_of("")


@pytest.mark.parametrize(("option", "choices"), NAMES["choices"].items())
def test_each_choice_is_taken_and_differs_from_the_others(option, choices):
    taken = {repr(options_of(f"--trigger f --slower-than 1s {option} {each}")) for each in choices}
    assert len(taken) == len(choices)


def test_each_route_answers_and_each_metric_is_served_with_its_labels():
    metrics, bodies = Metrics(), {}
    for metric in CATALOGUE:
        if metric.kind == "histogram":
            metrics.add_durations("x", [1] * 27, 1)
        else:
            metrics.add(metric, **dict.fromkeys(metric.labels, "x"))
    with HealthServer("127.0.0.1:0", metrics, lambda: True, lambda: True) as server:
        for route in NAMES["routes"]:
            connection = http.client.HTTPConnection("127.0.0.1", server.port)
            connection.request("GET", route)
            with connection.getresponse() as response:
                assert response.status == 200, route
                bodies[route] = response.read().decode()
    served = {}
    for family in text_string_to_metric_families(bodies["/metrics"]):
        name = family.name + "_total" * (family.type == "counter")
        served[name] = family.type, {label for each in family.samples for label in each.labels}
    for name, (kind, *labels) in NAMES["metrics"].items():
        assert served[name][0] == kind, name
        assert served[name][1] >= set(labels), name


def test_each_span_name_and_attribute_is_written(tmp_path):
    spans = []
    for name, limit in (("sampled", "200"), ("sampled", "6"), ("pt", "200")):
        command = [TAILSNAP, "decode", FILES / f"{name}.perf.data", "--symfs", FILES / "symfs"]
        subprocess.run([*command, "--max-spans", limit, "-o", tmp_path / "t.jsonl"], check=True)
        spans += read_traces(tmp_path / "t.jsonl")[0].walk()
    attributes = {key for span in spans for key in span.attributes}
    attributes |= set(bare_trace(read(FILES / "pt.perf.data").snapshot, "why").root.attributes)
    attributes |= set(argument_values((parse_argument("unread=cstr(arg0)"),), None))
    assert set(NAMES["span_names"]) - {span.name for span in spans} == set()
    assert set(NAMES["span_attributes"]) - attributes == set()


@pytest.mark.parametrize("outcome", NAMES["outcomes"])
def test_each_outcome_is_stored_and_exported_under_its_name(outcome):
    snapshot = read(FILES / "pt.perf.data").snapshot
    call = replace(snapshot.call, outcome=type(snapshot.call.outcome)(outcome))
    stored = read(written(replace(snapshot, call=call))).snapshot
    assert bare_trace(stored, "").root.attributes["tailsnap.outcome"] == outcome


def test_each_resource_attribute_is_found(monkeypatch):
    monkeypatch.setenv("NODE_NAME", "node-1")
    monkeypatch.setenv("KUBECONFIG", "unread")
    found = {*process_resource(os.getpid()), *node_resource()}
    declared = ("service.version", "deployment.environment.name")
    owners = {"ReplicaSet": "web-5d8f", "StatefulSet": "a", "DaemonSet": "a", "Job": "a-29453760"}
    for kind, name in owners.items():
        metadata = {
            "name": "web-x",
            "creationTimestamp": "2026-01-01T00:00:03Z",
            "labels": {"pod-template-hash": "5d8f"},
            "annotations": {f"resource.opentelemetry.io/{key}": "x" for key in declared},
            "ownerReferences": [{"kind": kind, "name": name, "controller": True}],
        }
        metadata["annotations"]["tailsnap/triggers"] = "asked for"
        status = {"containerStatuses": [{"name": "main", "containerID": f"cri-o://{'a' * 64}"}]}
        text = json.dumps({"metadata": metadata, "status": status})
        pod = msgspec.json.decode(text, type=PodObject).pod()
        assert pod.triggers == "asked for"
        found |= set(Pods([pod]).locate(parse_cgroups(f"0::/../{'a' * 64}")).resource)
    assert set(NAMES["resource_attributes"]) - found == set()


def leaves(value):
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return [leaf for child in children for leaf in leaves(child)]
    return [] if isinstance(value, bool) else [str(value)]


def test_each_chart_value_reaches_the_objects():
    values = yaml.safe_load((FILES / "chart-values.yaml").read_text())
    objects = render(values=values)
    text = "\n".join(leaves(objects))
    assert [leaf for leaf in leaves(values) if leaf not in text] == []
    assert {"DaemonSet", "PodMonitor", "PrometheusRule"} <= {each["kind"] for each in objects}
    assert '"privileged": true' in json.dumps(render(values={"privileged": True}))
