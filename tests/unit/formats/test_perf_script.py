"""`perf script` text: its layouts, the ways people save it, and recordings from real hardware."""

import gzip
import re
from collections import Counter

import pytest

from support.programs import recording
from support.pt_streams import entries, outline
from tailsnap.agent.decode.pt import _stack
from tailsnap.agent.decode.pt.threads import track
from tailsnap.agent.errors import InputError
from tailsnap.agent.formats.perf_script import lines as perf_script_lines
from tailsnap.agent.formats.perf_script import reader as perf_script
from tailsnap.agent.formats.perf_script.reader import read_perf_script

TEXT = """\
worker 7/8 [001] 10.000000100: 250000 cpu-clock:pppH:
\tffffffff81000a10 do_syscall_64+0x10 ([kernel.kallsyms])
\t    7f00000a10b0 write@@GLIBC_2.2.5+0x10 (/lib/libc.so.6)
\t          4010a0 flush.part.0+0x10 (/bin/app)
\t          401205 main+0x5 (/bin/app)

worker 7/8 [001] 10.000000150: 50 branch-misses/period=50/u: 0 401205 main+0x5 (/bin/app)
worker 7/8 [001] 10.000000200: 1 branches:u:   call    401205 main+0x5 (/bin/app) => 4010a0 f+0x0 (/bin/app)
worker 7/8 [001] 10.000000300: 1 branches:u:   return  4010a9 f+0x9 (/bin/app) => 40120a main+0xa (/bin/app)
 instruction trace error type 1 time 10.000000400 cpu 1 pid 7 tid 8 ip 0x40120a code 7: Overflow packet
worker 7/8 [001] 10.000000500: 1 branches:u:   tr strt 0 [unknown] ([unknown]) => 401220 main+0x20 (/bin/app)
"""  # noqa: E501
SAMPLES = [
    (10_000_000_100, None, 250_000, ["write", "flush", "main"], ["do_syscall_64"]),
    (10_000_000_150, "branch-misses", 50, ["main"], []),
]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "text").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_perf_script(tmp_path / "text")

    return read


def samples_of(script):
    def names(keys):
        return [frame.name for key in keys for frame in script.names.frames(0, key)]

    return [
        (each.time, each.event, each.period, names(each.stack.callchain), names(each.stack.kernel))
        for each in script.snapshot.samples
    ]


def shout(text):
    return re.sub(r"call |return|tr strt|\b[\da-f]{6,}\b|cpu-clock|branch|instr", upper, text)


def upper(match):
    return match[0].upper()


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(TEXT, id="clean"),
        pytest.param(TEXT.encode("utf-8-sig"), id="bom"),
        pytest.param(TEXT.replace("\n", "\r\n"), id="crlf"),
        pytest.param(TEXT.replace("\n", "\r"), id="cr"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-16"), id="utf-16"),
        pytest.param(gzip.compress(TEXT.encode("utf-8-sig")), id="gzip"),
        pytest.param("# ====\n#\n" + TEXT.replace("\n", "\n  # a note\n"), id="comments"),
        pytest.param("# " + TEXT.splitlines()[6] + "\n" + TEXT, id="commented out"),
        pytest.param("\n" + TEXT.replace("\n", "  \n\n"), id="blank lines"),
        pytest.param(TEXT.replace("\n\n", "\n").replace("\t", "").rstrip(), id="trimmed"),
        pytest.param(TEXT.replace(" ", "\t"), id="tabs"),
        pytest.param(TEXT.replace(" ", "\u00a0"), id="pasted from a web page"),
        pytest.param(TEXT.replace("main", "\x1b[01;31m\x1b[Kmain\x1b[m"), id="coloured"),
        pytest.param(shout(TEXT), id="upper case"),
    ],
)
def test_text_reads_the_same_however_it_was_saved(read, saved):
    script = read(saved)
    threads = track(script.branches)
    assert not script.warnings
    assert [(each.pid, each.tid, each.name) for each in script.snapshot.threads] == [
        (7, 8, "worker")
    ]
    assert samples_of(script) == SAMPLES
    assert outline(threads.events[7, 8]) == "~main(f [decode error])"
    assert threads.errors == {"pt_overflow": 1}


