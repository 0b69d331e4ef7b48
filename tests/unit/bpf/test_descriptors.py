import socket

import pytest

from tailsnap.bpf.descriptors import peer_of
from tailsnap.bpf.layout import Descriptor, DescriptorKind

SOCKET, STORAGE = DescriptorKind.SOCKET, DescriptorKind.STORAGE


@pytest.mark.parametrize(
    ("fields", "name", "text"),
    [
        ((SOCKET, 0, socket.AF_INET6, 80), bytes(10) + b"\xff\xff\x0a\0\0\x07", b"10.0.0.7:80"),
        ((SOCKET, 0, socket.AF_INET, 0), bytes(4), b""),
        ((SOCKET, 0, socket.AF_UNIX, 0), b"\0abstract", b"@abstract"),
        ((SOCKET, 0, socket.AF_UNIX, 0), b"/run/a\0rest", b"/run/a"),
        ((SOCKET, 0, socket.AF_NETLINK, 0), b"", b""),
        ((STORAGE, 0, 0, 0), b"wal\0data\0", b"/data/wal"),
        ((STORAGE, 1, 0, 0), b"wal\0data\0", b".../data/wal"),
    ],
)
def test_a_description_becomes_an_address_or_a_path(fields, name, text):
    assert peer_of(Descriptor(*fields, len(name), (*name, *b"stale"))) == text
