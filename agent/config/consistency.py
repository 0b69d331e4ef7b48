"""Settings that are valid alone but not together. Flags and the file share these rules."""

from collections.abc import Callable
from dataclasses import replace

from ..errors import InputError
from .argument import MAX_ARGUMENTS, RESULT
from .settings import CaptureSettings, ExitProbe, Trigger
from .trigger_spec import SpecKind

MAX_UNTIL = 8

Spelling = Callable[[str], str]  # from a key to what the user calls it


class Contradiction(InputError):
    def __init__(self, key: str, cause: str, next_step: str) -> None:
        super().__init__(cause, next_step)
        self.key = key


def consistent_trigger(trigger: Trigger, spell: Spelling) -> Trigger:
    """`trigger` with what its settings imply filled in."""
    if trigger.slower_than is None:
        trigger = replace(trigger, slower_than=trigger.still_running_after)
    threshold, until, exit_probe = spell("slower_than"), spell("until"), spell("exit_probe")
    if trigger.spec.kind is SpecKind.AUTO:
        _check_automatic(trigger, spell)
    if auto := [end.text for end in trigger.until if end.kind is SpecKind.AUTO]:
        raise Contradiction(
            "until", f"{auto[0]} is not one place in the program", f"Give {until} a function."
        )
    if trigger.slower_than is None:
        untimed = f"needs {threshold}: without it calls are not timed"
        next_step = f"Set {threshold} too; 0 traces every call."
        if trigger.until:
            raise Contradiction("until", f"{until} {untimed}", next_step)
        if trigger.exit_probe is not ExitProbe.AUTO:
            raise Contradiction("exit_probe", f"{exit_probe} {untimed}", next_step)
        if late := [each.name for each in trigger.arguments if each.at_return]:
            cause = f'"{late[0]}" is read when the call ends, which {untimed}'
            raise Contradiction("attribute", cause, next_step)
    elif trigger.spec.kind is SpecKind.USDT and not trigger.until:
        raise Contradiction(
            "slower_than",
            f"{trigger.spec.text} is a point in the program, with no return to time",
            f"Name the probe that ends the call with {until}.",
        )
    if trigger.until and trigger.exit_probe is ExitProbe.OVERDUE:
        raise Contradiction(
            "exit_probe",
            f"{exit_probe} overdue catches a function's return, but {until} ends the call",
            "Remove one of them.",
        )
    if trigger.until and any(each.index == RESULT for each in trigger.arguments):
        cause = f"ret is a function's return value, but {until} ends the call"
        raise Contradiction("attribute", cause, "Remove one of them.")
    if len(trigger.until) > MAX_UNTIL:
        raise Contradiction("until", f"too many {until} probes", f"Give {MAX_UNTIL} at most.")
    if any(replace(end, text=trigger.spec.text) == trigger.spec for end in trigger.until):
        raise Contradiction(
            "until", f"{until} names the trigger itself", "Name the probe that ends the call."
        )
    names = [argument.name for argument in trigger.arguments]
    if len(names) > MAX_ARGUMENTS:
        raise Contradiction("attribute", "too many attributes", f"Give {MAX_ARGUMENTS} at most.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise Contradiction("attribute", f'two attributes are named "{twice[0]}"', "Rename one.")
    return trigger


def _check_automatic(trigger: Trigger, spell: Spelling) -> None:
    auto, remove = trigger.spec.text, "Remove it, or name a function to time."
    if trigger.slower_than is None:
        threshold = spell("slower_than")
        raise Contradiction(
            "slower_than", f"{auto} needs {threshold}", f"Set {threshold}, for example to 50ms."
        )
    if trigger.until:
        cause = f"{spell('until')} does not go with {auto}, which finds the end itself"
        raise Contradiction("until", cause, remove)
    if trigger.exit_probe is not ExitProbe.AUTO:
        cause = f"{spell('exit_probe')} does not go with {auto}, which chooses its own probes"
        raise Contradiction("exit_probe", cause, remove)
    if trigger.arguments:
        cause = f"{spell('attribute')} reads a function's arguments, and {auto} names no function"
        raise Contradiction("attribute", cause, remove)


def consistent_capture(capture: CaptureSettings, spell: Spelling) -> CaptureSettings:
    if capture.sampling and capture.timer_resolution.pt_terms:
        raise Contradiction(
            "timer_resolution",
            f"{spell('timer_resolution')} gives Intel PT terms, "
            f"but {spell('sampling')} turns Intel PT off",
            "Give a frequency such as 4000, or low, normal or high.",
        )
    return capture
