"""Any JIT compiler that lists its code in /tmp/perf-PID.map."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from ...exporters.text import printable
from ..binaries.binary import Binary
from ..binaries.files import Files
from ..binaries.symbol_lists import ListedSymbol, read_list
from ..model.call_events import Frame
from ..model.interpreter import Interpreter
from ..model.snapshot import Region
from .interface import Code, JitSymbols, Runtime

_LOOK_BACK = 64
_PERF_MAP_LINE = re.compile(
    rb"^(?:\xef\xbb\xbf)?(?:0x)?([0-9a-f]{1,16}) +(?:0x)?([0-9a-f]{1,8}) +([^\r\n]+)\r?\n",
    re.MULTILINE | re.IGNORECASE,
)
# V8 marks each tier of a function differently: `JS:~parse /app/a.js:3:15`, then `JS:*parse ...`.
_JAVASCRIPT = re.compile(
    r"(?:JS|LazyCompile|Function|Script|Eval):[~^+*]?'?(.*?) ?(\S*):(\d{1,9}):\d+"
)
_NODE_START = "_ZN4node5StartEiPPc"
_NODE = re.compile(r"(?:v8|node|cppgc)::|uv_|Builtins?[_:]|(?:BytecodeHandler|Stub|RegExp):")


class PerfMapRuntime(Runtime):
    def interpreter(self, binary: Binary) -> Interpreter | None:
        if not any(each.is_defined for each in binary.dynamic_table.search(_NODE_START)):
            return None
        refusal = "start Node with --perf-basic-prof, which would give JavaScript names"
        flags = ("--perf-basic-prof", "--perf_basic_prof")
        return Interpreter("node", "", refusal=refusal, language="JavaScript", flags=flags)

    def is_internal(self, code: Code) -> bool:
        return code.source.startswith("node:") or bool(_NODE.match(code.name))

    def jit_symbols(self, regions: Sequence[Region], files: Files) -> JitSymbols | None:
        pids = [region.pid for region in regions if region.pid > 0]
        return PerfMap(files.perf_map(pids[-1])) if pids else None


class PerfMap:
    def __init__(self, fd: int | None) -> None:
        self._text = read_list(fd)
        # A JIT reuses memory, so among the entries that cover an address the last one is right.
        entries = _PERF_MAP_LINE.finditer(self._text)
        self._keys = sorted(int(entry[1], 16) << 32 | entry.start() for entry in entries)

    def find(self, address: int) -> ListedSymbol | None:
        after = bisect_right(self._keys, address << 32 | 0xFFFFFFFF)
        nearby = self._keys[max(0, after - _LOOK_BACK) : after]
        for position in sorted((key & 0xFFFFFFFF for key in nearby), reverse=True):
            if entry := _PERF_MAP_LINE.match(self._text, position):
                start, size = int(entry[1], 16), int(entry[2], 16)
                if address < start + size:
                    return ListedSymbol(_jit_frame(entry[3]), start, start + size)
        return None


def _jit_frame(name: bytes) -> Frame:
    text = printable(name, 512)
    if script := _JAVASCRIPT.fullmatch(text):
        return Frame(script[1] or "(anonymous)", script[2], int(script[3]))
    return Frame(text)
