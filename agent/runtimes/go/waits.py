"""Why a goroutine was parked. The functions that park it outlast the runtime's own numbering."""

from collections.abc import Sequence
from dataclasses import replace

from ...model.snapshot import Wait, WaitReason

_PARK = ("runtime.gopark", "runtime.goparkunlock")
_POLLER = "runtime.netpollblock"
_CHANNELS = ("runtime.chanrecv", "runtime.chansend", "runtime.selectgo")
_SEMAPHORE = "runtime.semacquire1"
_REASONS = {
    "time.Sleep": WaitReason.TIMER,
    "runtime.timeSleep": WaitReason.TIMER,
    "sync.runtime_notifyListWait": WaitReason.LOCK,
    "runtime.notifyListWait": WaitReason.LOCK,
    "runtime.gcParkAssist": WaitReason.GC,
    "runtime.gcWaitOnMark": WaitReason.GC,
}
_COLLECTOR = ("runtime.gcStart", "runtime.gcMarkDone", "runtime.GC")
# Each selects on what another goroutine reads from a connection, or dials.
_CLIENTS = (
    "net/http.(*persistConn).roundTrip",
    "net/http.(*Transport).getConn",
    "net/http.(*http2ClientConn).roundTrip",
    "net/http.(*http2ClientConn).RoundTrip",
    "golang.org/x/net/http2.(*ClientConn).roundTrip",
)
_BY_SCHEDULER = "scheduler"


def explain(wait: Wait, functions: Sequence[str], wakers_peer: str) -> Wait | None:
    if wait.syscall or not functions or functions[0] not in _PARK:
        return None
    parker, caller, *_ = (*(name for name in functions if name not in _PARK), "", "")
    if parker == _POLLER:
        return wait
    reason, peer = _REASONS.get(parker, WaitReason.OTHER), ""
    if parker == _SEMAPHORE:
        reason = WaitReason.GC if set(functions[:6]) & set(_COLLECTOR) else WaitReason.LOCK
    elif parker in _CHANNELS and caller in _CLIENTS:
        # Without a connection's address, getConn may have waited for one to become free.
        is_network = wakers_peer or not caller.endswith(".getConn")
        reason, peer = WaitReason.NETWORK if is_network else WaitReason.OTHER, wakers_peer
    elif parker in _CHANNELS:  # the scheduler sends on a timer's channel, and on no other
        reason = WaitReason.TIMER if wait.waker == _BY_SCHEDULER else WaitReason.LOCK
    return replace(wait, reason=reason, peer=peer)
