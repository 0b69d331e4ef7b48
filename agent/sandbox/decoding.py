"""The worker's jobs for snapshots."""

from contextlib import suppress
from importlib import import_module

from ..binaries.files import Files
from ..decode import events_text as text
from ..decode.address_space import AddressSpace
from ..decode.confirmation import is_confirmed
from ..decode.decoder import Decoder
from ..model.interpreter import Query
from ..model.profile import DecodeResult
from ..model.snapshot import Snapshot
from ..tree.traces import build_traces

# The decoder imports these when it meets Intel PT, but a confined worker can open no file.
for _module in ("splice", "threads", "x86_64_packets"):
    with suppress(ImportError):
        import_module(f"..decode.pt.{_module}", __package__)


def decode(
    files: Files, snapshot: Snapshot, max_spans: int, kernel: bool, all_frames: bool = False
) -> DecodeResult:
    decoder = Decoder.of_files(snapshot, files, snapshot.samples, kernel, all_frames)
    built = build_traces(decoder.profiles(), max_spans)
    traces = tuple((trace, profile.summary()) for profile, trace in built)
    return DecodeResult(traces, dict(decoder.errors))


def answers(files: Files, snapshot: Snapshot) -> tuple[tuple[Query, bytes], ...]:
    """All that decoding the snapshot asks of its process."""
    decoder = Decoder.of_files(snapshot, files, snapshot.samples, False)
    for _ in decoder.profiles():
        pass
    return tuple(decoder.memory.answers.items()) if decoder.memory else ()


def events_text(files: Files, snapshot: Snapshot) -> str:
    return text.events_text(snapshot, files)


def confirm(files: Files, snapshot: Snapshot) -> bool:
    return is_confirmed(snapshot, AddressSpace(snapshot.regions, files))
