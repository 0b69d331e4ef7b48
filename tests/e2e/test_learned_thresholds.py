"""Percentiles at full length: a known distribution, an incident, `overdue`, and Redis."""

import json
import os
import subprocess
import time

from pytest import approx

from support.live import Attached, started
from support.programs import TAILSNAP, build
from support.receivers import eventually


def lengths(program, calls, microseconds):
    return sorted(map(int, program.ask(f"{calls} {microseconds}")))


def undisturbed(program):
    program.ask()
    os.sched_setscheduler(program.pid, os.SCHED_FIFO, os.sched_param(1))
    return program.pid


def test_p99_reports_one_call_in_a_hundred_and_all_of_an_incident():
    options = ("--trigger", "handle", "--slower-than", "p99", "--traces-per-minute", "5")
    with (
        started(build("known_lengths.c")) as program,
        Attached(undisturbed(program), *options) as tailsnap,
    ):
        usual = lengths(program, 6000, 500)
        share = tailsnap.metric("slow_calls_total") / 6000
        threshold = tailsnap.metric("threshold_seconds") * 1e9
        print(f"reported {share:.2%}; threshold {threshold:.0f}; true p99 {usual[5940]}")
        assert 0.005 <= share <= 0.02
        assert threshold == approx(usual[5940], rel=0.1)

        before = tailsnap.metric("slow_calls_total")
        lengths(program, 2400, 1500)  # over ten seconds
        tailsnap.until(lambda: not tailsnap.metric("pending_captures"))
        assert tailsnap.metric("slow_calls_total") - before == 2400


def test_a_percentile_is_learned_under_overdue():
    options = ("--trigger", "handle", "--slower-than", "p90", "--exit-probe", "overdue")
    with (
        started(build("known_lengths.c")) as program,
        Attached(undisturbed(program), *options) as tailsnap,
    ):
        usual = []
        for _ in range(20):  # most calls are over long before anything could see their end
            usual += lengths(program, 16, 100) + lengths(program, 4, 10_000)
        threshold = tailsnap.metric("threshold_seconds") * 1e9
        print(f"threshold {threshold:.0f}; true p90 {sorted(usual)[360]}")
        assert threshold == approx(sorted(usual)[360], rel=0.1)
        program.ask("1 40000")
        last = tailsnap.stop()[-1]
        assert last.duration >= 40_000_000
        assert last.attributes["tailsnap.normal_calls"] == 0
        assert "no p50 or p99" in tailsnap.log()


def test_redis_under_load_has_keys_and_debug_sleep_among_its_causes(tmp_path):
    path, output = tmp_path / "socket", tmp_path / "slow.jsonl"
    settings = ("--port", 0, "--unixsocket", path, "--save", "", "--enable-debug-command", "yes")
    load = ("redis-benchmark", "-s", path, "-t", "get,set", "-c", 2, "-n", 20_000_000)

    def cli(*words):
        subprocess.run(["redis-cli", "-s", path, *words], check=True, stdout=subprocess.DEVNULL)

    with started("redis-server", *settings, "--dir", tmp_path, "--logfile", "log") as redis:
        eventually(path.exists)
        cli("debug", "populate", "300000")
        options = ("--trigger", "call", "--slower-than", "p99.9", "-o", output)
        with Attached(redis.pid, *options) as tailsnap:
            with started(*load, stdout=subprocess.DEVNULL):
                tailsnap.until(lambda: tailsnap.metric("threshold_seconds"))
                for _ in range(3):
                    cli("keys", "*")
                    cli("debug", "sleep", "0.05")
                    time.sleep(1)
            traces = tailsnap.stop()
            print(tailsnap.log())
    [trigger] = json.loads(subprocess.check_output([TAILSNAP, "report", "--json", output]))[
        "triggers"
    ]
    print(subprocess.check_output([TAILSNAP, "report", output], text=True))
    causes = {(each["function"], each["kind"]): each["calls"] for each in trigger["causes"]}
    assert causes["debugCommand", "timer"] == 3
    assert causes["keysCommand", "cpu"] == sum(bool(each.find("keysCommand")) for each in traces)
