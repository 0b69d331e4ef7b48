"""The traced program runs as it would have, whatever becomes of Tailsnap."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from pytest import approx

from support.live import PATIENCE, Attached, ms, patched_bytes, run, started
from support.programs import MS, TAILSNAP, build
from support.receivers import eventually

TRIGGER = ("--trigger", "handle", "--slower-than", ms(30))


@pytest.mark.parametrize("exit_probe", [pytest.param("sites", marks=pytest.mark.core), "overdue"])
def test_sigkill_in_mid_call_leaves_the_program_unharmed_and_no_probe_behind(exit_probe):
    with started(build("server.c")) as server:
        server.ask()
        with Attached(server.pid, *TRIGGER, "--exit-probe", exit_probe) as tailsnap:
            assert patched_bytes(server.pid) > 0
            print("compute 1500", file=server.stdin, flush=True)
            tailsnap.until(lambda: tailsnap.metric("calls_total") == 1)
            time.sleep(0.2)
            tailsnap.process.kill()
        eventually(lambda: patched_bytes(server.pid) == 0, PATIENCE)
        assert int(server.ask()[0]) >= 1500 * MS
        assert server.ask("fast")
        server.stdin.close()
        assert server.wait() == 5


def test_a_program_that_run_started_outlives_a_killed_tailsnap():
    with started(TAILSNAP, "run", *TRIGGER, "--", build("server.c")) as tailsnap:
        pid = int(tailsnap.ask()[1])
        print("compute 500", file=tailsnap.stdin, flush=True)
        tailsnap.kill()
        tailsnap.wait()
        assert int(tailsnap.ask()[0]) >= 500 * MS
        assert patched_bytes(pid) == 0


def test_another_process_of_the_same_file_is_not_probed():
    program = build("server.c")
    with (
        started(program) as chosen,
        started(program) as other,
        Attached(chosen.ask()[1], *TRIGGER) as tailsnap,
    ):
        other.ask()
        other.ask("compute 60")
        chosen.ask("compute 60")
        assert patched_bytes(other.pid) == 0
        assert [trace.resource["process.pid"] for trace in tailsnap.stop()] == [chosen.pid]
        assert patched_bytes(chosen.pid) == 0


def test_the_program_inherits_nothing_of_tailsnaps():
    # The shell blocks every signal while it starts a command, so it reads its status itself.
    script = (
        'while read -r line; do case $line in SigBlk*|SigIgn*|Seccomp*) echo "$line";; esac; '
        "done </proc/$$/status; env; ulimit -n; nice; ls /proc/$$/fd; echo message >&2; cat"
    )
    given = {"env": {"PATH": os.environ["PATH"], "ODD": "a=b"}, "input": "from stdin"}
    alone = subprocess.run(
        ["sh", "-c", script], capture_output=True, text=True, check=True, **given
    )
    options = ("--trigger", "libc:getpwnam", "--slower-than", "1s")
    traced = run("sh", *options, arguments=["-c", script], **given)
    assert "SigBlk" in alone.stdout
    assert traced.stdout == alone.stdout
    assert "message\n" in traced.stderr


def test_a_signal_to_tailsnap_reaches_the_program_and_its_death_passes_through():
    with started(TAILSNAP, "run", *TRIGGER, "--", build("server.c")) as tailsnap:
        pid = int(tailsnap.ask()[1])
        tailsnap.terminate()
        assert tailsnap.wait(PATIENCE) == -signal.SIGTERM
        assert not Path(f"/proc/{pid}").exists()


@pytest.mark.parametrize("first", ["bpftrace", "tailsnap"])
def test_bpftrace_can_probe_the_same_function_at_the_same_time(first):
    program = build("server.c")
    script = (
        f'uprobe:{program}:handle {{ @n++ }} uretprobe:{program}:handle {{ printf("%d\\n", @n) }}'
    )

    def bpftrace(stack):
        # It wants tracefs, which it gets in a mount namespace of its own.
        mount = 'mount -t tracefs none /sys/kernel/tracing; exec "$@"'
        command = ("bpftrace", "-q", "-B", "none", "-p", server.pid, "-e")
        ready = 'interval:ms:100 /!@up/ { @up = 1; printf("ready\\n") }'
        peer = started("unshare", "--mount", "sh", "-c", mount, "sh", *command, f"{script} {ready}")
        peer = stack.enter_context(peer)
        assert peer.ask() == ["ready"]
        return peer

    with started(program) as server, ExitStack() as stack:
        server.ask()
        peer = bpftrace(stack) if first == "bpftrace" else None
        tailsnap = stack.enter_context(Attached(server.pid, *TRIGGER))
        peer = peer or bpftrace(stack)
        lengths = [int(server.ask(command)[0]) for command in ("compute 60", "sleep 60")]
        assert [peer.ask(), peer.ask()] == [["1"], ["2"]]
        computed, slept = tailsnap.traces(2)
    assert [computed.duration, slept.duration] == approx(lengths, rel=0.25)
    assert computed.time_in("compute") == approx(computed.duration, rel=0.15), str(computed)
    assert slept.time_in("doze") == approx(slept.duration, rel=0.15), str(slept)
    assert not computed.find("[decode error]")
