"""What must hold on every JVM. A test module gives these a `version` fixture."""

import subprocess

import pytest

from . import java
from .live import PATIENCE, Attached
from .otlp import read_traces
from .programs import TAILSNAP

HANDLER = "shop.Server.handle"
HOT = (HANDLER, "shop.Cart.total", "shop.Cart.price", "shop.Cart.discount")
REQUESTS = ("total", "total", "lock", "collect", "bystander", "dump", "sleep", "plugins", "plugins")


@pytest.fixture(scope="module")
def session(version, tmp_path_factory):
    """By request: each answer with its trace. The JVM is gone by the time that tests look."""
    kept = tmp_path_factory.mktemp("snapshots")
    options = "--trigger", java.TRIGGER, "--slower-than", "1ms", "--max-spans", "4000"
    options += "--debug-perf", "--working-directory", kept
    found = {"kept": kept}
    with java.shop(version) as shop, Attached(shop.pid, *options) as tailsnap:
        for count, request in enumerate(REQUESTS, 1):
            answer = shop.ask(request)
            found.setdefault(request, []).append((answer, tailsnap.traces(count)[-1]))
        assert "native frames only" not in tailsnap.log()
        command = [TAILSNAP, "attach", "--pid", str(shop.pid), "--trigger", "shop.Cart.total"]
        found["refusal"] = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    return found


def running(span):
    """Its time, but for waits."""
    return span.duration - span.time_in("[blocked]") - span.time_in("[runnable]")


def longest_wait(*spans):
    return max(
        (wait for span in spans for wait in span.find("[blocked]")), key=lambda s: s.duration
    )


def check_plugins(answer, trace):
    """No class is named outside the time in which the program says that it ran."""
    ran = {
        name: (int(start), int(end)) for name, start, end in zip(*[iter(answer)] * 3, strict=True)
    }
    named = [span for span in trace.walk() if span.name.startswith("shop.Plugin1")]
    for span in named:
        start, end = ran[span.name.rpartition(".")[0]]
        assert span.start < end, span
        assert start < span.end, span
    return len(named)


def test_a_hot_method_is_named_before_and_after_it_is_compiled(session):
    for _, trace in session["total"]:
        reached = sum(span.attributes.get("tailsnap.samples", 0) for span in trace.find(HANDLER))
        assert reached >= 0.95 * trace.attributes["tailsnap.samples"], trace
        assert sum(map(running, trace.find(*HOT))) >= 0.6 * running(trace), trace
        # On a busy machine the cause is the wait for a CPU, wherever the thread gave it up.
        assert trace.attributes["tailsnap.cause.function"] in HOT[1:]


def test_a_method_has_its_file_and_first_line(session):
    [(_, trace), _] = session["total"]
    lines = (java.SOURCES / "Cart.java").read_text().splitlines()
    for name in HOT[1:]:
        attributes = trace.find(name)[0].attributes
        assert attributes["code.file.path"] == "shop/Cart.java"
        heading = lines[attributes["code.line.number"] - 2]
        assert f"static long {name.rpartition('.')[2]}(" in heading


def test_a_monitor_wait_names_its_holder(session):
    [(_, trace)] = session["lock"]
    wait = longest_wait(*trace.find(HANDLER, "shop.Prices.read")).attributes
    assert wait["tailsnap.wait.reason"] == "lock"
    assert wait["tailsnap.wait.waker"].startswith("refresher[")
    assert "shop.Cart.total\nshop.Prices.rebuild\n" in wait["tailsnap.wait.waker_stack"]


def test_a_collection_is_gc_for_the_thread_that_asks_and_for_others(session):
    [(_, asker)], [(_, bystander)] = session["collect"], session["bystander"]
    wait = longest_wait(*asker.find(HANDLER, "shop.Heap.collect", "java.lang.System.gc"))
    assert wait.attributes["tailsnap.wait.reason"] == "gc"
    pauses = [
        span for span in bystander.walk() if "Collect" in span.name and span.find("[blocked]")
    ]
    assert longest_wait(*pauses).attributes["tailsnap.wait.reason"] == "gc"


def test_another_pause_names_its_operation(session):
    [(_, trace)] = session["dump"]
    wait = longest_wait(*trace.find(HANDLER, "safepoint: ThreadDump"))
    assert wait.attributes["tailsnap.wait.reason"] == "other"


def test_a_sleep_is_a_timer(session):
    [(_, trace)] = session["sleep"]
    wait = longest_wait(*trace.find(HANDLER, "java.lang.Thread.sleep"))
    assert wait.attributes["tailsnap.wait.reason"] == "timer"


def test_an_unloaded_class_is_unknown_and_never_its_successor(session):
    for answer, trace in session["plugins"]:
        assert check_plugins(answer, trace), trace
        assert "[unknown]" in trace.names()


def test_a_snapshot_decodes_without_the_jvm(session, tmp_path):
    [(_, live), _] = session["total"]
    snapshot, output = min(session["kept"].iterdir()) / "perf.data", tmp_path / "again.jsonl"
    command = [TAILSNAP, "decode", snapshot, "--max-spans", "4000", "--quiet", "-o", output]
    subprocess.run(command, check=True)
    [again] = read_traces(output)
    assert again.time_in(*HOT) == live.time_in(*HOT) > 0


def test_a_java_method_is_refused_as_a_trigger(session):
    refusal = session["refusal"]
    assert refusal.returncode == 2
    assert "A Java function cannot be a trigger" in refusal.stderr
    assert "auto:request" in refusal.stderr
