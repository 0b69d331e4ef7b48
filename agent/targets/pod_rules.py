"""The triggers that pods ask for, within what the operator allows."""

from dataclasses import dataclass

from ..config.annotation import AnnotationPolicy, parse_annotation
from ..config.rule import Rule
from ..errors import InputError
from .matching import any_glob
from .pod import Pod, Pods


@dataclass(frozen=True, slots=True)
class PodTriggers:
    """One pod's annotation, and what came of it."""

    pod: str  # NAMESPACE/NAME
    text: str
    policy: AnnotationPolicy | None
    asked: tuple[Rule, ...] = ()
    refusal: str = ""

    @property
    def granted(self) -> tuple[Rule, ...]:
        return () if self.refusal else self.asked


def grant_triggers(
    pods: Pods, policy: AnnotationPolicy | None, room: int, earlier: dict[str, PodTriggers]
) -> dict[str, PodTriggers]:
    """By pod UID. At most `room` triggers are granted, first to the pods that have some already."""
    room = min(room, policy.triggers_per_node) if policy else 0
    asking = sorted(
        (pod for pod in pods if pod.triggers.strip()),
        key=lambda pod: not (pod.uid in earlier and earlier[pod.uid].granted),
    )
    requests = {}
    for pod in asking:
        request = earlier.get(pod.uid)
        if not request or (request.text, request.policy) != (pod.triggers, policy):
            request = _read(pod, policy)
        if request.asked:
            fits = len(request.asked) <= room
            refusal = "" if fits else "this node has as many triggers as it allows"
            request = PodTriggers(request.pod, request.text, policy, request.asked, refusal)
        room -= len(request.granted)
        requests[pod.uid] = request
    return requests


def _read(pod: Pod, policy: AnnotationPolicy | None) -> PodTriggers:
    name = f"{pod.namespace}/{pod.name}"
    if policy is None:
        refusal = "kubernetes.annotations.enabled is false"
    elif not any_glob(policy.namespaces, pod.namespace):
        refusal = "its namespace is not in kubernetes.annotations.namespaces"
    else:
        try:
            rules = parse_annotation(pod.triggers, name, pod.uid, policy)
        except InputError as error:
            refusal = f"{error.cause}. {error.next_step}"
        else:
            return PodTriggers(name, pod.triggers, policy, rules)
    return PodTriggers(name, pod.triggers, policy, refusal=refusal)
