"""`tailsnap symbols`."""

import os
import posixpath
import shutil
import signal
import stat
import sys
from collections.abc import Iterator

import click

from ...exporters.text import printable
from ..binaries.local_files import LocalFiles
from ..errors import InputError, TailsnapError
from ..planning.listing import Listing
from ..sandbox.worker import Worker
from ..targets import procfs
from ..targets.regions import read_regions

_PATH_MAX = 4096
_SHORT_LIST, _MOST_COSTS = 30, 300
_File = tuple[str, str, int, LocalFiles]  # the prefix of its triggers, its path, its descriptor


@click.command("symbols", options_metavar="")
@click.option(
    "--pid",
    type=click.IntRange(min=1),
    metavar="PID",
    help="List a running process and its libraries, in place of BINARY.",
)
@click.option(
    "--cost",
    is_flag=True,
    help="Say what timing each would cost. On a terminal, short lists have that anyway.",
)
@click.argument("arguments", nargs=-1, metavar="(BINARY | --pid PID) [PATTERN]")
def command(pid: int | None, cost: bool, arguments: tuple[str, ...]) -> None:
    """List the functions and USDT probes that can be triggers.

    Each line is a link-time address, then a name as --trigger takes it. PATTERN is a part of a
    name, or a glob for the whole of it; letter case does not matter.

    \b
    Examples:
      tailsnap symbols redis-server '*Command'
      sudo tailsnap symbols --pid 4121 usdt:
    """
    binary, *patterns = ("", *arguments) if pid else arguments or ("",)
    if not (pid or binary) or len(patterns) > 1:
        raise InputError(
            "give either BINARY or --pid, and at most one PATTERN",
            "For example: tailsnap symbols /usr/bin/redis-server '*Command'",
        )
    pattern = printable(patterns[0]) if patterns else ""
    found = is_stripped = False
    most_costs = _MOST_COSTS if cost else _SHORT_LIST * bool(sys.stdout and sys.stdout.isatty())
    with Worker("planning", idle_seconds=0) as worker:
        for prefix, path, fd, files in _of_process(pid) if pid else _of_file(binary):
            try:
                listing = worker.call(
                    "list_triggers", Listing, files, path, pattern, most_costs, fd=fd
                )
            except TailsnapError as error:
                if not prefix:
                    raise
                click.echo(f"tailsnap: skipped {path}: {error.cause}", err=True)
                continue
            finally:
                os.close(fd)
            found |= bool(listing.triggers)
            is_stripped |= listing.is_stripped and not prefix
            if cost and len(listing.triggers) > _MOST_COSTS:
                raise InputError(
                    f"--cost takes at most {_MOST_COSTS} matches in a file", "Give a PATTERN."
                )
            notes = [f"  ({each})" for each in listing.costs] or [""] * len(listing.triggers)
            rows = zip(listing.triggers, notes, strict=False)
            _print("".join(f"{at:#010x}  {prefix}{name}{note}\n" for (name, at), note in rows))
    stripped = "The file is stripped; its debug symbols would name more."
    if not found:
        what = printable(binary) or f"process {pid}"
        cause = f'nothing in {what} matches "{pattern}"' if pattern else f"{what} has no symbols"
        raise TailsnapError(cause, stripped if is_stripped else "Try a shorter PATTERN.")


def _print(text: str) -> None:
    previous = signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as `| head` expects
    click.echo(text, nl=False)
    signal.signal(signal.SIGPIPE, previous)


def _of_file(name: str) -> Iterator[_File]:
    path = os.path.realpath(name if os.path.lexists(name) else shutil.which(name) or name)
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"{name} is not a regular file", "Name a program or a library.")
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        hint = f"For a process, use --pid {name}." if name.isdigit() else "Check the path."
        raise InputError(f"cannot open {name}: {error.strerror}", hint) from None
    with LocalFiles() as files:
        yield "", printable(path, _PATH_MAX), fd, files


def _of_process(pid: int) -> Iterator[_File]:
    try:
        regions, files = read_regions(pid), LocalFiles.of_process(pid)
    except PermissionError:
        raise TailsnapError(f"no permission to inspect process {pid}", "Use sudo.") from None
    except OSError:
        raise InputError(f"there is no process {pid}", "Check it with ps.") from None
    program = procfs.executable(pid)
    by_path = {region.path: region for region in regions if region.inode}
    with files:
        for path in sorted(by_path, key=lambda path: (path != program, path)):
            if (fd := files.mapped(by_path[path])) is None:
                continue
            prefix = "" if path == program else f"{printable(posixpath.basename(path))}:"
            yield prefix, printable(path, _PATH_MAX), fd, files
