import errno
import os

import pytest

from tailsnap.agent.errors import TailsnapError
from tailsnap.agent.session.kernel_side import starting


@pytest.mark.parametrize(
    ("number", "advice"), [(errno.EPERM, "tailsnap probe"), (errno.EMFILE, "ulimit")]
)
def test_a_failure_to_start_names_its_step(number, advice):
    with pytest.raises(TailsnapError) as raised, starting("open a ring"):
        raise OSError(number, os.strerror(number))
    assert raised.value.cause.endswith(f"could not open a ring: {os.strerror(number)}")
    assert advice in raised.value.next_step
