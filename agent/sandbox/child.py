"""The worker process: `python -m tailsnap.agent.sandbox.child MEMORY_BYTES SOCKET MODULE`."""

import codecs
import inspect
import os
import signal
import socket
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

import msgspec

from ..errors import InputError, TailsnapError
from ..model.interpreter import Query
from ..model.snapshot import Region
from .confinement import confine
from .memory_limit import OUT_OF_MEMORY_STATUS
from .wire import FileRequest, JobFailure, JobRequest, JobResult, MemoryRequest, receive, send

_NO_LIMIT = 1 << 40


class _AgentFiles:
    """`Files` that asks the agent, which decides what this job may see."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def _ask(self, request: FileRequest) -> int | None:
        send(self._channel, request)
        return receive(self._channel, _NO_LIMIT, fds=1)[1]

    def mapped(self, region: Region) -> int | None:
        return self._ask(FileRequest("mapped", region))

    def debug_file(self, path: str) -> int | None:
        return self._ask(FileRequest("debug_file", name=os.fsencode(path)))

    def debuginfod(self, build_id: str) -> int | None:
        return self._ask(FileRequest("debuginfod", name=os.fsencode(build_id)))

    def perf_map(self, pid: int) -> int | None:
        return self._ask(FileRequest("perf_map"))

    def kernel_symbols(self) -> int | None:
        return self._ask(FileRequest("kernel_symbols"))

    def answers(self, queries: Sequence[Query]) -> list[bytes]:
        send(self._channel, MemoryRequest(tuple(queries)))
        return msgspec.msgpack.decode(receive(self._channel, _NO_LIMIT)[0], type=list[bytes])


def _run(jobs: ModuleType, request: JobRequest, files: _AgentFiles, fd: int | None) -> object:
    """A job takes `files`, then the descriptor if one came, then the request's arguments."""
    job = getattr(jobs, request.job)
    given = [files] if fd is None else [files, fd]
    parameters = list(inspect.signature(job).parameters.values())[len(given) :]
    arguments = (
        msgspec.msgpack.decode(argument, type=parameter.annotation)
        for argument, parameter in zip(request.arguments, parameters, strict=False)
    )
    try:
        return JobResult(msgspec.Raw(msgspec.msgpack.encode(job(*given, *arguments))))
    except TailsnapError as error:
        cause, next_step = (_encodable(text) for text in (error.cause, error.next_step))
        return JobFailure(cause, next_step, error.reason, isinstance(error, InputError))
    except MemoryError:
        raise
    except Exception as error:
        if os.environ.get("TAILSNAP_TRACEBACK"):
            raise
        # Its text could quote stack bytes.
        return JobFailure(f"internal error ({type(error).__name__})", "", "worker_failed", False)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = socket.socket(fileno=int(sys.argv[2]))
    jobs = import_module(f"{__package__}.{sys.argv[3]}")
    codecs.lookup("unicode_escape")  # for `printable`; once confined, it could not be imported
    try:
        confine(int(sys.argv[1]))
    except OSError as error:
        cause = f"the worker cannot give up its privileges: {error.strerror}"
        next_step = "It needs CAP_SETUID, CAP_SETGID and seccomp."
        send(channel, JobFailure(cause, next_step, "worker_failed", False))
        return
    files = _AgentFiles(channel)
    try:
        while True:
            data, fd = receive(channel, _NO_LIMIT, fds=1)
            send(channel, _run(jobs, msgspec.msgpack.decode(data, type=JobRequest), files, fd))
            del data
            if fd is not None:
                os.close(fd)
    except MemoryError:
        os._exit(OUT_OF_MEMORY_STATUS)  # its caches may be what fills it
    except (EOFError, ConnectionError):
        pass


if __name__ == "__main__":
    main()
