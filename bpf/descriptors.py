"""The text for what src/descriptors.c says of a file descriptor."""

import ipaddress
import socket

from .layout import Descriptor, DescriptorKind

_NETWORK_FAMILIES = (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX)


def is_network(descriptor: Descriptor) -> bool:
    return descriptor.kind == DescriptorKind.SOCKET and descriptor.family in _NETWORK_FAMILIES


def peer_of(descriptor: Descriptor) -> bytes:
    """HOST:PORT or a path, or nothing where there is none. A path is the program's own text."""
    name = bytes(descriptor.name)[: descriptor.length]
    if descriptor.kind == DescriptorKind.NONE or not name:
        return b""
    if descriptor.kind != DescriptorKind.SOCKET:
        return b"/".join([b"..." if descriptor.is_cut else b"", *reversed(name.split(b"\0")[:-1])])
    if descriptor.family == socket.AF_UNIX:
        return name.partition(b"\0")[0] or b"@" + name[1:].rstrip(b"\0")
    if not descriptor.port:  # it listens, or is not connected
        return b""
    host = ipaddress.ip_address(name)
    if isinstance(host, ipaddress.IPv6Address) and not host.ipv4_mapped:
        return f"[{host}]:{descriptor.port}".encode()
    return f"{ipaddress.IPv4Address(name[-4:])}:{descriptor.port}".encode()
