"""`tailsnap agent`"""

import asyncio
from pathlib import Path

import click

from ..daemon.daemon import Daemon
from ..daemon.log import log_as_json
from ..descriptors import TO_TRACE, require_descriptors


@click.command("agent")
@click.option(
    "--config",
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    required=True,
    help="The YAML configuration. It is read again when it changes, and on SIGHUP.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning"], case_sensitive=False),
    default="info",
    show_default=True,
    help="The least that is logged. Logs are JSON lines on standard error.",
)
def command(config: Path, log_level: str) -> None:
    """Run the node daemon: trace every process that the configuration matches.

    Processes are picked up as they start. SIGTERM detaches, flushes and exits.
    Try a configuration first with `tailsnap check`.
    """
    require_descriptors(TO_TRACE)
    log_as_json(log_level)
    asyncio.run(Daemon(config).run())
