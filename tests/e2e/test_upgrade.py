"""From the first release's image, chart and values to today's, on a real Kubernetes."""

import subprocess
import time
from contextlib import suppress

import pytest
import yaml

from support import images
from support.backends import Jaeger, fetch
from support.cluster import NODE_ADDRESS, running_cluster
from support.programs import MS, ROOT
from support.shop import Site, soon, traces_from

pytestmark = pytest.mark.timeout(3600)
RELEASE = "ea10a62"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    directory = tmp_path_factory.mktemp(RELEASE)
    files = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    subprocess.run(["tar", "-xC", directory], input=files, check=True)
    return directory


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, release):
    tags = (
        images.agent_image(f"localhost/tailsnap:{RELEASE}", release),
        images.agent_image(),
        images.workload_image(),
        images.python_image(),
    )
    images.remove_replaced_images()
    with running_cluster(tmp_path_factory.mktemp("node"), *tags) as cluster:
        yield cluster


@pytest.fixture
def site(cluster):
    site = Site(cluster)
    yield site
    with suppress(AssertionError):  # for the report of a failure
        print(site.kubectl("logs", "daemonset/tailsnap"))


def order_rule(site):
    match = {"namespace": site.namespace, "labels": {"app": "checkout"}}
    return {"name": "slow-order", "match": match, "function": "handle_order", "slower_than": "50ms"}


def install_release(site, release, jaeger):
    """With every one of its values written out, as in a copy of its values.yaml."""
    chart = release / "helm/tailsnap"
    values = yaml.safe_load((chart / "values.yaml").read_text())
    values["image"]["tag"] = RELEASE
    values["spool"]["enabled"] = True
    values["config"] = {
        "triggers": [order_rule(site)],
        "export": {"otlp_endpoint": jaeger.endpoint()},
    }
    site.agent = site.cluster.install(site.namespace, values, chart=chart)


def upgrade(site, **values):
    site.agent = site.cluster.install(site.namespace, values, "--reuse-values")
    assert site.agent["spec"]["containers"][0]["image"] == images.AGENT


def test_an_upgraded_agent_sends_the_old_spool_and_explains_a_python_request(site, release):
    with Jaeger(NODE_ADDRESS) as jaeger:
        jaeger.stop()
        install_release(site, release, jaeger)
        native = site.open_shop()
        soon(lambda: site.metric("tailsnap_slow_calls_total") >= 5)
        soon(lambda: site.metric("tailsnap_export_queue_bytes") > 0)
        before = time.time_ns()

        upgrade(site)
        after = time.time_ns()
        jaeger.start()
        spooled = traces_from(jaeger, native, 3, where=lambda trace: trace.end < before)
        fresh = traces_from(jaeger, native, 3, where=lambda trace: trace.start > after)
        assert {trace.name for trace in spooled + fresh} == {"handle_order"}
        site.kubectl("delete", "deployment", "checkout")

        match = {"namespace": site.namespace, "labels": {"app": "cart"}}
        upgrade(site, config={"triggers": [{"match": match, "slower_than": "50ms"}]})
        pod = site.open_shop("cart", image=images.PYTHON_WORKLOAD)

        def is_timed():
            with suppress(OSError):
                fetch(f"http://{pod['status']['podIP']}:8000/loop")
            return "cart" in jaeger.services()

        soon(is_timed)
        for path in [*["fast"] * 50, "regex"]:
            fetch(f"http://{pod['status']['podIP']}:8000/{path}")
        (trace,) = traces_from(jaeger, pod, where=lambda t: t.attributes["url.path"] == "/regex")

    assert trace.name == "GET"
    assert trace.attributes["tailsnap.cause.function"] == "validate_coupon"
    assert trace.attributes["tailsnap.cause.kind"] == "cpu", str(trace)
    assert trace.time_in("Flask.wsgi_app", "validate_coupon") > 50 * MS
    frame = trace.find("validate_coupon")[0]
    assert frame.attributes["code.file.path"] == "/app/python_shop.py"
