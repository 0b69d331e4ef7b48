"""Fills in the template."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from ..report.causes import doing
from ..report.groups import TriggerGroup
from ..resource import version
from ..terminal.causes import basis, percentage, plural
from ..terminal.words import duration
from .data import PageData

_CAUSES_IN_VIEW = 8  # for each trigger; the rest are a click away


def render(triggers: Sequence[TriggerGroup], data: PageData) -> str:
    template, style, script = (
        (files(__package__) / f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        duration=duration, percentage=percentage, plural=plural, doing=doing, basis=basis
    )
    return environment.from_string(template).render(
        triggers=triggers,
        in_view=_CAUSES_IN_VIEW,
        data=data,
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
        version=version(),
    )


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
