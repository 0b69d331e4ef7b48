"""Requests, timed at the socket: HTTP/1 in system calls, and in OpenSSL's reads and writes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ....bpf.btf import has_tracepoint
from ....bpf.socket_layout import TlsFunction
from ...config.settings import Trigger
from ...config.trigger_spec import parse_trigger_spec
from ...errors import InputError, TailsnapError
from ...targets.mapped_file import MappedFile
from ..probes import Probe
from ..search import Placed, Search
from ..sites import ProbeOptions, site_probe
from ..tracepoints import Tracepoint
from .interface import Hooks

_TLS_FUNCTIONS = {
    "SSL_read": TlsFunction(0),
    "SSL_read_ex": TlsFunction.COUNTS_IN_MEMORY,
    "SSL_write": TlsFunction.WRITES,
    "SSL_write_ex": TlsFunction.WRITES | TlsFunction.COUNTS_IN_MEMORY,
}
_SYSTEM_CALLS = Tracepoint("on_socket_exit", "sys_exit"), Tracepoint("on_socket_enter", "sys_enter")
_EXITS = Tracepoint("on_server_thread_gone", "sched_process_exit")
_UNIX_ARRIVALS = Tracepoint("on_data_ready", "sk_data_ready")  # from Linux 6.3


@dataclass(frozen=True)
class SocketHooks(Hooks):
    """`starts` are OpenSSL's functions, if the process has them."""

    at_sockets = True

    @property
    def tracepoints(self) -> tuple[Tracepoint, ...]:
        arrivals = (_UNIX_ARRIVALS,) if has_tracepoint(_UNIX_ARRIVALS.name) else ()
        return (_EXITS, *arrivals, *_SYSTEM_CALLS)

    def probes(self, options: ProbeOptions) -> Iterator[Probe]:
        for start in self.starts:
            placement, file, index = start.placement, start.file, options.index
            function = _TLS_FUNCTIONS[placement.name]
            for site in placement.returns:
                yield site_probe("on_tls_exit", file, site, index, operands=function)
            yield site_probe("on_tls_entry", file, placement.entry, index)

    def describe(self, path_of: Callable[[MappedFile], str]) -> str:
        libraries = ", ".join(dict.fromkeys(map(path_of, self.files)))
        return "HTTP/1 requests at the socket" + (f", with TLS in {libraries}" if libraries else "")


async def socket_hooks(trigger: Trigger, search: Search) -> Hooks:
    if trigger.arguments:
        raise InputError(
            f"requests of process {search.pid} are timed at the socket, which has no arguments",
            "Leave out --attribute, or name a function with --trigger.",
            reason="no_arguments",
        )
    return SocketHooks(trigger, await _openssl(search))


async def _openssl(search: Search) -> tuple[Placed, ...]:
    """Where its functions cannot be probed, the kernel counts TLS connections as untimed."""
    found: list[Placed] = []
    for name in _TLS_FUNCTIONS:
        with suppress(TailsnapError):
            places = await search.find(parse_trigger_spec(name))
            found += (each for each in places if each.placement.name == name)
        if not found:
            break
    return () if any(each.placement.tail_calls for each in found) else tuple(found)
