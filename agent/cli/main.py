"""The `tailsnap` command."""

import io
import logging
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from ...exporters.errors import SettingsError
from ...exporters.text import printable
from ..descriptors import TO_START, require_descriptors, shortage_behind
from ..errors import TailsnapError
from .magic_trace import translate_arguments

COMMANDS = (
    "demo",
    "probe",
    "symbols",
    "run",
    "attach",
    "agent",
    "check",
    "decode",
    "view",
    "report",
)


class _Commands(click.Group):
    """Imports a command only when it runs, so that the daemon holds no other's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f".{cmd_name}", __package__).command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tailsnap")
def tailsnap() -> None:
    """When one call in a program is slow, show what that call did.

    Start with `sudo tailsnap demo`.
    """


class _Message(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _shown(record.getMessage())


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Message())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("tailsnap").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold what the locale lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        require_descriptors(TO_START)
        tailsnap.main(translate_arguments(sys.argv[1:], COMMANDS), prog_name="tailsnap")
    except Exception as raised:
        error = shortage_behind(raised) or raised
        if isinstance(error, TailsnapError):
            _fail(str(error), error.exit_status)
        if isinstance(error, SettingsError):
            _fail(str(error), 2)
        if os.environ.get("TAILSNAP_TRACEBACK"):
            raise
        if isinstance(error, OSError):
            cause = f"{error.filename or 'a system call failed'}: {error.strerror or error}"
            _fail(f"{cause}\n  TAILSNAP_TRACEBACK=1 shows what Tailsnap was doing.", 1)
        _fail(f"internal error: {error!r}\n  Set TAILSNAP_TRACEBACK=1 and report the output.", 1)


def _shown(message: str) -> str:
    return "tailsnap: " + "\n".join(map(printable, message.split("\n")))


def _fail(message: str, status: int) -> NoReturn:
    # By way of the log, which keeps the order and does not wait for a stalled reader.
    for handler in logging.getLogger().handlers:
        handler.setFormatter(_Message())
    logging.getLogger(__name__).error("%s", message)
    sys.exit(status)
