"""How a runtime learns what a record only points to: it asks, and remembers the answers."""

from collections.abc import Iterable

from ..binaries.files import MAX_QUERIES, MAX_QUERY_BYTES, Files
from ..model.interpreter import LoadedInterpreter, Query


class ProcessMemory:
    """For one snapshot. What it reads is untrusted, and younger than the samples."""

    def __init__(self, loaded: LoadedInterpreter, files: Files) -> None:
        self.answers = dict(loaded.answers)
        self._files = files

    def read(self, address: int, size: int) -> bytes:
        """Empty unless all of it could be read."""
        return self._answer(Query(address, size)) if size else b""

    def note(self, key: int) -> bytes:
        """What the runtime's BPF program noted under `key`; empty when that is gone."""
        return self._answer(Query(key))

    def prefetch(self, queries: Iterable[Query]) -> None:
        """Saves a round trip to the agent for each."""
        wanted = [
            query
            for query in dict.fromkeys(queries)
            if query not in self.answers
            and 0 <= query.place < 2**64
            and 0 <= query.size <= MAX_QUERY_BYTES
        ]
        for first in range(0, len(wanted), MAX_QUERIES):
            batch = wanted[first : first + MAX_QUERIES]
            self.answers.update(zip(batch, self._files.answers(batch), strict=True))

    def _answer(self, query: Query) -> bytes:
        if query not in self.answers:
            self.prefetch([query])
        return self.answers.get(query, b"")