@pytest.mark.parametrize(
    ("line", "thread", "event", "period", "name"),
    [
        ("app 8 1.5: 7 cycles: 4010a0 f+0x1 (/a)", (8, 8, "app"), None, 0, "f"),
        ("7/8 1.500000: 7 task-clock: 4010a0 f (/a)", (7, 8, ""), None, 7, "f"),
        ("  GC Thread 1  7/8 [000] 1.5: 4010a0 add", (7, 8, "GC Thread 1"), None, 0, "add"),
        ("  #1 8 1.5: 7 cpu_core/cycles:Pu/: 4010a0 add (/a)", (8, 8, "#1"), None, 0, "add"),
        ("a 8 1.5: 7 cpu_atom/cache-misses/u: 1 f (/a)", (8, 8, "a"), "cache-misses", 7, "f"),
        ("a 8 1.5: 7 faults: 7f00 x (//anon)  4010a0 f (/a)", (8, 8, "a"), "faults", 7, "f"),
        ("a 8 1.5: 7 cycles: 10 g(int (*)(int))+0x1 (/a)", (8, 8, "a"), None, 0, "g(int (*)(int))"),
        ("a 8 1.5: 7 cycles: 10 [unknown] (/a b/c (deleted))", (8, 8, "a"), None, 0, "[c]"),
        ("a 8 1.5: 7 cycles: 10 _ZN1a1bEv+0x1 (/a)", (8, 8, "a"), None, 0, "a::b"),
        ("a 8 1.5: sched:x: pid=1 ==> b\n\t10 f (/a)\n  :0", (8, 8, "a"), "sched:x", 1, "f"),
    ],
)
def test_the_layouts_that_perf_prints_are_read(read, line, thread, event, period, name):
    script = read(line + "\n")
    (only,) = script.snapshot.threads
    assert not script.warnings
    assert (only.pid, only.tid, only.name) == thread
    assert samples_of(script) == [(1_500_000_000, event, period, [name], [])]


def test_calls_and_returns_alone_still_lead_through_a_stub(read):
    script = read(
        "1/1 1.1: branches: call 10 a+0x10 (x) => 50 b@plt+0x0 (x)\n"
        "1/1 1.2: branches: return 99 b+0x9 (y) => 15 a+0x15 (x)\n"
    )
    assert outline(track(script.branches).events[1, 1]) == "~a(b)"


