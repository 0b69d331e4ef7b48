"""An agent and the pods that it traces, in the test cluster."""

import contextlib
import itertools
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from . import images
from .backends import fetch
from .cluster import PATIENCE
from .receivers import eventually

SERIAL = itertools.count()


class Site:
    """A namespace for one test, with an agent and its shops."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.namespace = f"shop-{next(SERIAL)}"

    def kubectl(self, *arguments):
        return self.cluster.kubectl("-n", self.namespace, *arguments)

    def install(self, endpoint, slower_than="50ms", config=None, **values):
        trigger = {
            "name": "slow-order",
            "match": {"namespace": self.namespace, "labels": {"app": "checkout"}},
            "function": "handle_order",
            "slower_than": slower_than,
        }
        config = {"triggers": [trigger], "export": {"otlp_endpoint": endpoint}, **(config or {})}
        self.agent = self.cluster.install(self.namespace, {"config": config, **values})
        return self.agent

    def open_shop(self, name="checkout", annotations=None, image=images.WORKLOAD):
        pod = {
            "metadata": {"labels": {"app": name}, "annotations": annotations},
            "spec": {
                "containers": [{"name": "server", "image": image}],
                "terminationGracePeriodSeconds": 1,
            },
        }
        self.cluster.apply(
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": name, "namespace": self.namespace},
                "spec": {"selector": {"matchLabels": {"app": name}}, "template": pod},
            }
        )
        return self.cluster.pod(self.namespace, f"deployment/{name}")

    def scrape(self):
        return fetch(f"http://{self.agent['status']['podIP']}:9464/metrics").decode()

    def metric(self, name):
        families = text_string_to_metric_families(self.scrape())
        return sum(s.value for family in families for s in family.samples if s.name == name)


def soon(condition):
    return eventually(lambda: condition() or time.sleep(0.5), PATIENCE)


def traces_from(jaeger, pod, at_least=1, where=lambda trace: True):
    def enough():
        found = [
            trace
            for trace in jaeger.traces(pod["metadata"]["labels"]["app"])
            if trace.resource["k8s.pod.uid"] == pod["metadata"]["uid"] and where(trace)
        ]
        return found if len(found) >= at_least else None

    return soon(enough)


def container_id(pod):
    return pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")


def is_probed(pod):
    """Whether the code in the pod's memory differs from its file, as a uprobe makes it."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if container_id(pod) in (process / "cgroup").read_text():
                break
    else:
        pytest.fail("the pod has no process")
    maps = (line.split() for line in (process / "maps").read_text().splitlines())
    span, _, offset, *_ = next(m for m in maps if m[1] == "r-xp" and m[-1] == "/app/checkout")
    start, end = (int(address, 16) for address in span.split("-"))
    with (process / "mem").open("rb", buffering=0) as memory:
        memory.seek(start)
        code = memory.read(end - start)
    return not (process / "exe").read_bytes().startswith(code, int(offset, 16))
