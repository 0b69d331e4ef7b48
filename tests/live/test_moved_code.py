"""Programs that replace their code with a copy, which a probe's breakpoint must not get into."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.daemon import Agent, until
from support.live import PATIENCE, patched_bytes, run, started
from support.programs import TAILSNAP, build, require
from tailsnap.agent.triggers import start_up
from tailsnap.agent.triggers.image import Image
from tailsnap.agent.triggers.planner import Planner

HANDLE = ("--trigger", "handle", "--slower-than", "10ms")
TIMERS = "node::Environment::RunTimers"
LARGE_PAGES = "--use-largepages=on"
ECHO = "process.stdin.on('data', () => setTimeout(() => console.log('tick'), 1))"
HELD, MOVED = "probes are held back", "with a copy"


def library_mover():
    library = build("mover.c", "-DLIBRARY", "-shared", "-fPIC", name="libmoved.so")
    return build("mover.c", "-DIN_LIBRARY", "-DBY_MMAP", "-Wl,--no-as-needed", library)


def require_large_pages():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    require(setting.exists() and "[never]" not in setting.read_text(), "transparent huge pages")


def survives_and_is_refused(tmp_path, options, command, answer, **popen):
    log = tmp_path / "log"
    with (
        log.open("w") as errors,
        started(TAILSNAP, "run", *options, "--", *command, stderr=errors, **popen) as tailsnap,
    ):
        until(lambda: MOVED in log.read_text() or tailsnap.poll() is not None, PATIENCE)
        output, _ = tailsnap.communicate("call\n", PATIENCE)
    assert (tailsnap.returncode, output.split()) == (0, answer), log.read_text()
    assert [log.read_text().count(text) for text in (HELD, MOVED)] == [1, 1], log.read_text()


@pytest.mark.parametrize(
    "program",
    [lambda: build("mover.c", "-DBY_MREMAP"), library_mover],
    ids=["its own", "a library's"],
)
def test_under_run_a_program_that_moves_code_survives_and_the_reason_is_given(tmp_path, program):
    survives_and_is_refused(tmp_path, HANDLE, [program()], ["ready", "1"])


def test_attach_after_the_move_gives_the_reason():
    with started(build("mover.c", "-DBY_MEMFD")) as mover:
        mover.ask()
        command = [TAILSNAP, "attach", "--pid", str(mover.pid), *HANDLE]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert mover.ask("call") == ["1"]
    assert done.returncode == 2
    assert done.stderr.count(MOVED) == 1


def test_a_program_that_only_makes_new_code_is_traced_from_its_first_call():
    done = run(build("mover.c"), *HANDLE, input="call\n")
    assert len(done.traces) == 1
    assert HELD not in done.stderr


@pytest.mark.parametrize("given", ["flag", "NODE_OPTIONS"])
def test_under_run_node_survives_large_pages(tmp_path, given):
    require_large_pages()
    flags, variables = ([LARGE_PAGES], {}) if given == "flag" else ([], {given: LARGE_PAGES})
    options = ("--trigger", TIMERS, "--slower-than", "10ms")
    command = ["node", *flags, "-e", ECHO]
    survives_and_is_refused(tmp_path, options, command, ["tick"], env=os.environ | variables)


def test_under_run_node_without_the_flag_is_traced_from_its_start():
    done = run("node", "--trigger", "node::Start", "--slower-than", "1ms", arguments=["-e", "0"])
    assert len(done.traces) == 1
    assert HELD not in done.stderr


def test_under_the_agent_movers_survive_and_one_that_stays_is_traced_later(tmp_path):
    require_large_pages()
    with Agent(tmp_path) as agent:
        node = Path(shutil.copy(shutil.which("node"), tmp_path / f"{agent.name}-node"))
        shutil.copy(build("mover.c", "-DBY_MMAP"), agent.program)
        agent.configure(
            [
                agent.trigger(TIMERS, {"executable": node.name}),
                agent.trigger(slower_than="10ms"),
            ]
        )
        agent.start()
        stays = agent.enter_context(started(agent.program, "stay"))
        # To /proc this one will be as old as its shell.
        script = f"read line; exec {agent.program} stay"
        wrapped = agent.enter_context(started("sh", "-c", script))
        # Its options come from a pipe, so it is still to move when the agent finds it.
        os.mkfifo(pipe := tmp_path / "options")
        nodes = [
            agent.enter_context(started(node, *flags, "-e", ECHO, env=os.environ | variables))
            for flags, variables in (
                ([LARGE_PAGES], {}),
                ([], {"NODE_OPTIONS": LARGE_PAGES}),
                ([LARGE_PAGES, f"--env-file={pipe}"], {}),
            )
        ]
        until(lambda: agent.logged(f"process {nodes[-1].pid}: {HELD}"))
        assert patched_bytes(nodes[-1].pid) == 0
        pipe.write_text("")
        until(lambda: agent.metric("attach_errors_total", reason="code_moved") == len(nodes))
        assert [each.ask("call") for each in nodes] == [["tick"]] * len(nodes)

        until(lambda: agent.logged(f"process {stays.pid} has started up"))
        until(lambda: agent.metric("trigger_processes", trigger="handle"))
        assert [stays.ask(), stays.ask("call")] == [["ready"], ["1"]]
        assert agent.traces(1)[0].resource["process.pid"] == stays.pid

        assert wrapped.ask("go") == ["ready"]
        until(lambda: agent.logged(f"process {wrapped.pid}: {HELD}"))


def test_the_wait_counts_from_the_exec_however_long_the_child_was_held(monkeypatch):
    monkeypatch.setattr(start_up, "program_age", lambda _: 3600)

    async def holds(pid):
        with Planner() as planner, Image(pid, [str(library_mover())]) as image:
            guard = start_up.StartUp(planner, image, lambda: asyncio.sleep(0))
            await image.refresh()
            image.note_exec()
            return await guard.holds_probes(())

    with started("cat") as child:
        assert asyncio.run(holds(child.pid))
