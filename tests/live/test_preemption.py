"""A thread that loses its CPU in the middle of a probe."""

from support.live import run
from support.programs import build
from tailsnap.agent.formats.perf_data.reader import read_perf_data

RSP = 7  # by DWARF number


def test_the_stack_pointer_agrees_with_the_instruction_around_an_emulated_push(tmp_path):
    run(
        build("preempted_entries.c", "-O0", "-fcf-protection=none"),
        *("--trigger", "brief", "--slower-than", "50us", "--exit-probe", "sites"),
        *("--count", "20", "--debug-perf", "--working-directory", tmp_path),
    )
    places = set()
    for path in tmp_path.glob("*/perf.data"):
        with read_perf_data(path) as recording:
            call, waits = recording.snapshot.call, recording.snapshot.waits
            places.update(
                (stack.ip - call.function_address, stack.registers[RSP] - call.stack_pointer)
                for wait in waits
                if (stack := wait.stack)
            )
    assert places
    assert {(offset, depth) for offset, depth in places if offset in (0, 1)} <= {(0, 0), (1, -8)}
