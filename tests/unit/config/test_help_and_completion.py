import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from tailsnap.agent.cli.main import tailsnap


def sections(command):
    text = CliRunner().invoke(tailsnap, [command, "--help"]).output
    found = re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {heading: re.findall(r"^  (?:-\w, )?(--[\w-]+)", rows, re.M) for heading, rows in found}


def test_help_lists_each_option_of_a_live_trace_under_a_heading():
    run, attach = sections("run"), sections("attach")
    assert list(run) == ["Options", "What to trace", "Limits", "How to record", "Output"]
    assert (run["Options"], attach["Options"]) == (["--help"], ["--pid", "--help"])
    assert run["What to trace"][:2] == ["--trigger", "--slower-than"]
    assert "--output" in sections("decode")["Output"]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("at", ["attach"]),
        ("run --slower", ["--slower-than"]),
        ("run --exit-probe o", ["overdue"]),
        ("attach --callgraph-mode lbr", ["lbr", "lbr-no-stitch"]),
        ("decode --otlp-protocol g", ["grpc"]),
        ("run --slower-than soon --otlp-e", ["--otlp-endpoint"]),
    ],
)
def test_commands_options_and_choices_complete(line, offered):
    *before, incomplete = line.split()
    items = ShellComplete(tailsnap, {}, "tailsnap", "").get_completions(before, incomplete)
    assert [item.value for item in items] == offered


def test_the_documented_line_makes_bash_complete():
    script = """
    eval "$(_TAILSNAP_COMPLETE=bash_source tailsnap)"
    COMP_WORDS=(tailsnap run --trigger f --exit-probe s) COMP_CWORD=5
    _tailsnap_completion tailsnap && echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = subprocess.run(["bash", "-c", script], env={"PATH": path}, capture_output=True)
    assert (result.stdout, result.stderr) == (b"sites\n", b"")
