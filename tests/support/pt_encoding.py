"""Writes the Intel PT packets that a CPU would for a list of steps, with libipt's encoder."""

import ctypes
import struct
from collections import deque
from enum import IntEnum

from iced_x86 import FlowControl, Mnemonic, OpKind

from tailsnap.agent.model.snapshot import PtRecording

TSC_PER_NS = 2
TSC_PER_CTC = 100
TSC_PER_STEP = 10
TSC_IN_KERNEL = 2_000
# Past the 56 bits that packets hold.
FIRST_TSC = (1 << 56) + 5_000_000_000
TIME_ZERO = -(1 << 55) % 2**64
PSB = b"\x02\x82" * 8
UPROBES_PAGE = 0x7FFF_FFFF_E000
KERNEL_ENTRY = 0xFFFF_FFFF_8100_0080
CONFIGS = {"low": 0x300E601, "normal": 0x3082603, "high": 0x3082E03}
_CYC, _NORETCOMP, _BUS_RATIO = 1 << 1, 1 << 11, 20
_EMULATED = (FlowControl.CONDITIONAL_BRANCH, FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CALL)

Packet = IntEnum(
    "Packet",
    "PAD PSB PSBEND FUP TIP PGE PGD TNT TNT64 MODE PIP VMCS CBR TSC TMA MTC CYC STOP OVF",
    start=2,
)


