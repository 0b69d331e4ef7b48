"""The parent of a call, from the span that its program publishes as current."""

from contextlib import ExitStack

from support.live import Attached, started
from support.programs import build

DESCRIPTORS = "-mtls-dialect=gnu2"
TOO_LARGE_FOR_STATIC_TLS = "-DPADDING=70000"


def loading(*flags, name="libpublisher.so"):
    library = build("publisher.c", "-DLIBRARY", "-shared", "-fPIC", *flags, name=name)
    return build("publisher.c", "-DLOADER"), library


def test_the_current_span_is_the_parent_however_its_variable_is_reached():
    commands = {
        "executable": (build("publisher.c", "-rdynamic"),),
        "static": (build("publisher.c", "-static"),),
        "initial-exec": loading("-ftls-model=initial-exec"),
        "global-dynamic": loading(),
        "local-dynamic": loading("-ftls-model=local-dynamic", "-Wl,-Bsymbolic"),
        "static descriptor": loading(DESCRIPTORS),
        "dynamic descriptor": loading(DESCRIPTORS, TOO_LARGE_FOR_STATIC_TLS),
        "samples late": loading(DESCRIPTORS, name="libddtrace.so"),
    }
    lines = ("7 1 1", "0 0 0", "8 0 1", "9 1 0")  # sampled, none, not sampled, being rewritten
    with ExitStack() as stack:
        programs = {way: stack.enter_context(started(*each)) for way, each in commands.items()}
        for program in programs.values():
            assert program.ask() == ["ready"]
        options = ("--trigger", "handle", "--slower-than", "20ms", "--traces-per-minute", "100")
        with Attached([each.pid for each in programs.values()], *options) as tailsnap:
            for program in programs.values():
                for line in lines:
                    program.ask(line)
            traces = tailsnap.traces(len(programs) * len(lines))
    for way, program in programs.items():
        own = [each for each in traces if each.resource["process.pid"] == program.pid]
        trace_id = f"{0xAB:016x}{program.pid:016x}"
        found = [
            (
                each.attributes.get("tailsnap.parent.source"),
                each.trace_id == trace_id,
                each.parent_id,
                each.links,
            )
            for each in own
        ]
        alone = (None, False, "", [])
        child = ("thread_context", True, f"{8:016x}", [])
        linked = ("thread_context", False, "", [(trace_id, f"{8:016x}")])
        assert found == [
            ("thread_context", True, f"{7:016x}", []),
            alone,
            child if way == "samples late" else linked,
            alone,
        ], way
