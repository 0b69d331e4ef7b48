"""An argument of the call, kept as a span attribute: `--attribute NAME=EXPR`."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto

from ..errors import InputError

MAX_ARGUMENTS = 4
MAX_DEREFERENCES = 3
RESULT = -1  # in place of an argument's index


class Form(StrEnum):
    INTEGER = auto()
    C_STRING = auto()  # the value points to text
    COUNTED = auto()  # it does too, and the next register has the length
    COUNTED_AT = auto()  # it points to a pointer and a length
    REPLY = auto()  # a runtime reads it from a pair of registers, as `loads` and `offset` tell it
    NOTHING = auto()  # this probe does not read it


@dataclass(frozen=True, slots=True)
class Argument:
    """Take argument `index`; for each of `loads`, add it and read a pointer; then add `offset`."""

    name: str
    index: int  # 0 to 5, or RESULT
    loads: tuple[int, ...] = ()
    offset: int = 0
    form: Form = Form.INTEGER
    at_return: bool = False  # memory is read when the call ends
    is_field: bool = False  # of a request, so its bytes go to the sandbox and not into a span


_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,127}")
_RESERVED = re.compile(r"tailsnap\..*|thread\.(id|name)|code\.(stacktrace|function|file|line).*")
_EXPRESSION = re.compile(r"([*(]{0,16})(?:arg([0-9]{1,2})|ret)(.*)")
_STEP = re.compile(r"\)|[+-](?:0x[0-9a-f]{1,8}|[0-9]{1,10})")
_EXAMPLES = "Write arg0, *(arg0+8), cstr(*(arg0+8)), gostr(arg1), ret or cstr(arg1)@return."


def parse_argument(text: str) -> Argument:
    name, equals, expression = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f'"{text}" is not NAME=EXPR', "Write it like query=cstr(arg0).")
    if not _NAME.fullmatch(name):
        raise InputError(
            f'"{name}" cannot name an attribute',
            'Use up to 128 letters, digits, "_", "." and "-", starting with a letter.',
        )
    if _RESERVED.fullmatch(name):
        raise InputError(f'Tailsnap sets the attribute "{name}" itself', "Choose another name.")

    compact = "".join(expression.lower().split())
    at_return, compact = compact.endswith("@return"), compact.removesuffix("@return")
    string = re.fullmatch(r"(cstr|gostr)\((.*)\)", compact)
    if not (value := _value(string[2] if string else compact)):
        raise InputError(f'"{expression}" is not an expression for an argument', _EXAMPLES)
    index, (*loads, offset) = value
    if index > 5:
        raise InputError(f"arg{index} cannot be read", "Choose from arg0 to arg5.")
    if len(loads) > MAX_DEREFERENCES:
        raise InputError(
            f'"{expression}" follows {len(loads)} pointers', f"Follow {MAX_DEREFERENCES} at most."
        )
    if any(abs(distance) >= 1 << 31 for distance in (*loads, offset)):
        raise InputError(f'an offset in "{expression}" is too large', "Keep it under 2 GiB.")
    if name == "traceparent" and not string:
        raise InputError("traceparent must be text", f"Write traceparent=cstr({expression}).")
    form = _form(string[1], string[2]) if string else Form.INTEGER
    return Argument(name, index, tuple(loads), offset, form, at_return or index == RESULT)


def _form(function: str, operand: str) -> Form:
    if function == "cstr":
        return Form.C_STRING
    return Form.COUNTED if operand.strip("()").isalnum() else Form.COUNTED_AT


def _value(text: str) -> tuple[int, list[int]] | None:
    """The argument's index, and what is added before each load and at the end."""
    if not (match := _EXPRESSION.fullmatch(text)):
        return None
    pending, steps = list(match[1]), _STEP.findall(match[3])
    if "".join(steps) != match[3]:
        return None
    offsets = [0]
    for step in (*steps, "+0"):
        while pending[-1:] == ["*"]:  # as in C, it binds more tightly than a sum
            pending.pop()
            offsets.append(0)
        if step != ")":
            offsets[-1] += int(step, 16 if "x" in step else 10)
        elif pending:
            pending.pop()
        else:
            return None
    return None if pending else (int(match[2] or RESULT), offsets)