def to_time(tsc):
    return (tsc // TSC_PER_NS + TIME_ZERO) % 2**64


def to_tsc(time):
    return (time - TIME_ZERO) % 2**64 * TSC_PER_NS


def recording(buffers, resolution="low", **more):
    fields = {
        "pmu_type": 8,
        "config": CONFIGS[resolution],
        "cpu_model": (6, 0x55, 4),
        "time_shift": 31,
        "time_mult": 2**31 // TSC_PER_NS,
        "time_zero": TIME_ZERO,
        "reference": FIRST_TSC,
        "tsc_ctc_ratio": (2 * TSC_PER_CTC, 2),
        "max_nonturbo_ratio": _BUS_RATIO,
    }
    return PtRecording(tuple(buffers), **fields | more)


class _Libipt:
    def __init__(self):
        self._library = ctypes.CDLL("libipt.so.2")
        self._library.pt_alloc_encoder.restype = ctypes.c_void_p
        self._scratch = ctypes.create_string_buffer(32)
        begin = ctypes.addressof(self._scratch)
        # A shorter pt_config is an older one, whose later fields libipt takes to be zero.
        config = struct.pack("3Q", 24, begin, begin + 32)
        self._encoder = ctypes.c_void_p(self._library.pt_alloc_encoder(config))

    def encode(self, kind, payload):
        self._library.pt_enc_sync_set(self._encoder, ctypes.c_uint64(0))
        size = self._library.pt_enc_next(self._encoder, struct.pack("I4x16s", kind, payload))
        assert size > 0, f"libipt refused {kind.name}: {size}"
        return self._scratch.raw[:size]


class Stream:
    """One buffer. `times` has the true time of each step that was given to it."""

    def __init__(self, resolution="low", tsc=FIRST_TSC, psb_every=2048, defer=False, kernel=False):
        self.data, self.times, self.tsc = bytearray(), [], tsc
        self._config, self._psb_every = CONFIGS[resolution], psb_every
        self._defer, self._kernel = defer, kernel
        self.mtc_period = TSC_PER_CTC << (self._config >> 14 & 0xF)
        self._libipt = _Libipt()
        self._bits, self._deferred, self._returns = [], [], deque(maxlen=64)
        self._last_ip, self._last_psb, self._last_cyc = 0, 0, tsc
        self.synchronize(None)

    def run(self, steps, *, probes=(), interrupt_every=0, lost=(), wake_at=None):
        """Tracing is on for the steps alone. The indexes in `lost` fall to an overflow.

        `wake_at` maps a step's index to the TSC at which the kernel returns from it.
        """
        self._returns.clear()
        self._address(Packet.PGE, steps[0].ip)
        for index, step in enumerate(steps):
            if index not in lost:
                if index - 1 in lost:
                    self._overflow(step.ip)
                if len(self.data) - self._last_psb > self._psb_every:
                    self.synchronize(step.ip)
                if interrupt_every and index % interrupt_every == interrupt_every - 1:
                    self._enter_kernel(step.ip, step.ip)
            self.wait_until(self.tsc + TSC_PER_STEP, silently=index in lost)
            self.times.append(to_time(self.tsc))
            wake = wake_at and wake_at.get(index)
            if index in lost:
                continue
            if not step.instruction:
                self._enter_kernel(step.ip, step.then, wake)
            elif step.ip in probes:
                self._uprobe(step, wake)
            else:
                self._execute(step, wake)
        self._address(Packet.FUP, steps[-1].then)
        self._address(Packet.PGD, None)
        return self

    def wait_until(self, tsc, silently=False):
        period = self.mtc_period
        if tsc - self.tsc > 64 * period and not silently:
            self._flush()
            self.tsc = tsc  # as when a thread comes back to a CPU
            self._timestamp()
        for tick in () if silently else range(self.tsc // period + 1, tsc // period + 1):
            self._flush()
            self.tsc = tick * period
            self._packet(Packet.MTC, "B", tick & 0xFF, timed=True)
        self.tsc = max(self.tsc, tsc)

    def synchronize(self, ip):
        self._flush()
        self._last_psb, self._last_ip = len(self.data), 0
        self._returns.clear()
        self._packet(Packet.PSB)
        self._timestamp()
        self._packet(Packet.CBR, "B", _BUS_RATIO)
        self._packet(Packet.MODE, "II", 0, 1)
        if ip:
            self._address(Packet.FUP, ip)
        self._packet(Packet.PSBEND)

    def _execute(self, step, wake=None):
        instruction, flow = step.instruction, step.instruction.flow_control
        if instruction.mnemonic == Mnemonic.SYSCALL:
            self._enter_kernel(None, step.then, wake)
        elif flow == FlowControl.CONDITIONAL_BRANCH:
            self._bit(step.then != instruction.next_ip)
        elif step.is_return:
            expected = self._returns.pop() if self._returns else None
            if expected == step.then and not self._config & _NORETCOMP:
                self._bit(True)
            else:
                self._address(Packet.TIP, step.then)
        elif flow in (FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL):
            if self._defer and self._bits:
                self._deferred.append(step.then)
            else:
                self._address(Packet.TIP, step.then)
        if step.is_call and step.then != instruction.next_ip:
            self._returns.append(instruction.next_ip)

    def _uprobe(self, step, wake):
        """The kernel emulates a few instructions, and steps a copy of any other."""
        instruction = step.instruction
        push = instruction.mnemonic == Mnemonic.PUSH and instruction.op0_kind == OpKind.REGISTER
        if push or instruction.flow_control in _EMULATED:
            self._enter_kernel(step.ip, step.then, wake)
            return
        self._enter_kernel(step.ip, UPROBES_PAGE, wake)
        self._execute(step)
        if step.is_call:
            self._returns[-1] = UPROBES_PAGE + instruction.len
        straight = instruction.flow_control == FlowControl.NEXT
        self._enter_kernel(UPROBES_PAGE + instruction.len if straight else step.then, step.then)

    def _enter_kernel(self, interrupted, back_to, wake=None):
        if interrupted:
            self._address(Packet.FUP, interrupted)
        if self._kernel:
            self._address(Packet.TIP, KERNEL_ENTRY)
            self._bit(True)
            self._address(Packet.TIP, KERNEL_ENTRY + 0x1000)
        else:
            self._address(Packet.PGD, None)
        self.wait_until(wake or self.tsc + TSC_IN_KERNEL)
        self._address(Packet.TIP if self._kernel else Packet.PGE, back_to)

    def _overflow(self, ip):
        self._bits, self._deferred, self._last_ip = [], [], 0
        self._returns.clear()
        self._packet(Packet.OVF, timed=True)
        self._timestamp()
        self._address(Packet.FUP, ip)

    def _timestamp(self):
        self._packet(Packet.TSC, "Q", self.tsc % 2**56, timed=True)
        ctc, fast = divmod(self.tsc, TSC_PER_CTC)
        self._packet(Packet.TMA, "HH", ctc & 0xFFFF, fast)

    def _bit(self, taken):
        self._bits.append(taken)
        if len(self._bits) == 6:
            self._flush()

    def _flush(self):
        bits, deferred, self._bits, self._deferred = self._bits, self._deferred, [], []
        if bits:
            payload = sum(bit << place for place, bit in enumerate(reversed(bits)))
            self._packet(Packet.TNT, "B7xQ", len(bits), payload, timed=True)
        for ip in deferred:
            self._address(Packet.TIP, ip)

    def _address(self, kind, ip):
        self._flush()
        form = 0
        if ip is not None:
            changed = ip ^ self._last_ip
            form, self._last_ip = 1 if changed < 2**16 else 2 if changed < 2**32 else 3, ip
        self._packet(kind, "I4xQ", form, (ip or 0) % 2 ** (16 * form), timed=kind != Packet.FUP)

    def _packet(self, kind, layout="", *values, timed=False):
        if timed and self._config & _CYC and self.tsc > self._last_cyc:
            self.data += self._libipt.encode(
                Packet.CYC, struct.pack("Q", self.tsc - self._last_cyc)
            )
            self._last_cyc = self.tsc
        self.data += self._libipt.encode(kind, struct.pack(layout, *values))
