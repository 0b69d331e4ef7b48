"""Runs the real command line against programs that the test started."""

import ctypes
import os
import select
import signal
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from .otlp import read_traces
from .programs import TAILSNAP
from .receivers import eventually, free_port

# Under emulation everything takes longer, so the programs and thresholds are stretched to match.
SLOWDOWN = int(os.environ.get("TAILSNAP_TEST_SLOWDOWN", "1"))
PATIENCE = 90 * SLOWDOWN


def ms(milliseconds):
    return f"{milliseconds * SLOWDOWN}ms"


@dataclass
class Run:
    traces: list
    status: int
    stdout: str
    stderr: str

    def truths(self):
        """What the program measured of itself: a line of `name start end ...` for each call."""
        return [line.split() for line in self.stdout.splitlines()]


def run(program, *options, arguments=(), status=0, prefix=(), **popen):
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "traces.jsonl")
        command = [TAILSNAP, "run", "--sampling", "--quiet", "-o", output, *options]
        done = subprocess.run(
            [*prefix, *command, "--", program, *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
            **popen,
        )
        assert done.returncode == status, done.stderr
        return Run(_traces(output), done.returncode, done.stdout, done.stderr)


def _traces(path):
    return sorted(read_traces(path), key=lambda trace: trace.end) if path.exists() else []


@contextmanager
def started(*command, **popen):
    """A program that takes a command a line on standard input, and answers each with a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*map(str, command)], **pipes | popen) as process:

        def ask(line=None):
            if line is not None:
                print(line, file=process.stdin, flush=True)
            return process.stdout.readline().split()

        process.ask = ask
        try:
            yield process
        finally:
            process.kill()


class Attached:
    """`tailsnap attach`, with its probes live inside the `with` block."""

    def __init__(self, pids, *options, prefix=(), tailsnap=(TAILSNAP,), sampling=True):
        self._directory = tempfile.TemporaryDirectory()
        self._output = Path(self._directory.name, "traces.jsonl")
        self._log = Path(self._directory.name, "log")
        self.address = f"127.0.0.1:{free_port()}"
        pids = ",".join(map(str, pids)) if isinstance(pids, list) else str(pids)
        command = [*tailsnap, "attach", "--pid", pids, "--quiet", "-o", self._output]
        command += ["--sampling"] if sampling else []
        with self._log.open("w") as log:
            command += ["--metrics-address", self.address, *options]
            self.process = subprocess.Popen([*prefix, *command], stderr=log)

    def __enter__(self):
        def settled():
            return "attached to" in self.log() or self.process.poll() is not None

        try:
            self.until(settled)
            assert "attached to" in self.log(), self.log()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._directory.cleanup()

    def log(self):
        return self._log.read_text()

    def until(self, condition):
        return eventually(condition, PATIENCE)

    def traces(self, count):
        """Waits for that many."""
        self.until(lambda: self.metric("captures_total", outcome="exported") >= count)
        return _traces(self._output)

    def written(self, count):
        """Waits for that many in the file, whatever their place in the ledger."""
        self.until(lambda: self._output.exists() and self._output.read_text().count("\n") >= count)
        return _traces(self._output)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(PATIENCE) == 0, self.log()
        return _traces(self._output)

    def metrics(self):
        return scrape(self.address)

    def metric(self, name, **labels):
        return total(self.metrics(), name, **labels)

    def workers(self, module):
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        children = [int(pid) for task in tasks for pid in task.read_text().split()]
        return [pid for pid in children if module in Path(f"/proc/{pid}/cmdline").read_text()]


def scrape(address):
    with urllib.request.urlopen(f"http://{address}/metrics", timeout=30) as response:
        families = text_string_to_metric_families(response.read().decode())
        return [sample for family in families for sample in family.samples]


def total(samples, name, **labels):
    matching = (each for each in samples if each.name == f"tailsnap_{name}")
    return sum(each.value for each in matching if labels.items() <= each.labels.items())


def patched_bytes(pid):
    """How many bytes of the process's code differ from its files."""
    count = 0
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            addresses, permissions, offset, _, inode, *path = line.split()
            if "x" in permissions and inode != "0":
                start, end = (int(part, 16) for part in addresses.split("-"))
                with open(path[0], "rb") as file:
                    original = os.pread(file.fileno(), end - start, int(offset, 16))
                present = os.pread(memory.fileno(), len(original), start)
                if present != original:
                    count += sum(a != b for a, b in zip(present, original, strict=True))
    return count


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def unread_bytes(worker):
    """In the worker's end of its socket."""
    number = int(Path(f"/proc/{worker}/cmdline").read_text().split("\0")[-3])
    pidfd = os.pidfd_open(worker)
    pidfd_getfd = 438
    with socket.socket(fileno=ctypes.CDLL(None).syscall(pidfd_getfd, pidfd, number, 0)) as channel:
        os.close(pidfd)
        return select.select([channel], [], [], 0)[0]
