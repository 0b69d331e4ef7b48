"""From the C sources to maps and instructions, by way of a short-lived bcc process."""

import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .btf import kernel_offsets, preempt_count_macros
from .compile_child import NO_BCC
from .errors import BccMissingError, BpfError

_HERE = Path(__file__).parent
_SOURCES = (
    *("maps", "x86_64", "runtimes", "stacks", "strands", "records", "arguments", "wait_ends"),
    *("endings", "calls", "landings", "gate", "ticks", "waits", "coroutines"),
    *("runtimes/go_x86_64", "runtimes/go_stacks", "runtimes/go"),
)
_SYSTEM_PYTHON = "/usr/bin/python3"
_MAP = re.compile(r"^BPF_(?:TABLE\((?:[^,]+, ){3}|\w+\()(\w+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class CompiledMap:
    fd: int
    fd_in_code: int  # the compiler's own descriptor, which the instructions refer to
    key_size: int
    value_size: int


@dataclass(frozen=True, slots=True)
class Compiled:
    maps: Mapping[str, CompiledMap]
    code: Mapping[str, bytes]


def compile_programs(defines: Mapping[str, int]) -> Compiled:
    source = "".join(
        f'#line 1 "{name}.c"\n{(_HERE / "src" / f"{name}.c").read_text()}' for name in _SOURCES
    )
    offsets = kernel_offsets(set(re.findall(r"\bOFFSET_(\w+)", source)))
    macros = {**defines, **{f"OFFSET_{field}": offset for field, offset in offsets.items()}}
    macros |= preempt_count_macros()
    flags = [f"-I{_HERE / 'src'}", *(f"-D{name}={value}" for name, value in macros.items())]
    if os.environ.get("TAILSNAP_WERROR"):
        flags += ["-Wall", "-Wextra", "-Werror"]
    request = json.dumps({"source": source, "flags": flags, "maps": _MAP.findall(source)})
    for interpreter in dict.fromkeys((sys.executable, _SYSTEM_PYTHON)):
        if os.path.exists(interpreter) and (compiled := _run_compiler(interpreter, request)):
            return compiled
    raise BccMissingError


def _run_compiler(interpreter: str, request: str) -> Compiled | None:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        child = subprocess.run(
            [interpreter, "-I", _HERE / "compile_child.py", str(theirs.fileno())],
            input=request,
            capture_output=True,
            text=True,
            pass_fds=[theirs.fileno()],
            env={"BCC_KERNEL_SOURCE": str(_HERE / "kernel")},
            check=False,
        )
        if child.returncode == NO_BCC:
            return None
        if child.returncode:
            report = child.stderr.strip() or f"exit status {child.returncode}"
            raise BpfError(f"bcc failed: {report}")
        reply = json.loads(child.stdout)
        _, fds, _, _ = socket.recv_fds(ours, 1, len(reply["maps"]))
    if len(fds) < len(reply["maps"]):  # the kernel drops those that we have no room for
        for fd in fds:
            os.close(fd)
        raise BpfError("out of file descriptors for the BPF maps; raise ulimit -n")
    for fd in fds:
        os.set_inheritable(fd, False)
    return Compiled(
        {
            name: CompiledMap(fd, *described)
            for fd, (name, described) in zip(fds, reply["maps"].items(), strict=True)
        },
        {name: bytes.fromhex(code) for name, code in reply["code"].items()},
    )
