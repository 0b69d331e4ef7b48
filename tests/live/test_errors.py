"""Each mistake gets one message with its cause and the next step, and the program is not run."""

import os
import subprocess

import pytest

from support.live import started
from support.programs import TAILSNAP, build
from support.receivers import eventually

SLOW = ("--slower-than", "10ms")


def fails(status, *command):
    done = subprocess.run(command, capture_output=True, text=True, input="", check=False)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert "Traceback" not in done.stderr
    assert done.stderr.count("tailsnap: ") == 1, done.stderr
    return done.stderr


def test_a_missing_symbol_suggests_near_matches():
    options = ("--sampling", "--trigger", "hanlde", *SLOW)
    message = fails(2, TAILSNAP, "run", *options, "--", build("server.c"))
    assert 'no function "hanlde"' in message
    assert "did you mean handle" in message


def test_a_script_is_not_an_elf_file(tmp_path):
    script = tmp_path / "start.sh"
    script.write_text("#!/bin/sh\necho ran\n")
    script.chmod(0o755)
    message = fails(2, TAILSNAP, "run", "--trigger", "main", *SLOW, "--", script)
    assert "is a script for /bin/sh, not an ELF file" in message


def test_a_dead_pid():
    with subprocess.Popen(["true"]) as gone:
        pass
    assert f"no process has PID {gone.pid}" in fails(2, TAILSNAP, "attach", "--pid", str(gone.pid))


def test_a_process_whose_main_thread_has_exited():
    with started(build("server.c")) as server:
        print("leave 600000", file=server.stdin, flush=True)
        eventually(lambda: not os.path.exists(f"/proc/{server.pid}/exe"))
        assert "main thread" in fails(2, TAILSNAP, "attach", "--pid", str(server.pid))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--trigger", "main", "--slower-than", "10", "--", "true"], "--slower-than"),
        (["run", "--", "no-such-program"], "no program named no-such-program"),
        (["attach", "--pid", "redis"], '"redis" is not a PID'),
    ],
)
def test_bad_usage(arguments, cause):
    assert cause in fails(2, TAILSNAP, *arguments)


def test_missing_privileges():
    without = ("setpriv", "--bounding-set", "-sys_admin,-bpf,-perfmon")
    assert "needs root privileges" in fails(1, *without, TAILSNAP, "demo", "--quiet")


@pytest.mark.parametrize("hidden", ["/usr/lib/python3/dist-packages/bcc", "library"])
def test_missing_bcc(hidden, monkeypatch):
    monkeypatch.delenv("TAILSNAP_BPF_CACHE")
    mount = f"mount -t tmpfs none {hidden}"
    if hidden == "library":
        mount = "mount --bind /dev/null /usr/lib/x86_64-linux-gnu/libbcc_bpf.so.0"
    command = ("unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh", TAILSNAP, "demo")
    assert "apt install python3-bpfcc" in fails(1, *command)


def test_the_demo_explains_its_slow_request():
    environment = os.environ | {"COLUMNS": "160"}
    output = subprocess.check_output([TAILSNAP, "demo"], text=True, env=environment)
    for expected in ("handle", "tokenize", "append_to_journal", "woken by compactor", "render"):
        assert expected in output
