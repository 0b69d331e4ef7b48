"""`tailsnap run`."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import suppress

import click

from ...exporters.text import printable
from ..config.trigger_spec import SpecKind
from ..descriptors import TO_TRACE, require_descriptors
from ..log_writer import flush_log, log_in_background
from ..session.launch import HeldChild, exit_like, find_program
from .help import HeadedCommand
from .live import tracing
from .options import TraceOptions, trace_options

_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGQUIT)


@click.command("run", cls=HeadedCommand, context_settings={"allow_interspersed_args": False})
@trace_options
@click.argument(
    "program", type=click.Path(readable=False), metavar="-- COMMAND...", nargs=-1, required=True
)
def command(options: TraceOptions, program: tuple[str, ...]) -> None:
    """Start a program and trace it.

    Its standard streams and exit status pass through. Children that it forks are traced too.
    After --count or --duration it runs on, untraced.

    \b
    Example:
      sudo tailsnap run --trigger handle --slower-than 10ms -- ./server
    """
    exit_like(run_program(options, program))


def run_program(options: TraceOptions, program: Sequence[str]) -> int:
    require_descriptors(TO_TRACE)
    in_the_program = any(
        not trigger.spec.library and trigger.spec.kind is not SpecKind.AUTO
        for trigger in options.triggers
    )
    child = HeldChild(find_program(program[0], must_be_elf=in_the_program), program)
    try:
        log_in_background()  # after the fork, as it starts a thread
        asyncio.run(_trace(options, child))
    finally:
        status = child.wait()
    flush_log()  # to end by the child's signal skips the flush at exit
    return status


async def _trace(options: TraceOptions, child: HeldChild) -> None:
    loop = asyncio.get_running_loop()
    async with tracing(options) as session:
        path = os.path.realpath(child.program)
        name = printable(os.path.basename(path))
        known = {"service.name": name, "process.executable.name": name}
        known["process.executable.path"] = printable(path)
        files = await child.files(session.tracer.services.planner)
        session.check([await session.family.add(child.pid, known, files, quietly=True)])

        def on_signal(number: int) -> None:
            if number in _PASSED_ON or not _in_foreground():
                child.send_signal(number)
            if number == signal.SIGINT and not options.triggers:
                session.interrupted.set()

        for number in (*_PASSED_ON, *_FROM_THE_TERMINAL):
            loop.add_signal_handler(number, on_signal, number)
        child.release()
        await session.wait(child.exited())
    await child.exited()


def _in_foreground() -> bool:
    """Then the terminal has sent the child the same signal."""
    with suppress(OSError), open("/dev/tty", "rb", 0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
