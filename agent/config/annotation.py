"""The pod annotation `tailsnap/triggers`, whose author is not the operator."""

from dataclasses import dataclass, replace

from ..errors import InputError
from .document import parse_document
from .duration import parse_duration
from .number import parse_count
from .rule import Match, Rule, parse_glob, read_match, read_trigger
from .section import Section, Value, parse_boolean
from .settings import MAX_TRIGGERS, Limits

ANNOTATION = "tailsnap/triggers"
MAX_ANNOTATION_BYTES = 8192

_KEYS = ("name", "match", "function", "slower_than", "until", "still_running_after", "attribute")
_POLICY_KEYS = (
    "enabled",
    "namespaces",
    "triggers_per_pod",
    "triggers_per_node",
    "min_slower_than",
    "allow_attributes",
)


@dataclass(frozen=True, slots=True)
class AnnotationPolicy:
    """What the operator lets a pod ask for."""

    limits: Limits
    max_spans: int
    namespaces: tuple[str, ...]
    triggers_per_pod: int
    triggers_per_node: int
    min_slower_than: int
    allow_attributes: bool


def read_policy(kubernetes: Section, limits: Limits, max_spans: int) -> AnnotationPolicy | None:
    section = kubernetes.section("annotations", _POLICY_KEYS)
    policy = AnnotationPolicy(
        limits,
        max_spans,
        section.each("namespaces", parse_glob) if "namespaces" in section.entries else ("*",),
        section.get("triggers_per_pod", _parse_trigger_count, 4),
        section.get("triggers_per_node", _parse_trigger_count, 64),
        section.get("min_slower_than", parse_duration, 1_000_000),
        section.get("allow_attributes", parse_boolean, False),
    )
    return policy if section.get("enabled", parse_boolean, False) else None


def _parse_trigger_count(text: str) -> int:
    return parse_count(text, maximum=MAX_TRIGGERS)


def parse_annotation(text: str, pod: str, uid: str, policy: AnnotationPolicy) -> tuple[Rule, ...]:
    """The triggers of `pod` (NAMESPACE/NAME), each confined to it."""
    data = text.encode(errors="surrogatepass")
    if len(data) > MAX_ANNOTATION_BYTES:
        raise InputError(f"{ANNOTATION} is too long", f"Keep to {MAX_ANNOTATION_BYTES} bytes.")
    root = Value(parse_document(data, ANNOTATION), ANNOTATION)
    items = [] if root.is_blank else root.items()
    if len(items) > policy.triggers_per_pod:
        raise root.error("too many triggers", f"This node allows {policy.triggers_per_pod} a pod.")
    # Triggers are numbered, so that no text of the annotation becomes a metric's label.
    return tuple(
        _rule(Section(item, _KEYS, keep_blanks=True), f"pod:{pod}/{number}", uid, policy)
        for number, item in enumerate(items, 1)
    )


def _rule(entry: Section, name: str, uid: str, policy: AnnotationPolicy) -> Rule:
    entry.require("slower_than", "10ms")
    trigger = read_trigger(entry, policy.limits, policy.max_spans)
    if trigger.quantile:
        trigger = replace(trigger, slower_than=policy.min_slower_than)
    for key in ("slower_than", "still_running_after"):
        if key in entry.entries and getattr(trigger, key) < policy.min_slower_than:
            raise entry.entries[key].error(
                "this is below min_slower_than",
                f"This node allows {policy.min_slower_than / 1e6:g}ms and more.",
            )
    if trigger.arguments and not policy.allow_attributes:
        raise entry.entries["attribute"].error(
            "this node does not let pods export arguments",
            "Remove the key, or ask the operator for allow_attributes.",
        )
    match = Match()
    if "match" in entry.entries:
        match = read_match(entry.entries["match"], ("executable", "container"))
    return Rule(replace(trigger, name=name), replace(match, pod_uid=uid))
