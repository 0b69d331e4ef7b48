"""Java frames on the later JVMs, with each collector, and while classes come and go."""

import pytest

from support import java
from support.java_checks import *  # noqa: F403
from support.java_checks import HANDLER, HOT, check_plugins, longest_wait, running
from support.live import Attached, peak_memory

OPTIONS = "--trigger", java.TRIGGER, "--slower-than", "1ms", "--max-spans", "4000"


@pytest.fixture(scope="module", params=[21, 25])
def version(request):
    return request.param


@pytest.mark.parametrize(
    ("jvm", "flag"),
    [
        (17, "-Xint"),
        (17, "-XX:+UseParallelGC"),
        (21, "-XX:+UseSerialGC"),
        (21, "-XX:TieredStopAtLevel=1"),
        (25, "-XX:+UseZGC"),
        (25, "-XX:+PreserveFramePointer"),
    ],
)
def test_the_jvms_flags_do_not_matter(jvm, flag):
    with java.shop(jvm, flag) as shop, Attached(shop.pid, *OPTIONS) as tailsnap:
        shop.ask("total")
        tailsnap.traces(1)  # the collection frees compiled code that this trace needs
        shop.ask("collect")
        hot, collection = tailsnap.traces(2)
    assert sum(map(running, hot.find(HANDLER))) >= 0.95 * running(hot), hot
    assert sum(map(running, hot.find(*HOT))) >= 0.6 * running(hot), hot
    assert longest_wait(collection).attributes["tailsnap.wait.reason"] == "gc", collection


@pytest.mark.parametrize("jvm", [17, 21, 25])
def test_a_custom_loaders_compiled_method_keeps_its_name_when_another_class_is_unloaded(jvm):
    with java.shop(jvm, "-Xbatch", "-XX:-UseOnStackReplacement") as shop:
        for _ in range(10):  # until the compilers are done with it
            shop.ask("resident")
        with Attached(shop.pid, *OPTIONS) as tailsnap:
            shop.ask("resident")
            [trace] = tailsnap.traces(1)
    named = trace.find("shop.Plugins.run", "shop.Plugin200000.applyAsLong")
    assert sum(map(running, named)) > 0.8 * sum(map(running, trace.find("shop.Plugins.run"))), trace


@pytest.mark.parametrize("jvm", [17, 21, 25])
def test_a_soak_of_classes_gives_no_wrong_name_and_takes_no_more_memory(jvm):
    rounds, answers, peaks = 15, [], []
    with java.shop(jvm) as shop, Attached(shop.pid, *OPTIONS) as tailsnap:
        for _ in range(2):
            answers.extend(shop.ask("plugins") for _ in range(rounds))
            tailsnap.until(lambda: tailsnap.metric("captures_total") == len(answers))
            processes = tailsnap.process.pid, *tailsnap.workers("decoding")
            peaks.append(sum(map(peak_memory, processes)))
        traces = tailsnap.stop()
    assert len(traces) >= rounds
    named = 0
    for trace in traces:
        [answer] = [each for each in answers if trace.start < int(each[1]) < trace.end]
        named += check_plugins(answer, trace)
    assert named
    assert peaks[1] - peaks[0] < 8 << 20
