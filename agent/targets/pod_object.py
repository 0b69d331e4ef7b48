"""The API server's Pod, cut down to what Tailsnap reads. Secrets in its spec are skipped."""

import re
from datetime import datetime

from lightkube.core.resource import NamespacedResourceG
from lightkube.resources import core_v1
from msgspec import Struct, field

from ...exporters.text import printable
from ..config.annotation import ANNOTATION
from .pod import Pod

_WORKLOADS = ("deployment", "replicaset", "statefulset", "daemonset", "cronjob", "job")
_RESOURCE_PREFIX = "resource.opentelemetry.io/"
# A pod may say what it is, but not pass for another pod, host or process.
_DECLARABLE = (
    "service.name",
    "service.namespace",
    "service.version",
    "service.instance.id",
    "deployment.environment.name",
)
_TAG = re.compile(r":([\w.-]{1,128})\Z", re.ASCII)  # a registry's port has a slash after it
_DAY = 24 * 3600


class _Owner(Struct):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class _Metadata(Struct):
    uid: str = ""
    namespace: str = ""
    name: str = ""
    resourceVersion: str = ""
    creationTimestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    ownerReferences: list[_Owner] = []


class _Container(Struct):
    name: str = ""
    containerID: str = ""  # RUNTIME://ID


class _ContainerSpec(Struct):
    name: str = ""
    image: str = ""  # the status may name the same image by another of its tags


class _Spec(Struct):
    containers: list[_ContainerSpec] | None = None  # null in a bookmark
    initContainers: list[_ContainerSpec] | None = None
    ephemeralContainers: list[_ContainerSpec] | None = None


class _Status(Struct):
    phase: str = ""
    containerStatuses: list[_Container] = []
    initContainerStatuses: list[_Container] = []
    ephemeralContainerStatuses: list[_Container] = []


class PodObject(NamespacedResourceG, Struct):
    _api_info = core_v1.Pod._api_info

    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def pod(self) -> Pod | None:
        """None once all its containers have ended for good."""
        metadata, status = self.metadata, self.status
        if status.phase in ("Succeeded", "Failed"):
            return None
        containers = (
            *status.containerStatuses,
            *status.initContainerStatuses,
            *status.ephemeralContainerStatuses,
        )
        is_static = any(owner.kind == "Node" for owner in metadata.ownerReferences)
        return Pod(
            metadata.uid,
            metadata.namespace,
            metadata.name,
            metadata.labels,
            {c.containerID.rpartition("/")[2]: c.name for c in containers if c.containerID},
            _resource(metadata),
            metadata.annotations.get(ANNOTATION, ""),
            metadata.annotations.get("kubernetes.io/config.mirror", "") if is_static else "",
            _image_tags(self.spec),
        )


def _image_tags(spec: _Spec) -> dict[str, str]:
    kinds = (spec.containers, spec.initContainers, spec.ephemeralContainers)
    return {
        container.name: tag[1]
        for containers in kinds
        for container in containers or ()
        if (tag := _TAG.search(container.image.partition("@")[0]))
    }


def _resource(metadata: _Metadata) -> dict[str, str]:
    workloads = _workloads(metadata)
    service = next((workloads[kind] for kind in _WORKLOADS if kind in workloads), metadata.name)
    declared = {key: metadata.annotations.get(_RESOURCE_PREFIX + key) for key in _DECLARABLE}
    resource = {
        "service.name": service,
        "service.namespace": metadata.namespace,
        "k8s.namespace.name": metadata.namespace,
        "k8s.pod.name": metadata.name,
        "k8s.pod.uid": metadata.uid,
        **{f"k8s.{kind}.name": name for kind, name in workloads.items()},
        **{key: value for key, value in declared.items() if value},
    }
    return {key: printable(value, 255) for key, value in resource.items()}


def _workloads(metadata: _Metadata) -> dict[str, str]:
    """Owners' owners are known by how controllers name things, which spares the right to read."""
    owners = {
        owner.kind.lower(): owner.name
        for owner in metadata.ownerReferences
        if owner.controller and owner.kind.lower() in _WORKLOADS
    }
    suffix = "-" + metadata.labels.get("pod-template-hash", "")
    if owners.get("replicaset", "").endswith(suffix):
        owners["deployment"] = owners["replicaset"].removesuffix(suffix)
    # A CronJob names each Job after the minute for which it was due.
    due = re.fullmatch(r"(.+)-([0-9]{8})", owners.get("job", ""))
    created = metadata.creationTimestamp
    if due and created and abs(created.timestamp() - int(due[2]) * 60) < _DAY:
        owners["cronjob"] = due[1]
    return owners
