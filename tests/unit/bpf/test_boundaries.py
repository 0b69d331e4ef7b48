"""What only bpf/ may know, and what only a runtime's own C files may."""

import re

from support.programs import ROOT


def mentions(pattern, paths):
    paths = list(paths)
    assert paths
    return {
        str(path.relative_to(ROOT)): found
        for path in paths
        if (found := re.findall(pattern, path.read_text()))
    }


def test_no_module_of_the_agent_touches_a_map():
    inner = r"bpf\.(?:maps|compiler)\b|bpf import .*\b(?:maps|compiler)\b|programs\.(?:\w+\.)?_\w+"
    assert not mentions(inner, (ROOT / "agent").rglob("*.py"))


def test_the_modules_that_use_bpf_need_no_ctypes():
    sources = (ROOT / "agent").rglob("*.py")
    users = (path for path in sources if re.search(r"bpf\.programs\b", path.read_text()))
    assert not mentions(r"\bctypes\b", users)


def test_only_its_own_files_know_of_go():
    generic = [*(ROOT / "bpf/src").glob("*.[ch]"), *(ROOT / "agent/capture").rglob("*.py")]
    assert not mentions(r"\bGo\b|[Gg]oroutine|\bcgo|\bgo_|_go\b|\bGO_|_GO\b", generic)
