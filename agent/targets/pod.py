"""The pods of this node, and which of them a process is in."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from ...exporters.model import Attributes
from .cgroup import Cgroups


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    containers: Mapping[str, str] = field(default_factory=dict)  # from ID to name
    resource: Attributes = field(default_factory=dict)
    triggers: str = ""  # the annotation
    cgroup_uid: str = ""  # for a static pod, the kubelet's own UID, which its cgroup bears
    image_tags: Mapping[str, str] = field(default_factory=dict)  # by container name


@dataclass(frozen=True, slots=True)
class PodMembership:
    pod: Pod
    container: str = ""  # empty for the sandbox, and until the kubelet reports the container

    @property
    def resource(self) -> Attributes:
        if not self.container:
            return self.pod.resource
        container_id = next(
            key for key, name in self.pod.containers.items() if name == self.container
        )
        tag = self.pod.image_tags.get(self.container)
        return {
            **({"service.version": tag} if tag else {}),
            "service.instance.id": f"{self.pod.namespace}.{self.pod.name}.{self.container}",
            "k8s.container.name": self.container,
            "container.id": container_id,
            **self.pod.resource,
        }


class Pods:
    def __init__(self, pods: Iterable[Pod] = ()) -> None:
        self._by_uid = {pod.cgroup_uid or pod.uid: pod for pod in pods}
        self._by_container = {key: pod for pod in self for key in pod.containers}

    def __iter__(self) -> Iterator[Pod]:
        return iter(self._by_uid.values())

    def locate(self, cgroups: Cgroups) -> PodMembership | None:
        # Only the outermost names count: a container may make groups below its own, and name
        # them after a neighbour's.
        if not cgroups.container_ids:
            return None  # perhaps a runtime's monitor, which is in the pod's group but not the pod
        if cgroups.pod_uids and (pod := self._by_uid.get(cgroups.pod_uids[0])):
            names = (pod.containers[key] for key in cgroups.container_ids if key in pod.containers)
            return PodMembership(pod, next(names, ""))
        if pod := self._by_container.get(cgroups.container_ids[0]):
            return PodMembership(pod, pod.containers[cgroups.container_ids[0]])
        return None
