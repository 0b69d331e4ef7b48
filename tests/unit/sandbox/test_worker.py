"""The worker's confinement, and what the agent does when it misbehaves."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import build
from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.errors import InputError, TailsnapError
from tailsnap.agent.sandbox.worker import Worker
from tailsnap.agent.triggers.search import names_library

ATTEMPTS = """
import os, socket
from tailsnap.agent.sandbox.confinement import confine
confine(1 << 30)
for attempt in (lambda: open("/dev/null"), socket.socket, os.fork, lambda: os.kill(os.getpid(), 0)):
    try:
        attempt()
    except PermissionError:
        print("refused")
"""


def test_a_confined_process_cannot_open_connect_fork_or_signal():
    output = subprocess.check_output([sys.executable, "-c", ATTEMPTS], text=True)
    assert output.split() == ["refused"] * 4


def test_a_worker_that_hangs_is_replaced_and_errors_keep_their_kind(tmp_path):
    (tmp_path / "text").write_text("not a program")
    with (
        Worker("planning", idle_seconds=60) as worker,
        LocalFiles() as files,
        build("three_parts.c").open("rb") as program,
        (tmp_path / "text").open("rb") as text,
    ):

        def interpreter(file, seconds=60):
            return worker.call("interpreter", str, files, "name", fd=file.fileno(), seconds=seconds)

        assert "/ld-linux" in interpreter(program)
        children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        [hung] = (pid for pid in children if "planning" in Path(f"/proc/{pid}/cmdline").read_text())
        os.kill(int(hung), signal.SIGSTOP)
        with pytest.raises(TailsnapError, match="did not finish within 1 s"):
            interpreter(program, seconds=1)
        assert not Path(f"/proc/{hung}").exists()
        with pytest.raises(InputError):
            interpreter(text)
        assert "/ld-linux" in interpreter(program)


@pytest.mark.parametrize(
    ("name", "file", "matches"),
    [
        ("c", "libc.so.6", True),
        ("libc", "libc-2.28.so", True),
        ("libssl.so.3", "libssl.so.3.0.1", True),
        ("redis-server", "redis-server", True),
        ("c", "libcrypto.so.3", False),
        ("libc", "libc-client.so", False),
        ("redis", "redis-server", False),
    ],
)
def test_a_library_goes_by_its_usual_names(name, file, matches):
    assert names_library(name, f"/usr/lib/{file}") is matches
