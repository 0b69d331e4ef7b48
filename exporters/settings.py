"""Where traces go."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class ExportSettings:
    outputs: tuple[Path, ...] = ()
    otlp_endpoint: str | None = None  # else the OTEL_* variables
    otlp_protocol: str | None = None
    waterfall: bool = False
    waterfall_to_stdout: bool = False  # only where no traced program owns standard output
    all_frames: bool = False  # the waterfall folds nothing
    spool_directory: Path | None = None
    spool_size: int = 256 << 20
    queue_size: int = 32 << 20  # for each output
    # A daemon adds to its files where a command replaces them, and OTEL_SERVICE_NAME names the
    # daemon itself, not the processes that it traces.
    daemon: bool = False
    # For a source that can wait, such as a file: `submit` then blocks while an output that works
    # is behind, where it would otherwise drop the trace.
    lossless: bool = False
