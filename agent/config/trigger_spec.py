"""Where a probe goes: `--trigger` and `--until`."""

import re
from dataclasses import dataclass
from enum import StrEnum

from ..errors import InputError
from .one_line import one_line

STOP_INDICATOR = "magic_trace_stop_indicator"
MAX_SPEC_LENGTH = 4096


class SpecKind(StrEnum):
    FUNCTION = "function"
    ADDRESS = "addr"
    LINE = "line"
    USDT = "usdt"
    AUTO = "auto"  # Tailsnap works out the probes for each process


@dataclass(frozen=True, slots=True)
class TriggerSpec:
    text: str  # as the user wrote it
    kind: SpecKind
    name: str = ""  # the function, the source file or the USDT probe
    library: str = ""  # a path, or a name such as "libc", "c" or "libc.so.6"
    provider: str = ""
    number: int = 0  # the link-time address, or the line


AUTO_REQUEST = TriggerSpec("auto:request", SpecKind.AUTO, "request")
AUTO_STALL = TriggerSpec("auto:stall", SpecKind.AUTO, "stall")

# The colons of `ns::f` and `f[abi:cxx11]` belong to the function.
_PREFIX = re.compile(r"([^:\[(<]*):(?!:)(.*)")
_KINDS = (SpecKind.ADDRESS, SpecKind.LINE, SpecKind.USDT)
_FORMS = (
    "Write FUNCTION, LIBRARY:FUNCTION, addr:0x1234, line:FILE:N, usdt:PROVIDER:NAME, "
    "auto:request or auto:stall."
)


def parse_trigger_spec(text: str) -> TriggerSpec:
    text = text.strip()
    if text == ".":
        text = STOP_INDICATOR
    one_line(text, "this is not a trigger: it", MAX_SPEC_LENGTH)
    if text == "?":
        raise InputError("there is no interactive picker", "List triggers: tailsnap symbols BINARY")

    library = ""
    prefix, rest = _split(text)
    if prefix and prefix.lower() not in _KINDS:
        library = prefix
        prefix, rest = _split(rest)
    if not rest:
        raise InputError(f'"{text}" is not a trigger', _FORMS)

    for spec in (AUTO_REQUEST, AUTO_STALL):
        if f"{library}:{rest}".lower() == spec.text and prefix is None:
            return spec
    match prefix if prefix is None else prefix.lower():
        case None:
            return TriggerSpec(text, SpecKind.FUNCTION, rest, library)
        case SpecKind.ADDRESS if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", rest):
            return TriggerSpec(text, SpecKind.ADDRESS, library=library, number=int(rest, 16))
        case SpecKind.LINE if line := re.fullmatch(r"(.+):([1-9][0-9]{0,8})", rest):
            return TriggerSpec(text, SpecKind.LINE, line[1], library, number=int(line[2]))
        case SpecKind.USDT if probe := re.fullmatch(r"([^:\s]+):([^:\s]+)", rest):
            return TriggerSpec(text, SpecKind.USDT, probe[2], library, provider=probe[1])
    raise InputError(f'"{text}" is not a trigger', _FORMS)


def _split(text: str) -> tuple[str | None, str]:
    match = _PREFIX.fullmatch(text)
    return (match[1].strip(), match[2].strip()) if match else (None, text)
