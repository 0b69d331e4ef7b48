"""What can be known about the Helm chart without a cluster."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from support.chart import ALERTS, CHART, VARIANTS, dashboard, helm, render, template
from support.programs import MS, ROOT
from tailsnap.agent.config import configuration
from tailsnap.agent.config.rule import RULE_KEYS

each_variant = pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS.keys())
TRIGGER = {"match": {"executable": "server"}, "function": "handle"}


def one(objects, kind, name=""):
    (found,) = (o for o in objects if o["kind"] == kind and o["metadata"]["name"].endswith(name))
    return found


def pod_of(objects):
    return one(objects, "DaemonSet")["spec"]["template"]["spec"]


def config_of(objects):
    return one(objects, "ConfigMap", "tailsnap")["data"]["config.yaml"]


def parsed(objects):
    return configuration.parse_configuration(config_of(objects).encode(), "config.yaml")


@each_variant
def test_helm_lint_passes(values):
    result = helm("lint", "--strict", CHART, "--values", values)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("version", ["1.30", "1.34"])
def test_objects_fit_the_kubernetes_schemas(version, tmp_path):
    objects = [each for values in VARIANTS.values() for each in render("--values", values)]
    built_in = [each for each in objects if "coreos.com" not in each["apiVersion"]]
    (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(built_in))
    validate = Path(sys.executable).with_name("kubernetes-validate")
    command = [validate, "--strict", "-k", version, tmp_path / "objects.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert result.stdout.count(" passed ") == len(built_in)


@each_variant
def test_agent_accepts_the_configuration_and_listens_on_the_pods_port(values):
    objects = render("--values", values)
    (port,) = pod_of(objects)["containers"][0]["ports"]
    assert parsed(objects).metrics_address.endswith(f":{port['containerPort']}")


def test_triggers_reach_the_agent_unchanged():
    first, second = parsed(render("--values", VARIANTS["triggers"])).rules
    assert (first.trigger.name, first.trigger.slower_than) == ("slow-command", 10 * MS)
    assert first.trigger.limits.traces_per_minute == 1_000_000
    assert second.trigger.limits.traces_per_minute == 30


def test_every_trigger_in_the_docs_can_be_installed():
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL))
    configs = [each.get("config", each) for each in examples if isinstance(each, dict)]
    listed = [each["triggers"] for each in configs if "triggers" in each]
    assert any("function" not in trigger for triggers in listed for trigger in triggers)
    for triggers in listed:
        assert len(parsed(render(values={"config": {"triggers": triggers}})).rules) == len(triggers)


def test_schema_knows_the_keys_that_the_agent_knows():
    schema = json.loads((CHART / "values.schema.json").read_text())
    sections = schema["properties"]["config"]["properties"]
    assert {*sections, "version", "metrics"} == {*configuration._SECTIONS}
    assert {*sections["triggers"]["items"]["properties"]} == {*RULE_KEYS}
    assert {*sections["capture"]["properties"]} == {*configuration._CAPTURE_KEYS}
    spool = {"spool_directory", "spool_size"}
    assert {*sections["export"]["properties"], *spool} == {*configuration._EXPORT_KEYS}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"priviledged": True}, "priviledged"),
        ({"config": {"triggers": [TRIGGER | {"slowerThan": "10ms"}]}}, "slowerThan"),
        ({"config": {"triggers": [TRIGGER | {"slower_than": 10}]}}, "slower_than"),
        ({"config": {"triggers": [TRIGGER | {"slower_than": "10"}]}}, "slower_than"),
        ({"config": {"triggers": [{"function": "handle"}]}}, "match"),
        ({"config": {"triggers": [{"match": TRIGGER["match"]}]}}, "slower_than"),
        ({"spool": {"hostPath": "spool"}}, "hostPath"),
        ({"spool": {"enabled": True}}, "otlp_endpoint"),
    ],
)
def test_mistaken_values_are_refused_by_name(values, named):
    result = template(values=values)
    assert result.returncode != 0
    assert named in result.stderr


def test_default_pod_shares_only_the_hosts_pids_and_may_only_read_pods():
    objects = render()
    pod = pod_of(objects)
    context = pod["containers"][0]["securityContext"]
    assert [key for key in pod if key.startswith("host")] == ["hostPID"]
    assert not any("hostPath" in volume for volume in pod["volumes"])
    assert "privileged" not in context
    assert context["readOnlyRootFilesystem"]
    assert context["capabilities"]["drop"] == ["ALL"]
    assert one(objects, "ClusterRole")["rules"] == [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}
    ]


def test_pods_keep_off_virtual_nodes_whatever_affinity_is_given():
    real = [
        {"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["fargate"]},
        {"key": "type", "operator": "NotIn", "values": ["virtual-kubelet"]},
    ]
    pool = {"key": "pool", "operator": "Exists"}
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}

    def affinity(*terms):
        required = {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [*terms]}
        }
        return {"nodeAffinity": (required if terms else {}) | preferred, "podAffinity": preferred}

    def rendered(given):
        return pod_of(render(values={"affinity": given}))["affinity"]

    (required,) = pod_of(render())["affinity"]["nodeAffinity"].values()
    assert required == {"nodeSelectorTerms": [{"matchExpressions": real}]}
    assert rendered(affinity()) == affinity({"matchExpressions": real})
    assert rendered(affinity({"matchExpressions": [pool]}, named, {})) == affinity(
        {"matchExpressions": [pool, *real]}, named | {"matchExpressions": real}, {}
    )


def test_docs_give_a_reason_for_each_default_capability():
    added = pod_of(render())["containers"][0]["securityContext"]["capabilities"]["add"]
    table = [
        line.split("|")[1]
        for line in (ROOT / "docs/deployment.md").read_text().splitlines()
        if line.startswith("|")
    ]
    assert [name for name in added if f"`{name}`" not in "".join(table)] == []


def test_changing_a_trigger_leaves_the_pods_alone():
    assert one(render(), "DaemonSet") == one(
        render(values={"config": {"triggers": [TRIGGER]}}), "DaemonSet"
    )


def test_releases_in_two_namespaces_share_no_spool_and_no_role():
    def shared(namespace):
        objects = render("--values", VARIANTS["tls-spool"], "--namespace", namespace)
        (spool,) = (v["hostPath"]["path"] for v in pod_of(objects)["volumes"] if "hostPath" in v)
        return {spool, one(objects, "ClusterRole")["metadata"]["name"]}

    assert not shared("blue") & shared("green")


def test_spool_and_certificates_lie_on_mounted_volumes():
    objects = render("--values", VARIANTS["tls-spool"])
    (container,) = pod_of(objects)["containers"]
    mounts = {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    files = [Path(e["value"]) for e in container["env"] if e.get("value", "").startswith("/")]
    assert len(files) == 3
    assert {file.parent for file in files} <= mounts
    assert parsed(objects).export.spool_directory in mounts
    assert parsed(objects).export.spool_size == 2**30


def test_monitoring_objects_carry_the_files_and_select_the_agent():
    objects = render("--values", VARIANTS["monitoring"])
    assert one(objects, "PrometheusRule")["spec"] == yaml.safe_load(ALERTS.read_text())
    board = one(objects, "ConfigMap", "dashboard")["data"]["tailsnap.json"]
    assert json.loads(board) == dashboard()
    labels = one(objects, "DaemonSet")["spec"]["template"]["metadata"]["labels"]
    assert one(objects, "PodMonitor")["spec"]["selector"]["matchLabels"].items() <= labels.items()


def test_chart_names_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert pod_of(render())["containers"][0]["image"].endswith(f":{version}")
