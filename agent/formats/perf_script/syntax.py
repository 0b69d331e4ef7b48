"""The parts of a line of `perf script` text, once single spaces separate its words.

Which parts perf prints depends on its -F option.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from ...binaries.names import is_cold, origin, readable
from ...model.call_events import Frame
from ...runtimes.registry import classified

_TIME = r"(?P<seconds>\d{1,10})\.(?P<fraction>\d{1,9})"
_FLAGS = re.ASCII | re.IGNORECASE
EVENT = re.compile(
    # A name may itself look like a thread and a time, so the longest that the kernel allows wins.
    r"(?:(?P<name>.{1,15}|.{16,64}?) )?(?:(?P<pid>-?\d{1,9})/)?(?P<tid>-?\d{1,9}) "
    rf"(?:\[(?P<cpu>-?\d{{1,5}})\] )?(?:[KUHGMES]{{1,4}} )?{_TIME}: ?"
    r"(?:(?P<period>\d{1,19}) (?=\S+:(?: |$)))?(?:(?P<event>\S+):(?: |$))?(?P<rest>.*)",
    _FLAGS,
)
TRACE_ERROR = re.compile(
    rf"instruction trace error type \d+ time (?:{_TIME}|0) .{{0,80}}?"
    r"pid (?P<pid>-?\d{1,9}) tid (?P<tid>-?\d{1,9}) "
    r"ip (?:0x)?(?P<ip>[\da-f]{1,16}) code (?P<code>\d{1,5})",
    _FLAGS,
)
_KINDS = "call|return|jcc|jmp|int|iret|syscall|sysret|async|hw int|tx abrt|vmentry|vmexit"
BRANCH = re.compile(
    rf"(?:tr (?P<edge>strt|end) )?(?:(?P<kind>{_KINDS})(?:/\S*+)? )?(?:\(\w*\) )?"
    r"(?P<source>.+?) => (?P<target>.+)",
    _FLAGS,
)
SIDE_BAND = re.compile(
    r"PERF_RECORD_(?:(?P<lost>LOST)|SWITCH\w* (?P<way>IN|OUT)(?P<preempted> preempt)?)?", _FLAGS
)
SOURCE_LINE = re.compile(r"\S*(?::\d+|\[[\da-f]+\])(?: \(inlined\))?", _FLAGS)
_ADDRESS = re.compile(r"(?:0x)?([\da-f]{1,16})(?: (.*))?", _FLAGS)
_OFFSET = re.compile(r"\+0x([\da-f]+)$", _FLAGS)
# With -F +addr, the address of the data and perhaps its symbol come before the instruction's.
_DATA_ADDRESS = re.compile(r"[\da-f]{1,16}(?: .*?\))? (?=[\da-f]{1,16} [^(])", _FLAGS)
_VERSION = re.compile(r"@@?(?!plt$)[A-Z_][\w.]*$")


class Location(NamedTuple):
    address: int
    frame: Frame
    at_start: bool


def nanoseconds(match: re.Match[str]) -> int:
    return int(match["seconds"] + match["fraction"].ljust(9, "0")) if match["seconds"] else 0


@lru_cache(maxsize=256)
def event_name(label: str) -> str:
    """As `--events` spells it: without a rate, modifiers or a hybrid CPU's PMU."""
    name = re.sub(r"(?<=[/,])(period|freq)=\w+,?", "", label.lower()).replace(",/", "/")
    name = re.sub(r"(:|(?<=/))[ukhigpsdwe]{1,8}$", "", name).removesuffix("//")
    return re.sub(r"^cpu\w*/([\w.:-]+?)(:[ukhp]+)?/$", r"\1", name) or label


def sample_location(text: str) -> Location | None:
    data = _DATA_ADDRESS.match(text)
    return location(text[data.end() :] if data else text)


@lru_cache(maxsize=1 << 14)
def location(text: str) -> Location | None:
    """`ADDRESS SYMBOL+OFFSET (FILE)`, where all but the address may be missing."""
    if not (match := _ADDRESS.fullmatch(text)):
        return None
    symbol, file = _split_file(match[2] or "")
    offset = _OFFSET.search(symbol)
    symbol = _VERSION.sub("", symbol[: offset.start()] if offset else symbol)
    if not symbol or symbol.lower() == "[unknown]":
        # The text does not say where the function starts, so a file's nameless ones are as one.
        file = file.removesuffix(" (deleted)").rpartition("/")[2]
        name = f"[{file.strip('[]')}]" if file and file.lower() != "[unknown]" else "[unknown]"
        return Location(int(match[1], 16), classified(Frame(name), file), False)
    at_start = bool(offset and not int(offset[1], 16)) and not is_cold(symbol)
    return Location(int(match[1], 16), classified(Frame(readable(origin(symbol))), file), at_start)


def _split_file(text: str) -> tuple[str, str]:
    """Both a symbol and a path can hold brackets and spaces, but only the file follows " ("."""
    depth = 0
    for at in range(len(text) - 1, -1, -1):
        depth += (text[at] == ")") - (text[at] == "(")
        if depth <= 0:
            if text[at] == "(" and (not at or text[at - 1].isspace()):
                return text[:at].rstrip(), text[at + 1 : -1]
            break
    return text, ""
