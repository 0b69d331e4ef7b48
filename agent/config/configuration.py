"""The agent's configuration file."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ...exporters.errors import SettingsError
from ...exporters.outputs import ExportSettings, check_settings
from ..errors import InputError
from .address import parse_address
from .annotation import AnnotationPolicy, read_policy
from .callgraph_mode import parse_callgraph_mode
from .consistency import consistent_capture
from .document import MAX_BYTES, MAX_TEXT, parse_document
from .event_spec import EventSpec, parse_events
from .one_line import one_line
from .rule import RULE_KEYS, Rule, read_limits, read_match, read_trigger
from .section import Section, Value, parse_boolean
from .settings import (
    DEFAULT_MAX_SPANS,
    MAX_TRIGGERS,
    CaptureSettings,
    Limits,
    parse_max_spans,
    parse_otlp_protocol,
)
from .size import parse_size
from .timer_resolution import TimerResolution, parse_timer_resolution

DEFAULT_LIMITS = Limits(traces_per_minute=30, overhead=0.02)

_SECTIONS = ("version", "triggers", "capture", "limits", "export", "metrics", "kubernetes")
_CAPTURE_KEYS = (
    "sampling",
    "callgraph_mode",
    "events",
    "timer_resolution",
    "snapshot_size",
    "include_kernel",
    "all_frames",
    "max_spans",
    "debug_perf",
    "working_directory",
)
_EXPORT_KEYS = (
    "otlp_endpoint",
    "otlp_protocol",
    "output",
    "queue_size",
    "spool_directory",
    "spool_size",
)


@dataclass(frozen=True, slots=True)
class Configuration:
    rules: tuple[Rule, ...]
    capture: CaptureSettings
    export: ExportSettings
    metrics_address: str | None
    annotations: AnnotationPolicy | None  # None when pods may not add triggers


def read_file(path: Path) -> bytes:
    """No more than it takes to tell that the file is too large."""
    try:
        # Opened without blocking, or a FIFO with no writer would hang the agent.
        with open(path, "rb", opener=lambda name, how: os.open(name, how | os.O_NONBLOCK)) as file:
            os.set_blocking(file.fileno(), True)
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}", "Give --config the path of a YAML file."
        ) from None


def parse_configuration(data: bytes, source: str) -> Configuration:
    root = Value(parse_document(data, source), source)
    # Before the other keys, which a later version may have changed.
    for key, value in root.pairs().items():
        if key.lower() == "version":
            value.parse(_check_version)
    top = Section(root, _SECTIONS)
    top.require("version", "1")

    capture = top.section("capture", _CAPTURE_KEYS)
    limits = read_limits(top, DEFAULT_LIMITS)
    max_spans = capture.get("max_spans", parse_max_spans, DEFAULT_MAX_SPANS)
    return Configuration(
        _rules(top, limits, max_spans),
        _capture(capture),
        _export(top.section("export", _EXPORT_KEYS)),
        top.section("metrics", ("address",)).get("address", parse_address, None),
        read_policy(top.section("kubernetes", ("annotations",)), limits, max_spans),
    )


def _check_version(text: str) -> None:
    if text not in ("1", "1.0"):
        raise InputError(f'version "{text}" is unknown', 'This Tailsnap reads "version: 1".')


def _rules(top: Section, limits: Limits, max_spans: int) -> tuple[Rule, ...]:
    items = top.entries["triggers"].items() if "triggers" in top.entries else []
    if len(items) > MAX_TRIGGERS:
        raise items[MAX_TRIGGERS].error("too many triggers", f"Give {MAX_TRIGGERS} at most.")
    rules: dict[str, Rule] = {}
    for item in items:
        entry = Section(item, RULE_KEYS, keep_blanks=True)
        trigger = read_trigger(entry, limits, max_spans)
        if trigger.name in rules and not entry.entries.keys() & {"name", "function"}:
            trigger = replace(trigger, name=f"{trigger.name}/{len(rules) + 1}")
        if trigger.name in rules or trigger.name.startswith("pod:"):
            raise entry.entries.get("name", item).error(
                f'the name "{trigger.name}" is taken', "Give each trigger a name of its own."
            )
        match = read_match(entry.require("match", "{executable: redis-server}"))
        rules[trigger.name] = Rule(trigger, match)
    return tuple(rules.values())


def _capture(section: Section) -> CaptureSettings:
    capture = CaptureSettings(
        sampling=section.get("sampling", parse_boolean, False),
        callgraph_mode=section.get("callgraph_mode", parse_callgraph_mode, None),
        events=_events(section),
        timer_resolution=section.get("timer_resolution", parse_timer_resolution, TimerResolution()),
        snapshot_size=section.get("snapshot_size", parse_size, None),
        include_kernel=section.get("include_kernel", parse_boolean, False),
        all_frames=section.get("all_frames", parse_boolean, False),
        debug_perf=section.get("debug_perf", parse_boolean, False),
        working_directory=section.get("working_directory", _parse_path, Path()),
    )
    with section.locating():
        return consistent_capture(capture, str)


def _events(section: Section) -> tuple[EventSpec, ...]:
    # Joined first, as YAML splits [cpu/event=0x3c,umask=1/] at the comma.
    text = ",".join(section.each("events", str))
    try:
        return parse_events(text)
    except InputError as error:
        raise section.entries["events"].error(error.cause, error.next_step) from None


def _export(section: Section) -> ExportSettings:
    defaults = ExportSettings()
    if "spool_size" in section.entries and "spool_directory" not in section.entries:
        raise section.entries["spool_size"].error("there is no spool", "Set spool_directory too.")
    export = ExportSettings(
        outputs=section.each("output", _parse_path),
        otlp_endpoint=section.get("otlp_endpoint", str, defaults.otlp_endpoint),
        otlp_protocol=section.get("otlp_protocol", parse_otlp_protocol, defaults.otlp_protocol),
        queue_size=section.get("queue_size", parse_size, defaults.queue_size),
        spool_directory=section.get("spool_directory", _parse_path, defaults.spool_directory),
        spool_size=section.get("spool_size", parse_size, defaults.spool_size),
        daemon=True,
    )
    # One more setting each time, so that an error has the line of the one that brought it.
    for key, part in (
        ("otlp_endpoint", replace(export, outputs=(), spool_directory=None)),
        ("output", replace(export, spool_directory=None)),
        ("spool_directory", export),
    ):
        try:
            check_settings(part)
        except SettingsError as error:
            if key not in section.entries:  # it is about an OTEL_* variable
                raise InputError(error.cause, error.next_step) from None
            raise section.entries[key].error(error.cause, error.next_step) from None
    return export


def _parse_path(text: str) -> Path:
    return Path(os.path.expanduser(one_line(text, "the path", MAX_TEXT)))
