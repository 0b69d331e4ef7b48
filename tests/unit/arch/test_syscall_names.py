import pytest

from tailsnap.agent.arch.abi import syscall_name


# The numbers are from the kernel's syscall_64.tbl.
@pytest.mark.parametrize(
    ("number", "name"),
    [
        (0, "read"),
        (202, "futex"),
        (262, "newfstatat"),
        (449, "futex_waitv"),
        (9999, "syscall 9999"),
        (2**64 - 1, ""),
    ],
)
def test_a_wait_is_named_after_orig_ax(number, name):
    assert syscall_name([0] * 15 + [number] + [0] * 5) == name
