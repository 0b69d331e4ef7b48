"""`tailsnap attach`."""

import asyncio
import logging
import os
import re
import signal

import click

from ..config.trigger_spec import SpecKind
from ..descriptors import TO_TRACE, require_descriptors
from ..errors import InputError, TailsnapError
from ..log_writer import log_in_background
from ..targets import procfs
from .help import HeadedCommand
from .live import tracing
from .options import TraceOptions, trace_options

log = logging.getLogger(__name__)


@click.command("attach", cls=HeadedCommand)
@click.option(
    "--pid",
    "-p",
    "pids",
    metavar="PID[,PID]",
    multiple=True,
    required=True,
    help="The processes to trace. Children that they fork from now on are traced too, and "
    "with an auto: trigger, so are their existing workers.",
)
@trace_options
def command(options: TraceOptions, pids: tuple[str, ...]) -> None:
    """Trace running processes until Ctrl-C, --count or --duration.

    \b
    Example:
      sudo tailsnap attach --pid "$(pidof redis-server)" --slower-than 30ms
    """
    words = [word for each in pids for word in re.split(r"[,\s]+", each) if word]
    if not words:
        raise InputError("--pid is empty", "Is the program running?")
    require_descriptors(TO_TRACE)
    log_in_background()
    asyncio.run(_trace(options, list(dict.fromkeys(map(_process, words)))))


def _process(word: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", word):
        raise InputError(f'"{word}" is not a PID', f'Try --pid "$(pidof {word})".')
    status = procfs.read(int(word), "status")
    if not (found := re.search(r"^Tgid:\s+(\d+)", status, re.MULTILINE)):
        raise InputError(f"no process has PID {word}", "It may have exited. List them: ps -e")
    if (pid := int(found[1])) != int(word):
        raise InputError(f"{word} is a thread of process {pid}", f"Use --pid {pid}.")
    has_no_program = procfs.executable(pid) is None
    if has_no_program and len(procfs.thread_ids(pid)) > 1:
        cause = f"the main thread of process {pid} has exited, and the kernel places probes by it"
        raise InputError(cause, "Trace it from its start, with tailsnap run.")
    if pid == os.getpid():
        raise InputError(f"process {pid} is Tailsnap itself", "Name another program.")
    if has_no_program:
        is_zombie = re.search(r"^State:\s+[ZX]", status, re.MULTILINE)
        cause = f"process {pid} {'has exited' if is_zombie else 'is a kernel thread'}"
        raise InputError(cause, "Name a running program.")
    return pid


async def _trace(options: TraceOptions, pids: list[int]) -> None:
    async with tracing(options) as session:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, session.interrupted.set)
        session.check([await session.family.add(pid, quietly=True) for pid in pids])
        named = ", ".join(map(str, pids))
        if any(trigger.spec.kind is SpecKind.AUTO for trigger in options.triggers):
            # Listed once the parents are watched, so that no fork falls in between.
            workers = {each for pid in pids for each in procfs.workers(pid)} - {*pids, os.getpid()}
            for pid in sorted(workers):
                await session.family.add(pid)
            named += f" and {len(workers)} worker{'s' * (len(workers) > 1)}" if workers else ""
        log.info("attached to %s; Ctrl-C ends the trace", named)
        await session.wait(session.family.all_gone.wait())
    if session.has_lost_traces:
        raise TailsnapError("not every trace was decoded and exported", "The lines above say why.")