def test_context_switches_become_waits_and_losses_a_warning(read):
    records = [
        "1.0: PERF_RECORD_COMM exec: worker:7/8",
        "1.1: PERF_RECORD_SWITCH OUT preempt",
        "1.2: PERF_RECORD_SWITCH IN",
        "1.3: PERF_RECORD_SWITCH_CPU_WIDE OUT   next pid/tid: 0/0",
        "1.4: PERF_RECORD_SWITCH_CPU_WIDE IN    prev pid/tid: 0/0",
        "1.5: PERF_RECORD_LOST lost 5",
    ]
    script = read("".join(f"worker 7/8 {record}\n" for record in records) + TEXT)
    waits = [(wait.start, wait.woken, wait.end) for wait in script.snapshot.waits]
    assert [[time // 10**8 for time in wait] for wait in waits] == [[11, 11, 12], [13, 14, 14]]
    assert samples_of(script) == SAMPLES
    assert ["lost records" in warning for warning in script.warnings] == [True]


def test_a_line_that_means_nothing_is_reported_by_number(read):
    script = read("Warning: something from perf\n" + TEXT + "more of it\n")
    assert samples_of(script) == SAMPLES
    assert "2 lines were not understood, the first being line 1" in script.warnings[0]


@pytest.mark.parametrize("cut", [TEXT[:-20], gzip.compress(TEXT.encode() * 400)[:-100]])
def test_text_cut_short_gives_what_it_holds_and_says_so(read, cut):
    script = read(cut)
    assert samples_of(script)[0] == SAMPLES[0]
    assert "cut short" in script.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name,value\n" * 1000, "line 1: this is neither"),
        (bytes(range(256)) * 10, "neither a perf.data nor"),
        (b"\x1f\x8b" + b"\xff" * 50, "neither a perf.data nor"),
        ("a 1 1.0: 1 branches:u: 10 f (a) => 20 g (a)\n", r"-F \+pid,\+flags"),
        (TEXT + "x" * 70_000, "line 12: longer than 64 KB"),
        ("a 1 1.0: 1 cycles:\n" + "\t10 f (a)\n" * 9000, "8,192 frames"),
    ],
    ids=["csv", "binary", "bad gzip", "no flags", "long line", "deep stack"],
)
def test_other_input_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_text_past_the_limits_is_refused(read, monkeypatch):
    monkeypatch.setattr(perf_script_lines, "MAX_TEXT", 10_000)
    with pytest.raises(InputError, match="more than"):
        read(gzip.compress(b"\n" * 20_000))
    monkeypatch.setattr(perf_script, "MAX_SAMPLES", 1)
    with pytest.raises(InputError, match="more than 1 samples"):
        read(TEXT)


def real(name):
    path = recording(f"perf-script/{name}.perf.gz")
    return read_perf_script(path), gzip.decompress(path.read_bytes()).decode()


def real_stacks(name):
    (calls,) = track(real(name)[0].branches).events.values()
    return [stack for _, stack, _ in entries(calls)]


@pytest.mark.parametrize(
    "name",
    [
        "c_demo_sampling",
        "demo_with_branch_misses",
        "hello_world_userspace",
        "memmove_decode_error",
        "page_fault",
        "simple_gogo",
    ],
)
def test_a_real_recording_has_the_totals_of_its_text(name):
    script, text = real(name)
    samples, threads = script.snapshot.samples, track(script.branches)
    runs = [run for _, run in script.branches.runs]
    kinds = Counter(code & _stack.KIND_MASK for run in runs for code in run[1::4])
    assert not script.warnings
    assert sum(each.event is None for each in samples) == text.count("cycles:u:")
    assert sum(each.period for each in samples if each.event) == 50 * text.count("branch-misses/")
    assert kinds[_stack.CALL] == text.count("   call  ")
    assert kinds[_stack.RETURN] == text.count("   return  ")
    assert sum(threads.errors.values()) == text.count("instruction trace error")


def test_a_whole_program_has_main_under_the_c_library():
    stacks = real_stacks("hello_world_userspace")
    (main,) = (stack for stack in stacks if stack[-1] == "main")
    assert "_start" in main
    assert main[-2] == "__libc_start_main"
    assert not [stack for stack in stacks if "@plt" in stack[-1]]


def test_a_real_overflow_stays_inside_the_call_that_it_interrupted():
    add, move = "itch_bbo::book::Book::add_order", "__memmove_avx_unaligned_erms"
    expected = [(add,), (add, move), (add, move), (add, move, "[decode error]")]
    assert real_stacks("memmove_decode_error") == expected


def test_a_real_page_fault_lies_under_the_function_that_faulted():
    (stack,) = (stack for stack in real_stacks("page_fault") if stack[-1] == "handle_mm_fault")
    assert stack[1:-1] == ("_fini", "asm_exc_page_fault", "exc_page_fault", "do_user_addr_fault")


def test_after_a_real_goroutine_switch_the_scheduler_is_no_caller():
    (stack,) = (stack for stack in real_stacks("simple_gogo") if "releaseSudog" in stack[-1])
    assert stack[:-1] == ("runtime.gcenable", "runtime.chanrecv1", "runtime.chanrecv")
