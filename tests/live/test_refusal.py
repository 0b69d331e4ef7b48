"""What Tailsnap says when the verifier refuses a program."""

import struct

import pytest

from tailsnap.bpf import loading
from tailsnap.bpf.errors import BpfError

pytestmark = pytest.mark.core

SET_R0 = struct.pack("<BBhi", 0xB7, 0x00, 0, 0)
COPY_UNSET_R5 = struct.pack("<BBhi", 0xBF, 0x50, 0, 0)
EXIT = struct.pack("<BBhi", 0x95, 0x00, 0, 0)


@pytest.mark.parametrize("log_bytes", [1024, 1 << 20], ids=["overflows", "fits"])
def test_the_error_has_the_verdict(monkeypatch, log_bytes):
    monkeypatch.setattr(loading, "_LOG_BYTES", log_bytes)
    code = SET_R0 * 1000 + COPY_UNSET_R5 + EXIT
    with pytest.raises(BpfError, match=r"refused faulty: Permission denied: .*R5 !read_ok"):
        loading.load("faulty", loading.ProgramType.RAW_TRACEPOINT, code, 0)
