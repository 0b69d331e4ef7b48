"""A trigger and the processes that get it: one entry of `triggers`."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from ..errors import InputError
from .argument import Argument, parse_argument
from .consistency import consistent_trigger
from .duration import parse_positive_duration
from .number import parse_count, parse_percentage
from .one_line import one_line
from .section import Section, Value
from .settings import THRESHOLD_KEYS, ExitProbe, Limits, Trigger, parse_exit_probe, parse_max_spans
from .threshold import Threshold, parse_threshold
from .trigger_spec import AUTO_REQUEST, parse_trigger_spec

MAX_GLOB = 256
MAX_GLOBS = 64
MAX_NAME = 128
MATCH_KEYS = ("executable", "namespace", "labels", "container", "unit", "cgroup")
RULE_KEYS = (
    "name",
    "match",
    "function",
    "slower_than",
    "until",
    "still_running_after",
    "exit_probe",
    "attribute",
    "max_spans",
    "limits",
)


@dataclass(frozen=True, slots=True)
class Match:
    """Every key given must hold, by any one of its globs."""

    executable: tuple[str, ...] = ()
    namespace: tuple[str, ...] = ()
    labels: tuple[tuple[str, str], ...] = ()
    container: tuple[str, ...] = ()
    unit: tuple[str, ...] = ()
    cgroup: tuple[str, ...] = ()
    pod_uid: str = ""  # confines a trigger from an annotation to its pod

    @property
    def needs_pod(self) -> bool:
        return bool(self.namespace or self.labels or self.pod_uid)


@dataclass(frozen=True, slots=True)
class Rule:
    trigger: Trigger
    match: Match


def read_trigger(entry: Section, limits: Limits, max_spans: int) -> Trigger:
    """`limits` and `max_spans` apply unless the entry has its own."""
    spec = AUTO_REQUEST
    if "function" in entry.entries or not entry.entries.keys() & THRESHOLD_KEYS:
        spec = entry.require("function", "handle_request").parse(parse_trigger_spec)
    threshold = entry.get("slower_than", parse_threshold, Threshold())
    trigger = Trigger(
        entry.get("name", _parse_name, spec.text),
        spec,
        threshold.slower_than,
        entry.each("until", parse_trigger_spec),
        entry.get("still_running_after", parse_positive_duration, None),
        entry.get("exit_probe", parse_exit_probe, ExitProbe.AUTO),
        _arguments(entry.entries["attribute"]) if "attribute" in entry.entries else (),
        entry.get("max_spans", parse_max_spans, max_spans),
        read_limits(entry, limits),
        threshold.quantile,
    )
    with entry.locating():
        return consistent_trigger(trigger, str)


def read_limits(parent: Section, defaults: Limits) -> Limits:
    limits = parent.section("limits", ("traces_per_minute", "overhead"))
    return Limits(
        limits.get(
            "traces_per_minute",
            lambda text: None if text.lower() == "unlimited" else parse_count(text),
            defaults.traces_per_minute,
        ),
        limits.get(
            "overhead",
            lambda text: None if text.lower() == "unlimited" else parse_percentage(text),
            defaults.overhead,
        ),
    )


def read_match(value: Value, keys: Collection[str] = MATCH_KEYS) -> Match:
    # A key that a template left empty must not widen the match.
    section = Section(value, keys, keep_blanks=True)
    for entry in section.entries.values():
        if not entry.node.value:
            raise entry.error("there is no value", "Give one, or remove the key.")
        if len(entry.items()) > MAX_GLOBS:
            raise entry.error("the list is too long", f"Give {MAX_GLOBS} at most.")
    if not section.entries:
        raise value.error("this would match every process", 'Add a key, such as "executable".')
    labels = section.entries["labels"].pairs() if "labels" in section.entries else {}
    return Match(
        section.each("executable", _parse_executable),
        section.each("namespace", parse_glob),
        tuple(sorted((key, _label(label)) for key, label in labels.items())),
        section.each("container", parse_glob),
        section.each("unit", parse_glob),
        section.each("cgroup", parse_glob),
    )


def parse_glob(text: str) -> str:
    return one_line(text, "the name or glob", MAX_GLOB)


def _parse_executable(text: str) -> str:
    if "/" in text and not text.startswith(("/", "*")):
        raise InputError(
            f'"{text}" is a relative path', "Give the file's name alone, or its path from /."
        )
    return parse_glob(text)


def _label(value: Value) -> str:
    return "" if value.node.value == "" else value.parse(parse_glob)


def _parse_name(text: str) -> str:
    return one_line(text, "the name", MAX_NAME)


def _arguments(value: Value) -> tuple[Argument, ...]:
    arguments = []
    for item in value.items():
        if isinstance(item.node.value, dict):
            for name, expression in item.pairs().items():
                arguments.append(expression.parse(partial(_parse_named, name)))
        else:
            arguments.append(item.parse(parse_argument))
    return tuple(arguments)


def _parse_named(name: str, expression: str) -> Argument:
    return parse_argument(f"{name}={expression}")
