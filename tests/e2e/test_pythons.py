"""Every supported CPython, and each way in which one is built or run."""

import pytest

from support import python_checks as checks
from support.live import peak_memory
from support.programs import build
from support.pythons import INSTALLED, check_offsets, python, traced_workload

VERSIONS = ("3.11", "3.12", "3.13", "3.14", "3.15")


def check_all(interpreter, directory, *options, **how):
    scenarios = checks.run_scenarios(interpreter, directory, *options, **how)
    for check in checks.ALL:
        check(scenarios)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_version(version, tmp_path):
    check_offsets(python(version))
    check_all(python(version), tmp_path)


def test_a_shared_build(tmp_path):
    python("3.13")
    home = INSTALLED / "3.13"
    flags = f"{home}/lib/libpython3.13.so.1.0", f"-Wl,-rpath,{home}/lib"
    program = build("python_embedder.c", *flags, name="python3.13")
    check_all(program, tmp_path, env={"PYTHONHOME": str(home)})


def test_in_namespaces_of_its_own(tmp_path):
    prefix = "unshare", "--pid", "--mount", "--fork", "--kill-child"
    scenarios = checks.run_scenarios(python("system"), tmp_path, prefix=prefix, first=())
    checks.stacks_equal_the_interpreters_own(scenarios)
    checks.a_collection_is_gc(scenarios)


def test_with_frame_pointers(tmp_path):
    with traced_workload(python("system"), tmp_path, "--callgraph-mode", "fp") as (workload, agent):
        workload.ask("mixed")
        [trace] = agent.traces(1)
    assert trace.find("mixed", "through_c", "inner", "burn"), trace


def test_a_free_threaded_build_gives_native_frames_a_warning_and_a_metric(tmp_path):
    with traced_workload(python("3.14t"), tmp_path) as (workload, agent):
        workload.ask("collect")
        workload.ask("collect")
        assert all("collect" not in trace.names() and trace.children for trace in agent.traces(2))
        assert agent.log().count("free-threaded") == 1
        assert agent.metric("native_only_processes_total", runtime="cpython") == 1


def test_a_soak_with_code_made_and_freed_has_no_wrong_name_and_flat_memory(tmp_path):
    """More functions are made than the kernel has notes for, so a few may be [unknown].

    The decoder lags by at most 50 calls, or 2,000 names. At that lag, four later names fall in
    the set of about 0.4% of them, and displace them.
    """
    calls, peaks = 250, []
    with traced_workload(python("system"), tmp_path) as (workload, agent):
        for call in range(1, calls + 1):
            workload.ask("churn")
            if call % 50 == 0:
                agent.until(lambda done=call: agent.metric("captures_total") >= done)
                peaks.append(sum(map(peak_memory, [agent.process.pid, *agent.workers("decoding")])))
        traces = agent.traces(calls)
    named = unknown = 0
    for call, trace in enumerate(traces):
        made = [span for span in trace.walk() if span.name.startswith("made_")]
        numbers = [int(span.name.removeprefix("made_")) for span in made]
        assert numbers == sorted(numbers)
        assert {number // 40 for number in numbers} == {call}
        assert all(span.attributes["code.file.path"] == f"{span.name}.py" for span in made)
        named += len(set(numbers))
        unknown += sum(span.name == "[unknown]" for span in trace.walk())
    print(f"of {40 * calls} functions, {named} named and {unknown} unknown; peak memory {peaks}")
    assert named > 8192
    assert unknown < 0.01 * named
    assert peaks[-1] < 1.1 * peaks[1]
