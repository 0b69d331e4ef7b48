"""The agent's end of a worker: starts it when needed, and replaces it when it crashes or hangs."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self, TypeVar

import msgspec

from ...exporters.text import printable
from ..binaries.files import MAX_ANSWERED_BYTES, MAX_QUERIES, MAX_QUERY_BYTES, Files
from ..descriptors import shortage_behind
from ..errors import InputError, TailsnapError
from .memory_limit import OUT_OF_MEMORY_STATUS, worker_memory
from .wire import (
    FileRequest,
    JobFailure,
    JobRequest,
    JobResult,
    MemoryRequest,
    Reply,
    receive,
    send,
)

T = TypeVar("T")

MAX_REPLY_BYTES = 512 << 20
_LEAST_QUERY_COST = 256  # bytes
_KEPT_VARIABLES = ("PYTHONPATH", "LD_LIBRARY_PATH", "TAILSNAP_TRACEBACK")
_REASON = re.compile(r"[a-z_]{1,32}")


class Worker:
    """Runs the functions of one module of this package, one at a time."""

    def __init__(self, module: str, *, idle_seconds: float) -> None:
        self._module = module
        self._idle_seconds = idle_seconds
        self._thread = ThreadPoolExecutor(1, module)
        self._child: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._memory = 0  # the latest child's limit
        self._retirement: asyncio.TimerHandle | None = None

    async def in_thread(self, function: Callable[[], T]) -> T:
        """Runs `function` where it may use `call`."""
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._thread, function)
        finally:
            if self._retirement:
                self._retirement.cancel()
            # An idle worker's memory is worth more than its caches.
            self._retirement = loop.call_later(self._idle_seconds, self._thread.submit, self._stop)

    def call(
        self,
        job: str,
        returns: type[T],
        files: Files,
        *arguments: object,
        fd: int | None = None,
        seconds: float = 60,
    ) -> T:
        """Raises TailsnapError for whatever goes wrong."""
        try:
            encoded = tuple(msgspec.Raw(msgspec.msgpack.encode(each)) for each in arguments)
        except UnicodeError:
            raise InputError("a name is not valid UTF-8", reason="bad_name") from None
        if self._child and self._child[0].poll() is not None:
            self._stop()
        try:
            reply = self._exchange(JobRequest(job, encoded), fd, files, time.monotonic() + seconds)
            if isinstance(reply, JobResult):
                return msgspec.msgpack.decode(reply.value, type=returns)
        except TimeoutError:
            self._stop()
            cause = f"the worker did not finish within {seconds:.0f} s"
            raise TailsnapError(cause, reason="worker_timeout") from None
        except (EOFError, OSError, ValueError, msgspec.MsgspecError) as error:
            status = self._stop()
            if shortage := shortage_behind(error):
                raise shortage from None
            if status == OUT_OF_MEMORY_STATUS:
                raise TailsnapError(
                    f"the worker ran out of its {self._memory >> 20} MB of memory",
                    "It gets a third of Tailsnap's memory limit, up to 2 GB. Raise that limit.",
                    reason="worker_out_of_memory",
                ) from None
            cause = f"the worker died (exit status {status})"
            raise TailsnapError(cause, reason="worker_died") from None
        kind = InputError if reply.is_input_error else TailsnapError
        next_step = "\n".join(map(printable, reply.next_step.split("\n")[:50]))
        reason = reply.reason if _REASON.fullmatch(reply.reason) else "failed"
        raise kind(printable(reply.cause), next_step, reason=reason)

    def _exchange(
        self, request: JobRequest, fd: int | None, files: Files, deadline: float
    ) -> JobResult | JobFailure:
        channel = self._start()
        channel.settimeout(deadline - time.monotonic())
        send(channel, request, fd)
        allowance = MAX_ANSWERED_BYTES
        while (left := deadline - time.monotonic()) > 0:
            channel.settimeout(left)
            reply: Reply = msgspec.msgpack.decode(receive(channel, MAX_REPLY_BYTES)[0], type=Reply)
            if isinstance(reply, MemoryRequest):
                allowance -= _cost(reply)
                refusal = [b""] * len(reply.queries)
                send(channel, files.answers(reply.queries) if allowance >= 0 else refusal)
                continue
            if not isinstance(reply, FileRequest):
                return reply
            file = _open(files, reply)
            try:
                send(channel, None, file)
            finally:
                if file is not None:
                    os.close(file)
        raise TimeoutError

    def _start(self) -> socket.socket:
        if not self._child:
            self._memory = worker_memory()
            ours, theirs = socket.socketpair()
            command = [sys.executable, "-P", "-m", f"{__package__}.child"]
            # The agent's environment may hold credentials.
            environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
            with theirs:
                process = subprocess.Popen(
                    [*command, str(self._memory), str(theirs.fileno()), self._module],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=None if "TAILSNAP_TRACEBACK" in environment else subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                    # Out of Ctrl-C's reach. A session of its own would also be an autogroup, in
                    # which the event loop's priority counts for nothing.
                    process_group=0,
                )
            self._child = (process, ours)
        return self._child[1]

    def warm_up(self) -> None:
        """Starts the worker ahead of its first job."""
        self._thread.submit(self._start)

    def _stop(self) -> int | None:
        child, self._child = self._child, None
        if not child:
            return None
        process, channel = child
        channel.close()
        with suppress(PermissionError):  # without CAP_KILL, it ends when it sees the socket close
            process.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        return process.returncode

    def interrupt(self) -> None:
        """Makes the running job fail at once."""
        if child := self._child:
            with suppress(OSError):
                child[1].shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._retirement:
            self._retirement.cancel()
        self.interrupt()
        self._thread.shutdown(cancel_futures=True)
        self._stop()


def _cost(request: MemoryRequest) -> int:
    """Raises ValueError for what no honest worker asks."""
    queries = request.queries
    if len(queries) > MAX_QUERIES or not all(
        0 <= place < 2**64 and 0 <= size <= MAX_QUERY_BYTES for place, size in queries
    ):
        raise ValueError("a request for memory is past its limits")
    return sum(max(size, _LEAST_QUERY_COST) for _, size in queries)


def _open(files: Files, request: FileRequest) -> int | None:
    match request.method:
        case "mapped":
            return files.mapped(request.region) if request.region else None
        case "debug_file":
            return files.debug_file(os.fsdecode(request.name))
        case "debuginfod":
            is_build_id = re.fullmatch(rb"[0-9a-f]{8,128}", request.name)
            return files.debuginfod(request.name.decode()) if is_build_id else None
        case "perf_map":
            return files.perf_map(0)
        case "kernel_symbols":
            return files.kernel_symbols()
