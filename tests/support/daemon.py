"""Runs `tailsnap agent` on programs that a test has made."""

import json
import os
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from .live import SLOWDOWN
from .otlp import read_traces
from .programs import TAILSNAP, build

SLOW_MS = 250
THRESHOLD = "150ms"  # far above what a busy machine adds to a fast call
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds * SLOWDOWN
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.03 * SLOWDOWN)
    return result


class Puppet:
    """A running tests/targets/puppet.c. `pid` follows the process that answers."""

    def __init__(self, child):
        self.child = child
        self.pid = int(child.stdout.readline())

    def ask(self, line):
        self.child.stdin.write(f"{line}\n".encode())
        return int(self.child.stdout.readline())

    def tell(self, line):
        self.pid = self.ask(line)

    def slow(self, function="handle"):
        self.tell(f"{function} {SLOW_MS}")

    def is_in_a_slow_call(self):
        clock_nanosleep = "230 "
        return Path(f"/proc/{self.pid}/syscall").read_text().startswith(clock_nanosleep)

    def end(self):
        self.child.kill()
        self.child.wait()


class Agent(ExitStack):
    """Whatever it starts ends with it. Its triggers match only a name that nothing else has."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.name = f"puppet-{uuid.uuid4().hex[:7]}"
        self.config = directory / "config.yaml"
        self.output = directory / "traces.jsonl"
        self.program = self.install()

    def install(self, *flags, to=None):
        """Puts a build of the puppet in place as a package manager would: by renaming."""
        path = to or self.directory / self.name
        path.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(build("puppet.c", *flags), self.directory / "new")).replace(path)

    def spawn(self, *command, **options):
        child = self.enter_context(subprocess.Popen(command, **options))
        self.callback(child.kill)
        return child

    def puppet(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        return Puppet(self.spawn(*(command or [self.program]), **pipes))

    def trigger(self, function="handle", match=None, **keys):
        match = {"executable": self.name, **(match or {})}
        return {"function": function, "slower_than": THRESHOLD, "match": match, **keys}

    def configure(self, triggers=None, **sections):
        settings = {
            "version": 1,
            "triggers": [self.trigger()] if triggers is None else triggers,
            "export": {"output": str(self.output)},
            "metrics": {"address": "127.0.0.1:0"},
        }
        self.write(json.dumps(settings | sections, indent=1))

    def write(self, text):
        """Swaps links as the kubelet does for a ConfigMap."""
        version = self.directory / f"..{uuid.uuid4().hex}"
        version.mkdir()
        (version / self.config.name).write_text(text)
        (self.directory / "..data_tmp").symlink_to(version.name)
        (self.directory / "..data_tmp").replace(self.directory / "..data")
        with suppress(FileExistsError):
            self.config.symlink_to(f"..data/{self.config.name}")

    def environment(self, **more):
        foreign = ("OTEL_", "KUBE", "NODE_NAME")
        return {k: v for k, v in os.environ.items() if not k.startswith(foreign)} | more

    def start(self, *wrapper, **environment):
        if not self.config.exists():
            self.configure()
        with open(self.directory / "log", "w") as log:
            command = (*wrapper, TAILSNAP, "agent", "--config", self.config)
            self.process = self.spawn(*command, stderr=log, env=self.environment(**environment))
        self.callback(lambda: print((self.directory / "log").read_text()[-8000:]))
        until(lambda: self.process.poll() is not None or self.logged("started"))
        assert self.process.poll() is None
        until(lambda: self.status("/readyz") == 200)

    def check(self, *options):
        command = [TAILSNAP, "check", "--config", self.config, *options]
        return subprocess.run(command, capture_output=True, text=True, env=self.environment())

    def reload(self, *triggers, **sections):
        done = len(self.logged("reloaded"))
        self.configure(*triggers, **sections)
        until(lambda: len(self.logged("reloaded")) > done)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0

    @contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def logged(self, text):
        *lines, _ = (self.directory / "log").read_text().split("\n")
        return [record for record in map(json.loads, lines) if text in record["message"]]

    def _open(self, path):
        port = self.logged("serving metrics")[-1]["port"]
        return _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=30 * SLOWDOWN)

    def status(self, path):
        try:
            with self._open(path) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:  # between two addresses
            return None

    def metric(self, name, **labels):
        """Summed over the labels not given; None when there is no such series."""
        with self._open("/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"tailsnap_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def await_probe(self, puppet, function="handle", trigger=None):
        """Makes fast calls until one is counted."""
        labels = {"trigger": trigger or function}
        before = self.metric("calls_total", **labels) or 0

        def is_counted():
            puppet.tell(f"{function} 0")
            return (self.metric("calls_total", **labels) or 0) > before

        until(is_counted)

    def traces(self, count):
        until(lambda: self.output.exists() and len(read_traces(self.output)) >= count)
        return read_traces(self.output)

    def footprint(self):
        """Descriptors, and bytes of private memory, of the agent and its workers."""
        descriptors = memory = 0
        pending = [self.process.pid]
        while pending:
            process = Path(f"/proc/{pending.pop()}")
            with suppress(FileNotFoundError, ProcessLookupError, IndexError):
                descriptors += len(os.listdir(process / "fd"))
                memory += (
                    int((process / "status").read_text().split("RssAnon:")[1].split()[0]) << 10
                )
                for children in process.glob("task/*/children"):
                    pending += children.read_text().split()
        return descriptors, memory

    def churn(self, count, at_once=50, life_ms=600):
        """Runs `count` matching processes, each long enough to be probed."""
        running = []
        for _ in range(count):
            if len(running) == at_once:
                assert running.pop(0).wait() == 0
            running.append(subprocess.Popen([self.program, str(life_ms)]))
            time.sleep(life_ms / 1000 / at_once)
        assert [child.wait() for child in running] == [0] * len(running)

    def ledger_balances(self):
        return self.metric("slow_calls_total") == self.metric("captures_total")
