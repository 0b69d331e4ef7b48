"""A mount that hangs holds up nothing but its own files."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from support.daemon import Agent, until
from support.hanging_mount import HangingMount
from support.live import started
from support.programs import build


@pytest.fixture
def agent(tmp_path):
    with Agent(tmp_path) as agent:
        yield agent


def open_files(pid):
    paths = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            paths.append(os.readlink(link))
    return paths


def test_the_agent_traces_and_stops_while_a_mount_hangs(agent, tmp_path):
    plugin = build("versions_x86_64.S", "-shared", "-DVERSION=1").read_bytes()
    program = build("plugin_host.c", name=f"{agent.name[7:]}-host")
    with HangingMount(tmp_path / "mount", "libwork.so", plugin) as mount, started(program) as host:
        agent.configure(
            [
                agent.trigger(),
                agent.trigger("libwork:work", {"executable": program.name}),
                agent.trigger("main", {"executable": f"{mount.path.parent}/linked"}),
            ]
        )
        mount.hang(host.pid)
        host.ask(f"load {mount.path}")
        linked = agent.puppet(agent.install(to=tmp_path / "linked"))
        agent.start()
        assert agent.metric("attach_errors_total", reason="mount_hanging") == 1
        assert agent.logged(f"the file system of {mount.path} has not answered")
        until(lambda: agent.logged(f"cannot match process {linked.pid}"))

        puppet = agent.puppet()
        agent.await_probe(puppet)
        puppet.slow()
        assert agent.traces(1)[0].resource["process.pid"] == puppet.pid

        mount.recover()
        until(lambda: host.ask("call") and agent.metric("calls_total", trigger="libwork:work"))
        host.kill()
        until(lambda: str(mount.path) not in open_files(agent.process.pid))

        until(lambda: not agent.metric("trigger_processes", trigger="libwork:work"))
        with started(program) as second:
            mount.hang(second.pid)
            second.ask(f"load {mount.path}")
            until(lambda: agent.metric("attach_errors_total", reason="mount_hanging") == 2)
            agent.stop()
