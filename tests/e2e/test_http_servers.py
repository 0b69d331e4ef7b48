"""Requests timed at the socket, in the servers that tests/live leaves out."""

import pytest

from support.http_servers import check_under_load

SERVERS = ["nginx", "gunicorn", "gunicorn-sync", "uvicorn+tls", "node", "node+tls", "java", "pool"]


@pytest.mark.parametrize("name", SERVERS)
def test_every_slow_request_is_reported_with_its_wait_for_a_service(name, tmp_path):
    check_under_load(name, tmp_path)
