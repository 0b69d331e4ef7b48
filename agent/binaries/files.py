"""How a parser reaches files: it asks, and never opens a path itself."""

from typing import Protocol

from ..model.snapshot import Region


class Files(Protocol):
    """Each method gives a new read-only descriptor for the caller to close, or None."""

    def mapped(self, region: Region) -> int | None:
        """The ELF file behind `region`, the vDSO included."""

    def debug_file(self, path: str) -> int | None:
        """The ELF file at an absolute `path` under the traced process's own root."""

    def debuginfod(self, build_id: str) -> int | None:
        """The debug file from a debuginfod server, when one is configured."""

    def perf_map(self, pid: int) -> int | None:
        """The process's list of JIT symbols."""

    def kernel_symbols(self) -> int | None:
        """Text in the format of /proc/kallsyms."""
