"""How a parser reaches files: it asks, and never opens a path itself."""

from collections.abc import Sequence
from typing import Protocol

from ..model.interpreter import Query
from ..model.snapshot import Region

MAX_QUERIES = 256  # at once
MAX_QUERY_BYTES = 64 << 10
MAX_ANSWERED_BYTES = 64 << 20  # in one job


class Files(Protocol):
    """A file comes as a new read-only descriptor for the caller to close, or as None."""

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

    def answers(self, queries: Sequence[Query]) -> list[bytes]:
        """One for each, from a live process that runs an interpreter; empty where there is none."""
