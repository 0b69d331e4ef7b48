"""`--debug-perf`: the only way in which stack bytes reach a disk."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from ..model.snapshot import Snapshot

log = logging.getLogger(__name__)


def keep_snapshot(directory: Path, snapshot: Snapshot, events_text: Callable[[], str]) -> None:
    """The perf.data comes first, because it matters most when the decoder fails."""
    from ..formats.perf_data.writer import write_perf_data

    pid = snapshot.threads[0].pid if snapshot.threads else 0
    end = snapshot.call.end if snapshot.call else 0
    folder = directory / f"snapshot-{snapshot.epoch_offset + end}-{pid}"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        folder.mkdir(mode=0o700)
        with _private(folder / "perf.data") as file:
            write_perf_data(snapshot, file)
        text = events_text()
        with _private(folder / "events.txt") as file:
            file.write(text.encode())
    except OSError as error:
        log.warning("cannot keep the snapshot in %s: %s", folder, error.strerror)
    else:
        log.info("kept the snapshot in %s", folder)


def _private(path: Path) -> BinaryIO:
    return open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "w+b")
