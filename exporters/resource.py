"""What OTEL_RESOURCE_ATTRIBUTES and OTEL_SERVICE_NAME say about the traced and the tracer."""

import logging
import os
import re
import socket
from functools import cache
from urllib.parse import unquote

from .attributes import DISTRO_NAME
from .envelope import clean_attributes
from .model import Attributes

logger = logging.getLogger(__name__)

SCOPE = "tailsnap"
_ABOUT_ONE_PROCESS = re.compile(
    r"(service|process|container"
    r"|k8s\.(pod|container|namespace|daemonset|deployment|replicaset|statefulset|job|cronjob))\."
)


class Resources:
    def __init__(self, daemon: bool) -> None:
        self._daemon = daemon
        self._declared = _declared()

    def of_traced(self, known: Attributes) -> Attributes:
        """A command's user names the program. A daemon's variables can only name the place."""
        unknown = {"service.name": "unknown_service"}
        distro = {DISTRO_NAME: "tailsnap"}  # whatever is declared: pipelines filter on it
        if not self._daemon:
            return {**unknown, **known, **self._declared, **distro}
        place = {k: v for k, v in self._declared.items() if not _ABOUT_ONE_PROCESS.match(k)}
        return {**unknown, **place, **known, **distro}

    def of_tailsnap(self) -> Attributes:
        # In a pod, the host name is the pod's, and changes with each rollout.
        node = os.environ.get("NODE_NAME", "").strip()
        host = node or socket.gethostname()
        own = {
            "service.name": "tailsnap",
            "service.version": version(),
            # Counters from two instances must not fall into one series.
            "service.instance.id": host if self._daemon else f"{host}:{os.getpid()}",
            "host.name": host,
            **({"k8s.node.name": node} if node else {}),
        }
        declared = {
            key: value
            for key, value in self._declared.items()
            if self._daemon or not _ABOUT_ONE_PROCESS.match(key)
        }
        return clean_attributes({**own, **declared})


@cache
def version() -> str:
    from importlib import metadata

    return metadata.version("tailsnap")


def _declared() -> dict[str, str]:
    text = os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    declared = {unquote(key.strip()): unquote(value.strip()) for key, _, value in pairs}
    if not all(key.strip() and equals for key, equals, _ in pairs):
        logger.warning("ignoring OTEL_RESOURCE_ATTRIBUTES: it must read key=value,key=value")
        declared = {}
    if name := os.environ.get("OTEL_SERVICE_NAME", "").strip():
        declared["service.name"] = name
    return declared
