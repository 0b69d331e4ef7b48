"""Java frames on HotSpot 17. tests/e2e/test_jvms.py has the other versions."""

import pytest

from support.java_checks import *  # noqa: F403


@pytest.fixture(scope="module")
def version():
    return 17
