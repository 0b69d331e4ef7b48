"""magic-trace's spellings of the command line."""

from collections import deque
from collections.abc import Sequence

from ..errors import InputError

_RENAMED = {"--trace-include-kernel": "--include-kernel"}
# Every other option takes a value, which must not be mistaken for an option or a command.
FLAGS = frozenset(
    {
        "-h",
        "--debug-perf",
        "--full-execution",
        "--help",
        "--include-kernel",
        "--all-frames",
        "--json",
        "--quiet",
        "--sampling",
        "--cost",
        "--self-test",
        "--version",
    }
)


def translate_arguments(arguments: Sequence[str], commands: Sequence[str]) -> list[str]:
    """Doubles single dashes, moves the command's name to the front, and expands `--target`.

    The traced program's own command line is never touched.
    """
    pending = deque(arguments)
    command: str | None = None
    ours: list[str] = []
    target: list[str] = []
    while pending and pending[0] != "--":
        if pending[0].startswith("-") and pending[0] != "-":
            option = _take_option(pending)
            if option[0] == "--target":
                target = _target(option, target)
            else:
                ours += option
        elif command is None and pending[0] in commands:
            command = pending.popleft()
        elif command in (None, "run"):
            break  # at the program to run, or at a misspelt command
        else:
            ours.append(pending.popleft())

    if target:
        if command not in (None, "run"):
            raise InputError(f"--target starts a program, which {command} does not", "Use run.")
        if pending and pending[0] == "--":
            pending.popleft()
        return ["run", *ours, "--", *target, *pending]
    if command is None and pending and pending[0] != "--":
        return [pending.popleft(), *ours, *pending]  # so that the error names the command
    return [*([command] if command else []), *ours, *pending]


def _take_option(pending: deque[str]) -> list[str]:
    word = pending.popleft()
    name, equals, value = word.partition("=")
    if name.startswith("-o") and name != "-o" and not _is_long(name):
        return [word]  # -oFILE
    if len(name) > 2 and not name.startswith("--"):
        name = "-" + name
    name = _RENAMED.get(name, name)
    if equals:
        return [name, value] if name == "--target" else [f"{name}={value}"]
    if name in FLAGS or not pending or pending[0] == "--":
        return [name]
    return [name, pending.popleft()]


def _is_long(name: str) -> bool:
    return name in ("-output", "-overhead", "-otlp-endpoint", "-otlp-protocol")


def _target(option: list[str], earlier: list[str]) -> list[str]:
    if earlier or len(option) < 2:
        raise InputError("--target takes one program", "Write: tailsnap run -- PROGRAM ARGUMENTS")
    return option[1:]
