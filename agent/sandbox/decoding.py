"""The worker's jobs for snapshots."""

from contextlib import suppress
from importlib import import_module

from ..binaries.files import Files
from ..decode import events_text as text
from ..decode.address_space import AddressSpace
from ..decode.confirmation import is_confirmed
from ..decode.decoder import Decoder
from ..decode.room import Room
from ..explain.normal import with_calls
from ..explain.paths import path_times, table_by_kind
from ..explain.traces import explained_traces
from ..model.interpreter import Query
from ..model.normal import NormalCall
from ..model.profile import DecodeResult
from ..model.snapshot import Snapshot

# The decoder imports these when it meets Intel PT, but a confined worker can open no file.
for _module in ("splice", "threads", "x86_64_packets"):
    with suppress(ImportError):
        import_module(f"..decode.pt.{_module}", __package__)


def decode(
    files: Files,
    snapshot: Snapshot,
    max_spans: int,
    kernel: bool,
    all_frames: bool = False,
    normal: NormalCall | None = None,
) -> DecodeResult:
    decoder = Decoder.of_files(
        snapshot, files, snapshot.samples, kernel, all_frames, Room(max_spans)
    )
    built = explained_traces(decoder.profiles(), max_spans, normal or NormalCall())
    traces = tuple((trace, profile.summary()) for profile, trace in built)
    return DecodeResult(traces, dict(decoder.errors))


def answers(files: Files, snapshot: Snapshot) -> tuple[tuple[Query, bytes], ...]:
    """All that decoding the snapshot asks of its process."""
    decoder = Decoder.of_files(snapshot, files, snapshot.samples, False)
    for _ in decoder.profiles():
        pass
    return tuple(decoder.memory.answers.items()) if decoder.memory else ()


def learn(
    files: Files, normal: NormalCall, fast: list[Snapshot], kernel: bool, all_frames: bool
) -> NormalCall:
    decoders = (Decoder.of_files(each, files, each.samples, kernel, all_frames) for each in fast)
    profiles = (profile for decoder in decoders for profile in decoder.profiles())
    calls = [path_times(each, table_by_kind(each.timeline.frames)) for each in profiles]
    return with_calls(normal, calls)


def events_text(files: Files, snapshot: Snapshot) -> str:
    return text.events_text(snapshot, files)


def confirm(files: Files, snapshot: Snapshot) -> bool:
    return is_confirmed(snapshot, AddressSpace(snapshot.regions, files))
