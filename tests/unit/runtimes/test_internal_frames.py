import pytest

from tailsnap.agent.model.call_events import Frame
from tailsnap.agent.runtimes.registry import classified


@pytest.mark.parametrize(
    ("name", "source", "path", "internal"),
    [
        ("write", "", "/usr/lib/x86_64-linux-gnu/libc.so.6", True),
        ("write", "", "/lib/ld-musl-x86_64.so.1", True),
        ("write", "", "/app/server", False),
        ("write@plt", "", "/app/server", True),
        ("EVP_Digest", "", "/usr/lib/libcrypto.so.3", False),
        ("[vdso]", "", "[vdso]", True),
        ("std::sort<…>", "", "/app/server", True),
        ("lock", "/usr/include/c++/14/bits/std_mutex.h", "/app/server", True),
        ("<alloc::vec::Vec<T> as core::clone::Clone>::clone", "", "/app/server", True),
        ("<shop::Cart as core::clone::Clone>::clone", "", "/app/server", False),
        ("runtime.gopark", "", "/app/server", True),
        ("net/http.(*conn).serve", "", "/app/server", True),
        ("main.handle", "", "/app/server", False),
        ("shop/cart.Total", "", "/app/server", False),
        ("go.uber.org/zap.(*Logger).Info", "", "/app/server", False),
        ("io.netty.Channel.read", "", "", False),
        ("readFileSync", "node:fs", "", True),
    ],
)
def test_a_frame_is_the_programs_own_or_internal(name, source, path, internal):
    assert classified(Frame(name, source), path).internal is internal
