"""Finds code that a process has changed in memory, where a uprobe would undo the change."""

import os
from collections.abc import Collection
from contextlib import suppress

from ..model.snapshot import Region
from ..targets.mapped_file import MappedFile

_BREAKPOINT, _CALL, _LONG_NOP = b"\xcc", b"\xe8", b"\x0f"


def patched_offset(
    pid: int, file: MappedFile, regions: list[Region], offsets: Collection[int]
) -> int:
    """An offset at which memory differs from the file other than by a uprobe, or 0."""
    with suppress(OSError), open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for region in regions:
            link = f"/proc/{pid}/map_files/{region.start:x}-{region.end:x}"
            for offset in offsets:
                if region.start <= (address := region.start + offset - region.offset) < region.end:
                    stored = os.pread(file.fd, 1, offset)
                    present = os.pread(memory.fileno(), 1, address)
                    if present in (stored, _BREAKPOINT) or (stored, present) == (_LONG_NOP, _CALL):
                        continue
                    # Another file may have taken its place meanwhile.
                    if os.readlink(link) == os.readlink(f"/proc/self/fd/{file.fd}"):
                        return offset
    return 0
