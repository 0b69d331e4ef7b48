"""The Dockerfile's image, whose Python verifies certificates more strictly than kubectl does."""

import json

import pytest

from support import images
from support.api_server import ApiServer, pod_object
from support.certificates import authority, server_identity

pytestmark = pytest.mark.timeout(1800)
CONFIGURATION = {
    "version": 1,
    "kubernetes": {"annotations": {"enabled": True, "namespaces": ["shop"]}},
}


@pytest.fixture(scope="module")
def image():
    return images.agent_image()


def check(image, directory, issuer, trusted):
    """`tailsnap check` shows the trigger that a pod asks for, if it could list the pod."""
    (directory / "agent.yaml").write_text(json.dumps(CONFIGURATION))
    wish = json.dumps([{"function": "price_cart", "slower_than": "20ms"}])
    with ApiServer(directory, server_identity(directory, issuer), trusted) as server:
        server.put(pod_object("cart", "1", annotations={"tailsnap/triggers": wish}))
        command = "tailsnap", "check", "--config", directory / "agent.yaml"
        said = images.run_in(image, *command, directory=directory, environment=server.environment)
    return said, server.requests


def test_pods_are_listed_from_a_server_whose_ca_has_no_key_usage(image, tmp_path):
    ca = authority(tmp_path, "ca")
    said, requests = check(image, tmp_path, ca, ca)
    assert [path for path, _ in requests] == ["/api/v1/pods"]
    assert "price_cart" in said


def test_a_server_under_another_ca_is_refused(image, tmp_path):
    said, requests = check(image, tmp_path, authority(tmp_path, "other"), authority(tmp_path, "ca"))
    assert requests == []
    assert "CERTIFICATE_VERIFY_FAILED" in said
    assert "price_cart" not in said
