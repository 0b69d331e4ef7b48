"""Compiles the programs under tests/targets, and says what to do when a test cannot run."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TARGETS = ROOT / "tests/targets"
TAILSNAP = str(Path(sys.executable).with_name("tailsnap"))
COMPILERS = {".c": "gcc", ".S": "gcc", ".cc": "g++", ".rs": "rustc", ".go": "go"}
MS = 1_000_000


def build(source, *flags, compiler=None, name=None):
    """The path of `source` compiled with `flags`; C and C++ default to -O2 -g."""
    source = TARGETS / source
    compiler = compiler or COMPILERS[source.suffix]
    inputs = [source, *sorted(TARGETS.glob("*.h"))]
    key = repr((flags, compiler, [path.read_bytes() for path in inputs]))
    program = (ROOT / "build/targets").resolve() / hashlib.sha1(key.encode()).hexdigest()[:12]
    program /= name or source.stem
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        partial = program.with_name(f"partial-{os.getpid()}")
        if source.suffix == ".go":
            command = [compiler, "build", *flags, "-o", partial, source]
        elif source.suffix == ".rs":
            command = [compiler, "-O", *flags, "-o", partial, source]
        else:
            warnings = ["-Wall", "-Wextra", "-Werror"]
            command = [compiler, "-O2", "-g", *warnings, "-pthread", source, *flags, "-o", partial]
        subprocess.run(command, check=True)
        partial.rename(program)
    return program


def require(condition, what):
    """Skips on a developer's machine and fails in CI. Absent hardware uses pytest.skip instead."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def recording(name):
    """A file of the third-party recordings, which are not part of the repository."""
    path = Path(os.environ.get("TAILSNAP_RECORDINGS", ROOT.parent / "shared/recordings"), name)
    if not path.exists():
        pytest.skip(f"the recording {name} is absent; set TAILSNAP_RECORDINGS")
    return path
