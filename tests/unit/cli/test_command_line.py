import shlex
from pathlib import Path

import click
import pytest

from tailsnap.agent.cli.magic_trace import FLAGS, translate_arguments
from tailsnap.agent.cli.main import COMMANDS, tailsnap
from tailsnap.agent.cli.options import trace_options
from tailsnap.agent.config.settings import Limits
from tailsnap.agent.errors import InputError


def options_of(line):
    command = click.command()(trace_options(lambda options: options))
    return command.main(shlex.split(line), standalone_mode=False)


def test_without_options_there_is_no_trigger_and_a_waterfall():
    options = options_of("")
    assert (options.triggers, options.max_spans, options.export.waterfall) == ((), 200, True)


def test_each_trigger_gets_the_shared_settings_and_no_limits_unless_asked():
    first, second = options_of("--trigger a --trigger libc:b --trigger a --slower-than 0").triggers
    assert (first.name, second.name) == ("a", "libc:b")
    assert (second.slower_than, second.limits) == (0, Limits(None, None))
    (limited,) = options_of(
        "--trigger a --traces-per-minute 5 --overhead 1% --max-spans 0"
    ).triggers
    assert (limited.limits, limited.max_spans) == (Limits(5, 0.01), 0)


def test_a_deadline_alone_is_also_the_threshold():
    (trigger,) = options_of("--trigger a --still-running-after 2s").triggers
    assert trigger.slower_than == 2_000_000_000


def test_both_spellings_of_events_and_of_output_add_up():
    options = options_of("--events a --extra-events b,c -o x.jsonl --output y.perfetto --quiet")
    assert [event.name for event in options.capture.events] == ["a", "b", "c"]
    assert options.export.outputs == (Path("x.jsonl"), Path("y.perfetto"))
    assert not options.export.waterfall


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--trigger a --slower-than 10", '--slower-than: the duration "10" has no unit'),
        ("--trigger auto:request", "auto:request needs --slower-than"),
        ("--trigger auto:stall", "auto:stall needs --slower-than"),
        ("--slower-than 1ms --until f", "--until does not go with auto:request"),
        ("--slower-than 1ms --exit-probe overdue", "--exit-probe does not go with auto:request"),
        ("--slower-than 1ms --attribute a=arg0", "auto:request names no function"),
        ("--slower-than 1ms --trigger f --until auto:stall", "not one place in the program"),
        ("--attribute a=arg0", "--attribute needs --trigger"),
        ("--trigger a --until b", "--until needs --slower-than"),
        ("--trigger a --exit-probe overdue", "--exit-probe needs --slower-than"),
        ("--trigger a --slower-than 1s --until b --exit-probe overdue", "--until ends the call"),
        ("--trigger a --slower-than 1s --until a", "names the trigger itself"),
        ("--trigger usdt:a:b --slower-than 1s", "no return to time"),
        ("--trigger a --attribute x=arg0 --attribute x=arg1", 'named "x"'),
        ("--sampling --timer-resolution cyc=1", "turns Intel PT off"),
        ("--spool-size 1G", "needs --spool-directory"),
        ("--metrics-address 9464", "HOST:PORT"),
        ("--duration 0s", "above zero"),
        ("--count 0", "from 1"),
    ],
)
def test_bad_or_contradictory_options_are_named(line, message):
    with pytest.raises(InputError, match=message):
        options_of(line)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("run -sampling -trigger . -- p", "run --sampling --trigger . -- p"),
        ("-sampling -events a,b attach -pid 7", "attach --sampling --events a,b --pid 7"),
        ("-trigger run attach -pid=7", "attach --trigger run --pid=7"),
        ("run -trace-include-kernel -full-execution p", "run --include-kernel --full-execution p"),
        ("-sampling --target ./p", "run --sampling -- ./p"),
        ("run -target=./p -o x.jsonl -- -sampling", "run -o x.jsonl -- ./p -sampling"),
        ("decode perf.data -trigger f -ox.jsonl", "decode perf.data --trigger f -ox.jsonl"),
        ("run -output x.jsonl -help", "run --output x.jsonl --help"),
        ("-sampling rnu p", "rnu --sampling p"),
    ],
)
def test_magic_traces_spellings_are_translated(typed, meant):
    assert translate_arguments(typed.split(), COMMANDS) == meant.split()


@pytest.mark.parametrize(
    "line",
    [
        "run -- prog -sampling --target x run --",
        "run --sampling prog -sampling --target x",
        "run --trigger -sampling -- prog",
        "symbols run",
        "--version",
        "",
    ],
)
def test_values_and_the_programs_own_arguments_are_left_alone(line):
    assert translate_arguments(line.split(), COMMANDS) == line.split()


@pytest.mark.parametrize("line", ["attach --target p", "--target", "--target a --target b"])
def test_target_is_one_program_to_run(line):
    with pytest.raises(InputError, match="--target"):
        translate_arguments(line.split(), COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help_and_the_translation_knows_whether_it_takes_a_value(name):
    for option in tailsnap.get_command(None, name).params:
        if isinstance(option, click.Option):
            assert option.help
            assert {spelling in FLAGS for spelling in option.opts} == {option.is_flag}
