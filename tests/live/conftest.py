import os

import pytest

from support.programs import ROOT, require

# The BPF programs are compiled at run time, so this is where their warnings become errors.
os.environ["TAILSNAP_WERROR"] = "1"
os.environ.setdefault("TAILSNAP_BPF_CACHE", str(ROOT / "build/bpf"))


@pytest.fixture(autouse=True, scope="session")
def _root():
    require(os.geteuid() == 0, "root")
