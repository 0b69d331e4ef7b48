"""What go_connections.c needs to get from a net.Conn to its socket."""

from dataclasses import dataclass

from .types import GoTypes

_SYSFD = 16


@dataclass(frozen=True, slots=True)
class Connections:
    """The hashes of types. Each is 0 where the program lacks the type, or lays it out otherwise."""

    tls: int = 0
    tcp: int = 0
    tcp_address: int = 0
    local_address: int = 0  # its offset in a netFD
    port: int = 0  # in a TCPAddr


def connections(types: GoTypes) -> Connections:
    tcp, address = types.pointer_to("net.TCPConn"), types.pointer_to("net.TCPAddr")
    number = types.through(tcp, "conn", "fd", "pfd", "Sysfd")
    local, port = types.through(tcp, "conn", "fd", "laddr"), types.through(address, "Port")
    if not (number and local and port) or (number.loads, number.offset) != ((0,), _SYSFD):
        return Connections()
    tls = types.pointer_to("tls.Conn")
    inner = types.through(tls, "conn")
    tls_hash = types.hash(tls) if inner and not inner.offset else 0
    return Connections(tls_hash, types.hash(tcp), types.hash(address), local.offset, port.offset)
