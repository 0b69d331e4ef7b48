"""The self-test's bundle: a zip of snapshots, with the files that decoding them needs."""

import io
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from ..binaries.local_files import LocalFiles
from ..errors import InputError
from ..model.snapshot import Region, Snapshot, Wait
from .perf_data.reader import read_perf_data
from .perf_data.writer import write_perf_data

FILES = "files"  # a folder for --symfs
_MAGIC = b"PK\x03\x04"
_MOST_BYTES, _MOST_MEMBERS = 2 << 30, 10_000


def write_bundle(file: BinaryIO, cases: Mapping[str, Path], report: str) -> None:
    """`cases` has the folder of each, with its log and its snapshots."""
    regions: dict[str, Region] = {}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as bundle, LocalFiles() as files:
        bundle.writestr("probe.json", report)
        for name, folder in cases.items():
            bundle.write(folder / "tailsnap.log", f"{name}/tailsnap.log")
            for number, path in enumerate(sorted(folder.glob("*/perf.data"))):
                with read_perf_data(path) as recording:
                    snapshot, copy = _own_part(recording.snapshot), io.BytesIO()
                    write_perf_data(snapshot, copy)
                bundle.writestr(f"{name}/{number:02}/perf.data", copy.getvalue())
                regions |= {region.path: region for region in snapshot.regions}
        for name, region in regions.items():
            if (fd := files.mapped(region)) is not None:
                content = os.pread(fd, os.fstat(fd).st_size, 0)
                os.close(fd)
                bundle.writestr(f"{FILES}/{name.lstrip('/')}", content)


def _own_part(snapshot: Snapshot) -> Snapshot:
    """A wait names the task that ended it or ran in its place, which may be anyone's."""

    def anonymous(wait: Wait) -> Wait:
        waker = wait.waker if wait.waker == "interrupt" else ""
        return replace(wait, waker=waker, ran_instead="")

    return replace(snapshot, waits=tuple(map(anonymous, snapshot.waits)))


def is_bundle(path: Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def unpack(path: Path, folder: Path) -> list[Path]:
    """Gives its snapshots."""
    hint = "Give the file that `tailsnap probe --self-test` left."
    try:
        with zipfile.ZipFile(path) as bundle:
            members = bundle.infolist()
            if len(members) > _MOST_MEMBERS or sum(m.file_size for m in members) > _MOST_BYTES:
                limits = f"{_MOST_MEMBERS:,} files or {_MOST_BYTES >> 30} GB"
                raise InputError(f"{path} holds over {limits}", hint)
            bundle.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise InputError(f"cannot unpack {path}: {error}", hint) from None
    if not (snapshots := sorted(folder.glob("*/*/perf.data"))):
        raise InputError(f"{path} holds no snapshots", hint)
    return snapshots
