"""Nothing outside Tailsnap holds it up: not a full pipe, not a read that never ends."""

import fcntl
import os
import signal
import subprocess

import pytest

from support.daemon import THRESHOLD, Agent, Puppet, until
from support.live import Attached
from support.otlp import read_traces
from support.programs import TAILSNAP


@pytest.fixture
def agent(tmp_path):
    with Agent(tmp_path) as agent:
        yield agent


@pytest.fixture
def full_pipe():
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    yield writing
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize("command", ["agent", "attach", "run"])
def test_a_stalled_log_stops_neither_capture_nor_sigterm(agent, full_pipe, command):
    options = "--trigger", "handle", "--slower-than", THRESHOLD, "-o", agent.output
    if command == "run":
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        tailsnap = agent.spawn(TAILSNAP, "run", *options, agent.program, stderr=full_pipe, **pipes)
        puppet = Puppet(tailsnap)
    else:
        puppet = agent.puppet()
        agent.configure()
        attach = "--pid", str(puppet.pid), "--quiet", *options
        arguments = attach if command == "attach" else ("--config", agent.config)
        tailsnap = agent.spawn(TAILSNAP, command, *arguments, stderr=full_pipe)

    def is_traced():
        puppet.slow()
        return agent.output.exists() and agent.output.read_text().endswith("\n")

    until(is_traced)
    assert os.get_blocking(full_pipe)
    tailsnap.terminate()
    assert tailsnap.wait(60) == (-signal.SIGTERM if command == "run" else 0)
    assert read_traces(agent.output)[0].name == "handle"


def test_a_configuration_file_that_hangs_stops_neither_capture_nor_sigterm(agent):
    puppet = agent.puppet()
    agent.start()
    agent.await_probe(puppet)
    os.mkfifo(pipe := agent.directory / "pipe")
    agent.callback(os.close, os.open(pipe, os.O_RDWR))  # a writer that never writes
    pipe.replace(agent.config)
    agent.process.send_signal(signal.SIGHUP)
    puppet.slow()
    assert len(agent.traces(1)) == 1
    until(lambda: agent.logged("has taken over 5 s"))
    assert agent.metric("config_valid") == 0
    agent.stop()


@pytest.mark.parametrize("limit", [6, 30, 64])
def test_a_low_limit_on_descriptors_is_named(agent, limit):
    command = ["prlimit", f"--nofile={limit}", TAILSNAP, "run", "--trigger", "handle"]
    result = subprocess.run([*command, agent.program], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"the limit on open files is {limit}" in result.stderr
    assert "ulimit -n" in result.stderr


def test_attach_fails_when_an_output_loses_a_trace(agent):
    puppet = agent.puppet()
    (full := agent.directory / "full.jsonl").symlink_to("/dev/full")
    with Attached(
        puppet.pid, "--trigger", "handle", "--slower-than", THRESHOLD, "-o", full
    ) as tool:
        puppet.slow()
        tool.until(lambda: tool.metric("captures_total", outcome="export_failed"))
        assert "tailsnap_dropped_log_lines_total" in {each.name for each in tool.metrics()}
        tool.process.terminate()
        assert tool.process.wait(60) == 1
        assert "not every trace" in tool.log()
