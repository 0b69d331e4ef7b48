"""Explains why a function in a script, or in any code that an interpreter runs, is no trigger."""

import re

from ..config.trigger_spec import AUTO_REQUEST, SpecKind, TriggerSpec
from ..errors import InputError, TailsnapError

_SCRIPT = re.compile(r".*\.(?:py[cwz]?|[cm]?[jt]s|java|jar|class|kt|rb|lua|php|pl)")
_INSTEAD = f"To time each request, use --trigger {AUTO_REQUEST.text}."


def refuse_script(spec: TriggerSpec) -> None:
    """No process ever maps one as code, so waiting for it would be in vain."""
    for name in (spec.library, spec.name if spec.kind is SpecKind.LINE else ""):
        if _SCRIPT.fullmatch(name):
            cause = f"{spec.text} cannot be a trigger: {name} has no machine code to probe"
            raise InputError(cause, _INSTEAD, reason="unprobeable")


def with_language(error: TailsnapError, spec: TriggerSpec, language: str) -> TailsnapError:
    """For a function that was not found in a process that runs an interpreter."""
    advice = f"A {language} function cannot be a trigger. {_INSTEAD}"
    # A near miss of a native function, or a library that is yet to come, may be what was meant.
    if spec.library or error.next_step.startswith("did you mean"):
        advice = f"{advice}\n  For native code: {error.next_step}"
    return InputError(error.cause, advice, reason=error.reason)
