"""From the C sources to maps and instructions, by way of a short-lived bcc process."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .allocation import CompiledMap
from .btf import kernel_offsets, other_field_macros, preempt_count_macros
from .compile_child import NO_BCC
from .direct_loads import direct_load_macros, linked
from .errors import BccMissingError, BpfError

_HERE = Path(__file__).parent
_SOURCES = (
    *("maps", "slots", "x86_64", "runtimes", "stacks", "strands"),
    *("records", "sections", "lbr", "counters"),
    *("descriptors", "syscalls_x86_64", "wait_targets", "throttling", "long_waits", "holders"),
    *("arguments", "wait_ends", "normal"),
    "thread_context",
    *("endings", "calls", "entry_points", "landings", "gate", "ticks", "waits", "coroutines"),
    *("runtimes/go_x86_64", "runtimes/go_stacks", "runtimes/go_connections"),
    *("runtimes/go", "runtimes/go_headers", "runtimes/go_replies"),
    *("runtimes/cpython_x86_64", "runtimes/cpython", "runtimes/hotspot"),
    *("hooked_calls", "polls_x86_64", "stalls"),
)
_SYSTEM_PYTHON = "/usr/bin/python3"
_MAP = re.compile(r"^BPF_(?:TABLE\((?:[^,]+, ){3}|\w+\()(\w+)", re.MULTILINE)
_HOLDER_OF_MAPS = re.compile(r'^BPF_ARRAY_OF_MAPS\((\w+), "(\w+)"', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Compiled:
    maps: Mapping[str, CompiledMap]
    code: Mapping[str, bytes]
    map_names: Mapping[int, str]  # by the compiler's own descriptors, which the code refers to

    def map_fd(self, in_code: int) -> int:
        return self.maps[self.map_names[in_code]].fd


def compile_programs(defines: Mapping[str, int]) -> Compiled:
    return _compile(_joined(_SOURCES), defines, {})


def compile_more(base: Compiled, names: Sequence[str], defines: Mapping[str, int]) -> Compiled:
    """Programs that few need. They use the functions and maps of `base`, but not its programs."""
    shared = re.sub(r"(?m)^int ", "static __attribute__((unused)) int ", _joined(_SOURCES))
    return _compile(shared + _joined(names), defines, base.maps)


def _joined(names: Sequence[str]) -> str:
    return "".join(
        f'#line 1 "{name}.c"\n{(_HERE / "src" / f"{name}.c").read_text()}' for name in names
    )


def _compile(source: str, defines: Mapping[str, int], made: Mapping[str, CompiledMap]) -> Compiled:
    offsets = kernel_offsets(sorted(set(re.findall(r"\bOFFSET_(\w+)", source))))
    macros = {**defines, **{f"OFFSET_{field}": offset for field, offset in offsets.items()}}
    macros |= preempt_count_macros() | other_field_macros(source) | direct_load_macros()
    flags = [f"-I{_HERE / 'src'}", *(f"-D{name}={value}" for name, value in macros.items())]
    if os.environ.get("TAILSNAP_WERROR"):
        flags += ["-Wall", "-Wextra", "-Werror"]
    request = json.dumps({"source": source, "flags": flags, "maps": _MAP.findall(source)})
    reply = json.loads(_remembered(request))
    maps, names = {}, {}
    for name, each in reply["maps"].items():
        names[each.pop("fd_in_code")] = name
        maps[name] = made.get(name) or CompiledMap(name, **each)
    for outer, inner in _HOLDER_OF_MAPS.findall(source):
        maps[outer].inner = maps[inner]
    code = {name: linked(bytes.fromhex(text)) for name, text in reply["code"].items()}
    return Compiled(maps, code, names)


def _remembered(request: str) -> str:
    """The tests start Tailsnap hundreds of times, and compiling is most of a start."""
    if not (directory := os.environ.get("TAILSNAP_BPF_CACHE")):
        return _run_compiler(request)
    inputs = [*sorted(_HERE.rglob("*.h")), _HERE / "compile_child.py"]
    key = hashlib.sha256(b"".join([request.encode(), *map(Path.read_bytes, inputs)]))
    path = Path(directory, key.hexdigest())
    if path.exists():
        return path.read_text()
    reply, partial = _run_compiler(request), path.with_suffix(f".{os.getpid()}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(reply)
        partial.rename(path)
    return reply


def _run_compiler(request: str) -> str:
    for interpreter in filter(os.path.exists, dict.fromkeys((sys.executable, _SYSTEM_PYTHON))):
        child = subprocess.run(
            [interpreter, "-I", _HERE / "compile_child.py"],
            input=request,
            capture_output=True,
            text=True,
            env={"BCC_KERNEL_SOURCE": str(_HERE / "kernel")},
            check=False,
        )
        if not child.returncode:
            return child.stdout
        if child.returncode != NO_BCC:
            report = child.stderr.strip() or f"exit status {child.returncode}"
            raise BpfError(f"bcc failed: {report}")
    raise BccMissingError
