import pytest


@pytest.fixture(autouse=True)
def _no_terminal_width(monkeypatch):
    """The test runner's own width would reach the commands that tests start."""
    monkeypatch.setenv("COLUMNS", "")  # readline sets it behind the back of os.environ
    monkeypatch.delenv("COLUMNS")
