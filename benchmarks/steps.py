"""How many of a real program's functions can be timed without a single step."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tailsnap.agent.arch import isa
from tailsnap.agent.arch.interface import Flow
from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.errors import InputError
from tailsnap.agent.planning.placement import place_function
from tailsnap.agent.runtimes.registry import open_binary

from .tables import STEPS, Row, alone


def _steps(path: Path) -> Iterator[int | None]:
    """Of each named function that calls another; None for one that cannot be probed."""
    with LocalFiles() as files, path.open("rb") as file:
        binary = open_binary(file.fileno(), str(path), files)
        for start in sorted({symbol.start for symbol in binary.functions()}):
            steps, extent = None, binary.extent(start)
            if any(
                isa.flow(each) is Flow.CALL for each in isa.decode(binary.elf, start, extent.end)
            ):
                with suppress(InputError):
                    steps = place_function(binary, extent, extent.name)[0].steps
                yield steps


def unstepped(_: Path) -> Iterator[Row]:
    programs = {
        "Redis": Path(os.path.realpath(shutil.which("redis-server"))),
        "PostgreSQL": max(Path("/usr/lib/postgresql").glob("*/bin/postgres")),
    }
    for name, path in programs.items():
        steps = list(_steps(path))
        share = f"{steps.count(0) / len(steps):.1%} of {len(steps):,}"
        yield alone(STEPS, f"{name}'s functions that call another", share, "≥ 85%")
