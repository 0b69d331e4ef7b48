"""The map of the code stays true when files move."""

import re
import tomllib

from support.programs import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()


def test_every_file_that_it_names_exists():
    paths = [path for path in re.findall(r"`(\w+/[\w./]*)`", PAGE) if "NAME" not in path]
    assert "session/tracer.py" in paths
    assert [p for p in paths if not (ROOT / p).exists() and not (ROOT / "agent" / p).exists()] == []


def test_it_names_every_layer():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    [layers] = (each["layers"] for each in contracts["contracts"] if each.get("exhaustive"))
    assert [name for name in re.findall(r"\w+", " ".join(layers)) if f"`{name}`" not in PAGE] == []
