import asyncio
import json
import ssl
import subprocess
import sys

import msgspec
import pytest

from support.api_server import ApiServer, pod_object
from support.certificates import authority, server_identity
from tailsnap.agent.errors import TailsnapError
from tailsnap.agent.targets import pod_watch
from tailsnap.agent.targets.cgroup import parse_cgroups
from tailsnap.agent.targets.pod import Pods
from tailsnap.agent.targets.pod_object import PodObject

ID = "a" * 64


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def pod_of(**metadata):
    text = json.dumps(pod_object("web-x", "u1", ID, **metadata))
    return msgspec.json.decode(text, type=PodObject).pod()


@pytest.mark.parametrize(
    ("kind", "name", "service", "workloads"),
    [
        ("ReplicaSet", "web-5d8f", "web", {"deployment": "web", "replicaset": "web-5d8f"}),
        ("ReplicaSet", "web-blue", "web-blue", {"replicaset": "web-blue"}),
        ("StatefulSet", "db", "db", {"statefulset": "db"}),
        ("DaemonSet", "logs", "logs", {"daemonset": "logs"}),
        ("Job", "tidy-29453760", "tidy", {"cronjob": "tidy", "job": "tidy-29453760"}),
        ("Job", "tidy-20260101", "tidy-20260101", {"job": "tidy-20260101"}),
        ("Workflow", "flow", "web-x", {}),
    ],
)
def test_the_workload_comes_from_the_owner(kind, name, service, workloads):
    pod = pod_of(
        ownerReferences=[{"kind": kind, "name": name, "controller": True}],
        labels={"pod-template-hash": "5d8f"},
        creationTimestamp="2026-01-01T00:00:03Z",
    )
    assert Pods([pod]).locate(parse_cgroups(f"0::/../{ID}")).resource == {
        "service.name": service,
        "service.namespace": "shop",
        "service.instance.id": "shop.web-x.main",
        "container.id": ID,
        "k8s.namespace.name": "shop",
        "k8s.pod.name": "web-x",
        "k8s.pod.uid": "u1",
        "k8s.container.name": "main",
        **{f"k8s.{kind}.name": name for kind, name in workloads.items()},
    }


def test_a_pod_can_name_its_service_but_not_pass_for_another_pod():
    prefix = "resource.opentelemetry.io"
    pod = pod_of(annotations={f"{prefix}/service.name": "cart", f"{prefix}/k8s.pod.name": "other"})
    assert (pod.resource["service.name"], pod.resource["k8s.pod.name"]) == ("cart", "web-x")


@pytest.mark.parametrize(
    ("image", "annotated", "version"),
    [
        ("shop:1.2", "", "1.2"),
        ("shop:1.2", "blue", "blue"),
        ("registry:5000/team/shop:v3_rc-1", "", "v3_rc-1"),
        (f"shop:1.2@sha256:{ID}", "", "1.2"),
        (f"shop@sha256:{ID}", "", None),
        ("registry:5000/shop", "", None),
    ],
)
def test_the_version_is_the_tag_of_the_containers_own_image(image, annotated, version):
    annotations = {"resource.opentelemetry.io/service.version": annotated}
    raw = pod_object("web-x", "u1", ID, annotations=annotations)
    raw["spec"]["containers"] = [
        {"name": "proxy", "image": "p:9"},
        {"name": "main", "image": image},
    ]
    pod = msgspec.json.decode(json.dumps(raw), type=PodObject).pod()
    resource = Pods([pod]).locate(parse_cgroups(f"0::/../{ID}")).resource
    assert resource.get("service.version") == version


def test_a_static_pod_is_found_by_the_kubelets_uid_and_no_other_pod_can_claim_one():
    cgroups = parse_cgroups(f"0::/kubepods/pod{'f' * 32}/{'b' * 64}")
    mirror = {"kubernetes.io/config.mirror": "f" * 32}
    static = pod_of(annotations=mirror, ownerReferences=[{"kind": "Node", "name": "node-1"}])
    assert Pods([static]).locate(cgroups).pod == static
    assert Pods([pod_of(annotations=mirror)]).locate(cgroups) is None


