"""Single-steps a real program with ptrace, to learn what it truly executes.

Each thread is stepped from one `int3` to the next.
"""

import ctypes
import os
import signal
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from iced_x86 import Decoder, Instruction, Mnemonic

from tailsnap.agent.model.snapshot import Region, Thread

_TRACEME, _CONT, _SINGLESTEP, _GETREGS, _SETOPTIONS = 0, 7, 9, 12, 0x4200
_TRACE_CLONE, _EXIT_KILL, _ALL_THREADS = 0x8, 0x100000, 0x40000000
_RBP, _RIP, _FLAGS, _RSP = 4, 16, 18, 19  # in user_regs_struct
_ptrace = ctypes.CDLL(None).ptrace
_ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)


class Step(NamedTuple):
    ip: int
    sp: int
    then: int  # the address that ran next
    instruction: Instruction | None  # None when a signal came first
    bp: int = 0
    flags: int = 0

    @property
    def is_call(self):
        made = self.instruction
        return bool(made) and (made.is_call_near or made.is_call_near_indirect)

    @property
    def is_return(self):
        return bool(self.instruction) and self.instruction.mnemonic == Mnemonic.RET


@dataclass(frozen=True)
class Execution:
    program: Path
    pid: int
    steps: dict[int, list[Step]]  # by thread
    regions: tuple[Region, ...]

    @property
    def threads(self):
        return tuple(Thread(self.pid, tid, self.program.name[:15]) for tid in self.steps)

    def functions(self, file=None):
        """The names of a file's functions by their addresses, according to nm."""
        file = file or self.program
        region = next(region for region in self.regions if region.path == str(file))
        fixed = file.read_bytes()[16] == 2  # ET_EXEC
        base = 0 if fixed else region.start - region.offset
        listing = subprocess.check_output(["nm", "--defined-only", file], text=True)
        rows = (line.split(" ", 2) for line in listing.splitlines())
        return {base + int(address, 16): name for address, kind, name in rows if kind in "tT"}


@cache
def step_through(program, *arguments):
    environment = {"GODEBUG": "asyncpreemptoff=1", "GOMAXPROCS": "1"}
    with subprocess.Popen(
        [program, *arguments],
        env=environment,
        stdout=subprocess.DEVNULL,
        process_group=0,
        preexec_fn=lambda: _ptrace(_TRACEME, 0, None, None),
    ) as process:
        try:
            stepper = _Stepper(process.pid)
            stepper.run()
        finally:
            process.kill()
    return Execution(program, process.pid, stepper.steps, stepper.regions)


class _Stepper:
    def __init__(self, pid):
        self.pid, self.steps, self.regions = pid, {}, ()
        self._pending = {}  # for each thread being stepped, where it stands
        self._instructions = {}

    def run(self):
        os.waitpid(self.pid, 0)
        assert _ptrace(_SETOPTIONS, self.pid, None, _TRACE_CLONE | _EXIT_KILL) == 0
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as self._memory:
            _ptrace(_CONT, self.pid, None, None)
            while True:
                tid, status = os.waitpid(-self.pid, _ALL_THREADS)
                if os.WIFSTOPPED(status):
                    passed = self._stopped(tid, os.WSTOPSIG(status), status >> 16)
                    _ptrace(_SINGLESTEP if tid in self._pending else _CONT, tid, None, passed)
                elif tid == self.pid:
                    assert status == 0, f"the program ended with status {status:#x}"
                    return

    def _stopped(self, tid, number, event):
        """The signal to pass on."""
        if event or number == signal.SIGSTOP:
            return 0
        if number != signal.SIGTRAP:
            if tid in self._pending:
                self._pending[tid] = self._pending[tid]._replace(instruction=None)
            return number
        registers = (ctypes.c_uint64 * 27)()
        _ptrace(_GETREGS, tid, None, registers)
        ip, last = registers[_RIP], self._pending.pop(tid, None)
        if last and last.instruction and last.instruction.mnemonic == Mnemonic.INT3:
            self.regions = tuple(executable_regions(self.pid))
            return 0
        # A string instruction traps once for each repeat.
        if last and not (last.ip == ip and last.instruction):
            self.steps.setdefault(tid, []).append(last._replace(then=ip))
        if ip not in self._instructions:
            code = os.pread(self._memory.fileno(), 15, ip)
            self._instructions[ip] = Decoder(64, code, ip=ip).decode()
        self._pending[tid] = Step(
            ip, registers[_RSP], 0, self._instructions[ip], registers[_RBP], registers[_FLAGS]
        )
        return 0


def executable_regions(pid):
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, rights, offset, _, _, *path = line.split(maxsplit=5)
        if "x" in rights and path and path[0].startswith("/"):
            start, end = (int(edge, 16) for edge in span.split("-"))
            yield Region(pid, start, end, int(offset, 16), path[0])


def true_stacks(steps, functions):
    """For each entry to one of `functions`, its step's index and the stack of them.

    The stack pointer alone says which are still open, whether by return, throw or longjmp.
    """
    stack = []
    for index, step in enumerate(steps):
        while stack and step.sp > stack[-1][1]:
            stack.pop()
        if step.ip in functions and step.instruction:
            stack.append((functions[step.ip], step.sp))
            yield index, tuple(name for name, _ in stack)
