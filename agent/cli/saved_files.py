"""The traces in the files that `view` and `report` are given."""

import logging
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ...exporters.otlp.json_reader import LeftOut, SavedTrace, TraceAssembler
from ..errors import InputError
from ..text_files import as_text

log = logging.getLogger(__name__)

MAX_LINE = 32 << 20  # ten times the longest that Tailsnap writes
_PATIENCE = 50  # lines of something else, before a file's first trace
_SAVE = "Give the .jsonl that -o FILE.jsonl writes."
_DECODE = "Make traces of it first: tailsnap decode {0} -o traces.jsonl"

_BINARY_KINDS = (
    (rb"PERFILE2|2ELIFREP", "a perf.data recording", _DECODE),
    (rb"\x1f\x8b", "compressed with gzip", "Unpack it: zcat {0} | tailsnap {1} -"),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", "Unpack it: zstdcat {0} | tailsnap {1} -"),
    (rb"\xfd7zXZ", "compressed with xz", "Unpack it: xzcat {0} | tailsnap {1} -"),
    (rb"BZh\d", "compressed with bzip2", "Unpack it: bzcat {0} | tailsnap {1} -"),
    (rb"PK\x03\x04", "a zip archive", "Unpack it first."),
    (rb".{257}ustar", "a tar archive", "Unpack it first."),
    (rb"\x7fELF", "a program", _SAVE),
)
_TEXT_KINDS = (
    (r"\s*<(!doctype html|html)", "an HTML page", "Open it in a browser. " + _SAVE),
    (r'\s*\{\s*\n\s*"resourceSpans"', "indented JSON", "Try: jq -c . {0} | tailsnap {1} -"),
    (r'\s*\[\s*\{\s*"resourceSpans"', "a JSON array", "Try: jq -c '.[]' {0} | tailsnap {1} -"),
    (r'\s*\{\s*"resource(Metrics|Logs)"', "OTLP metrics or logs, not traces", _SAVE),
    (r'\s*\{\s*"triggers"', "the output of report --json", _SAVE),
    (r'\s*\{\s*"data"', "Jaeger's JSON, not OTLP's", _SAVE),
    (r'\s*\{\s*"(time|level|msg|message|ts)"', "a log", _SAVE),
    (r'\s*(\{\s*"|\[\s*[{"])', "JSON, but not OTLP traces", _SAVE),
    (r"(?s:.*)\d\.\d{6,9}: +(\d+ +)?[\w-]+:", "the text of perf script", _DECODE),
    (r"\n[^\0]*?[\0-\x08]", "a Perfetto trace, or other protobuf", "Open it in Perfetto. " + _SAVE),
    (r"(?s:.*)[\0-\x08]", "a binary file", _SAVE),
    (r"", "a log or other text, not traces", _SAVE),
)
_TRACE_LINE = re.compile(r'\{\s?"resourceSpans"|.*"(spanId|stringValue|intValue)":')
_LEFT_OUT = {
    LeftOut.STRAY_SPANS: "spans left out, as they are under no root span of Tailsnap's",
    LeftOut.REPEATED_TRACES: "traces left out, as they were copies of others",
}

files_argument = click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(readable=False, allow_dash=True, path_type=Path),
)


def saved_traces(files: Sequence[Path], command: str) -> Iterator[SavedTrace]:
    """Warns at the end of whatever it left out. `command` is for the advice in errors."""
    assembler = TraceAssembler()
    for file in files:
        try:
            yield from _read(file, assembler, command)
        except OSError as error:
            raise InputError(f"cannot read {file}: {error.strerror}", _SAVE) from None
    yield from assembler.finish()
    for reason, count in assembler.left_out.items():
        if count:
            log.warning("%s: %s", _LEFT_OUT[reason], f"{count:,}")


def _read(file: Path, assembler: TraceAssembler, command: str) -> Iterator[SavedTrace]:
    piped = str(file) == "-"
    name = "standard input" if piped else str(file)

    def refusal(kind: str, next_step: str) -> InputError:
        return InputError(f"{name} is {kind}", next_step.format(shlex.quote(str(file)), command))

    if piped and os.isatty(0):
        raise refusal("a terminal", _SAVE)
    if not piped and file.is_dir():
        raise refusal("a directory", "Name the files in it: tailsnap {1} {0}/*.jsonl")
    with open(0 if piped else file, "rb", closefd=not piped) as source:
        for magic, *kind in _BINARY_KINDS:
            if re.match(magic, source.peek(512), re.DOTALL):
                raise refusal(*kind)
        # The escapes are not JSON's, so a line with bytes that are not text counts as damaged.
        text = as_text(source, errors="backslashreplace")
        start, good, bad, first_bad, is_ours = "", 0, 0, 0, False
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
            start += line[: 4096 - len(start)]
            if line.isspace():
                continue
            try:
                traces = assembler.add(line.lstrip("\ufeff"))  # files may be joined with cat
            except ValueError:
                bad, first_bad = bad + 1, first_bad or number
                is_ours = is_ours or bool(_TRACE_LINE.match(line[:4096]))
                if len(line) == MAX_LINE and is_ours:
                    cause = f"line {number:,} of {name} is longer than {MAX_LINE >> 20} MB"
                    raise InputError(cause, _SAVE) from None
                if not good and (bad > _PATIENCE or len(line) == MAX_LINE):
                    break
            else:
                good += 1
                yield from traces
    # A file may hold nothing but a piece of one line, from a kill or a rotation.
    if bad and not good and (bad > 2 or not is_ours or start.startswith("[")):
        raise refusal(*next(kind for sign, *kind in _TEXT_KINDS if re.match(sign, start, re.I)))
    if bad:
        lines = "1 line that is" if bad == 1 else f"{bad:,} lines that are"
        where = f"line {first_bad:,}" if bad == 1 else f"the first is line {first_bad:,}"
        log.warning("%s: skipped %s cut short or damaged (%s)", name, lines, where)