def test_the_watch_follows_this_nodes_pods_through_outages(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pod_watch, "_FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(pod_watch, "_LAST_RETRY_SECONDS", 0.05)
    seen, connected = [], []

    async def scenario(server):
        server.put(pod_object("a", "1"))
        watch = asyncio.create_task(
            pod_watch.watch_pods(
                "node-1", lambda pods: seen.append([pod.name for pod in pods]), connected.append
            )
        )
        await until(lambda: seen == [["a"]])
        bookmark = {"metadata": {"resourceVersion": "9"}, "spec": {"containers": None}}
        server.events.put({"type": "BOOKMARK", "object": bookmark})
        server.put(pod_object("a", "1", resourceVersion="10"))
        server.put(pod_object("b", "2"))
        server.put(pod_object("a", "1", phase="Succeeded"))
        await until(lambda: seen == [["a"], ["a", "b"], ["b"]])

        server.events.put({"type": "ERROR", "object": {"code": 410, "message": "too old"}})
        await until(lambda: connected == [True, True])

        server.fail(403)
        await until(lambda: connected[-3:] == [False] * 3)
        assert seen[-1] == ["b"]
        server.delete("2")
        server.status = 200
        await until(lambda: seen[-1] == [] and connected[-1])

        monkeypatch.setattr(pod_watch, "_SILENCE_SECONDS", 0.05)
        server.put(pod_object("c", "3"))
        await until(lambda: not connected[-1])
        watch.cancel()

    with ApiServer(tmp_path) as server:
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        use(server, monkeypatch)
        asyncio.run(scenario(server))
    assert {(path, query["fieldSelector"]) for path, query in server.requests} == {
        ("/api/v1/pods", "spec.nodeName=node-1")
    }
    assert caplog.text.count("refuses to show pods (403)") == 1
    assert "hunter2" not in caplog.text


def use(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)


def test_only_a_newline_byte_ends_an_event(tmp_path, monkeypatch):
    text = "a\x85b\u2028c\u2029d\x1ce\r\nf"
    seen, connected = [], []

    def event(name, version):
        pod = pod_object(name, name, labels={"note": text}, resourceVersion=version)
        return json.dumps({"type": "ADDED", "object": pod}, ensure_ascii=False).encode() + b"\n"

    async def scenario(server):
        watch = asyncio.create_task(pod_watch.watch_pods("node-1", seen.append, connected.append))
        await until(lambda: connected)
        first, last = event("a", "8") + event("b", "9"), event("c", "10")
        within_a_character = first.rindex(b"\x85")
        server.events.put(first[:within_a_character])
        await until(lambda: len(seen) == 2)
        for piece in (first[within_a_character:], last[:20], None, last):  # None ends a watch
            server.events.put(piece)
        await until(lambda: len(seen) == 4)
        watch.cancel()

    with ApiServer(tmp_path) as server:
        use(server, monkeypatch)
        asyncio.run(scenario(server))
    assert {pod.name: pod.labels["note"] for pod in seen[-1]} == dict.fromkeys("abc", text)
    assert [query["resourceVersion"] for _, query in server.requests] == ["0", "7", "9"]
    assert connected == [True]


@pytest.fixture
def strict(monkeypatch):
    """The default from Python 3.13, which the image has."""
    create = ssl.create_default_context

    def create_strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize("intermediate", [False, True])
def test_a_ca_without_key_usage_is_trusted(tmp_path, monkeypatch, intermediate):
    ca = authority(tmp_path, "ca", authority(tmp_path, "root") if intermediate else None)
    with ApiServer(tmp_path, server_identity(tmp_path, ca), ca) as server:
        use(server, monkeypatch)
        server.put(pod_object("a", "1"))
        assert [pod.name for pod in asyncio.run(pod_watch.list_pods("node-1"))] == ["a"]


@pytest.mark.parametrize("wrong", ["ca", "address"])
def test_a_wrong_certificate_is_refused(tmp_path, monkeypatch, wrong):
    ca = authority(tmp_path, "ca")
    issuer = authority(tmp_path, "other") if wrong == "ca" else ca
    identity = server_identity(tmp_path, issuer, "127.0.0.1" if wrong == "ca" else "127.0.0.2")
    with ApiServer(tmp_path, identity, ca) as server:
        use(server, monkeypatch)
        with pytest.raises(TailsnapError, match="CERTIFICATE_VERIFY_FAILED"):
            asyncio.run(pod_watch.list_pods("node-1"))
    assert server.requests == []


def test_outside_a_cluster_the_agent_loads_no_kubernetes_client():
    code = "import sys, tailsnap.agent.cli.agent; print('lightkube' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
