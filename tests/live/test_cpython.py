"""Python's frames, against the interpreter's own record. tests/e2e has every version."""

import pytest

from support import python_checks as checks
from support.live import run
from support.pythons import python

pytestmark = pytest.mark.core


@pytest.fixture(scope="module", params=["system", "3.14"])
def scenarios(request, tmp_path_factory):
    return checks.run_scenarios(python(request.param), tmp_path_factory.mktemp("python"))


@pytest.mark.parametrize("check", checks.ALL, ids=lambda check: check.__name__)
def test_python(scenarios, check):
    check(scenarios)


def test_a_python_function_is_refused_as_a_trigger():
    for trigger in ("app.py:handle", "handle_order"):
        options = "--trigger", trigger, "--slower-than", "1ms"
        done = run(python("system"), *options, arguments=["-c", "print('ran')"], status=2)
        assert "cannot be a trigger" in done.stderr
        assert "auto:request" in done.stderr
        assert "debug symbols" not in done.stderr
        assert not done.stdout
