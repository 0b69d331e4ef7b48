import os
import re
from pathlib import Path

import pytest

from support.programs import MS, ROOT
from tailsnap.agent.config.argument import Argument, Form
from tailsnap.agent.config.configuration import parse_configuration, read_file
from tailsnap.agent.config.rule import Match
from tailsnap.agent.config.settings import Limits
from tailsnap.agent.errors import InputError

CLEAN = """\
version: 1
triggers:
  - name: slow-command
    match:
      executable: redis-server
      namespace: cache
    function: call
    slower_than: 10ms
capture: {sampling: false, events: [cache-misses, branch-misses]}
limits: {traces_per_minute: 30, overhead: 2%}
export: {otlp_endpoint: "http://127.0.0.1:4318", output: traces.jsonl}
metrics: {address: "127.0.0.1:9464"}
"""


def parse(text):
    return parse_configuration(text if isinstance(text, bytes) else text.encode(), "a.yaml")


def rule(entry, rest=""):
    return parse(f"version: 1\ntriggers: [{{function: f, {entry}}}]\n{rest}").rules[0]


def test_every_section_is_read():
    configuration = parse(CLEAN)
    (only,) = configuration.rules
    assert (only.trigger.name, only.trigger.spec.name) == ("slow-command", "call")
    assert only.trigger.slower_than == 10 * MS
    assert only.match == Match(executable=("redis-server",), namespace=("cache",))
    assert [event.name for event in configuration.capture.events] == [
        "cache-misses",
        "branch-misses",
    ]
    assert configuration.export.outputs == (Path("traces.jsonl"),)
    assert configuration.export.otlp_endpoint == "http://127.0.0.1:4318"
    assert configuration.metrics_address == "127.0.0.1:9464"
    assert configuration.annotations is None


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t# why\n\t\n\t# a note\n\n"),
        CLEAN.rstrip(),
        f"---\n{CLEAN}---\n",
        re.sub(r"\b[a-z_]+: ", lambda key: key[0].upper(), CLEAN).replace("false", "No"),
        CLEAN.replace("slower_than: 10ms", "Slower-Than: 10 MS").replace("2%", "2 %"),
        CLEAN.replace("10ms", "10000µs").replace("30", '"30"').replace("1\n", "'1'\n", 1),
        CLEAN.replace("[cache-misses, branch-misses]", '"cache-misses,branch-misses"'),
        CLEAN.replace("events", "extra_events") + "kubernetes:\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert parse(saved) == parse(CLEAN)


def test_limits_apply_by_default_and_a_trigger_can_change_or_lift_each():
    match = "match: {unit: a}"
    assert rule(match).trigger.limits == Limits(30, 0.02)
    assert rule(match, "limits: {overhead: 1%}").trigger.limits == Limits(30, 0.01)
    own = rule(f"{match}, limits: {{traces_per_minute: unlimited}}", "limits: {overhead: 1%}")
    assert own.trigger.limits == Limits(None, 0.01)


def test_names_that_yaml_would_take_for_numbers_or_booleans_stay_as_written():
    match = rule("match: {namespace: no, labels: {Version: 1.10, canary: '', id: 010}}").match
    assert match.namespace == ("no",)
    assert dict(match.labels) == {"Version": "1.10", "canary": "", "id": "010"}


@pytest.mark.parametrize("form", ["{Q: cstr(arg0)}", "[Q=cstr(arg0)]", "Q=cstr(arg0)"])
def test_attributes_are_a_mapping_a_list_or_one(form):
    trigger = rule(f"match: {{unit: a}}, attribute: {form}").trigger
    assert trigger.arguments == (Argument("Q", 0, form=Form.C_STRING),)


def test_triggers_can_share_settings_through_anchors():
    first, second = parse("""
        version: 1
        triggers:
          - &base {name: a, function: f, slower_than: 1ms, match: {unit: u}}
          - {<<: *base, name: b, slower_than: 2ms}
    """).rules
    assert (second.trigger.name, second.trigger.slower_than) == ("b", 2 * MS)
    assert second.match == first.match


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("10ms", "10", r'8: triggers\[0\].slower_than: the duration "10" has no unit'),
        ("10ms", "", r"8: triggers\[0\].slower_than: there is no value"),
        (
            "slower_than",
            "slower_then",
            r"8: .*slower_then: unknown key\n  Did you mean slower_than",
        ),
        ("10ms", "1s\n    slower_than: 2s", '9: the key "slower_than" is given twice.*line 8'),
        ("10ms", "1s\n    SLOWER-THAN: 2s", "9: .* given twice, first on line 8"),
        ("slower_than: 10ms", "until: g", r"8: triggers\[0\].until: until needs slower_than"),
        ("function: call", "function:", r"7: triggers\[0\].function: there is no value"),
        ("call", "[a, b]", "7: .*function: expected a single value"),
        ("cache\n", "\n", "6: .*namespace: there is no value"),
        ("cache\n", "[]\n", "6: .*namespace: there is no value"),
        ("      executable: redis-server\n      namespace: cache\n", "", "4: .*every process"),
        ("redis-server", "*-server", "5: .*\n.*glob, quote it"),
        ("redis-server", f"[{'a,' * 65}]", "5: .*executable: the list is too long"),
        ("redis-server", "./redis-server", "5: .*relative path"),
        ("redis-server", "\u201credis-server\u201d", "5: .*typographic quotes"),
        ("redis-server", "{{ .Values.name }}", "5: a key must be a word"),
        ("redis-server", "!!python/name:os.system x", "5: the tag"),
        ("      namespace", "\tnamespace", "6: .*\n  Indent with spaces"),
        ("      namespace", "  \xa0\xa0  namespace", r"6: .*U\+00A0"),
        ("function: ", "function:\xa0", r"7: .*U\+00A0"),
        ("call", "ca\0ll", r"7: .*U\+0000"),
        ("call", '"\\ud800"', "7: "),
        ("capture:", "  - {name: slow-command, function: g}\ncapture:", "9: .*name.* is taken"),
        ("false", "maybe", "9: capture.sampling: .* neither true nor false"),
        ("branch-misses", "branch misses", "9: capture.events: .* not an event"),
        ("2%", "2", "10: limits.overhead: .* not a percentage"),
        ("traces.jsonl", "traces.txt", "11: export.output: "),
        ("http://", "ftp://", "11: export.otlp_endpoint: "),
        ("output: traces.jsonl", "spool_size: 1G", "11: export.spool_size: there is no spool"),
        ('"127.0.0.1:9464"', "9464", "12: metrics.address: "),
        ("metrics:", "---\nmetrics:", "13: a second document"),
        ("version: 1", "version: 2\nnew: key", '1: version: version "2" is unknown'),
        (CLEAN, "", '1: "version" is missing'),
        (CLEAN, "version:1", '1: expected "key: value" pairs'),
    ],
)
def test_an_error_names_the_file_the_line_and_the_key(old, new, message):
    with pytest.raises(InputError, match=f"^a.yaml:{message}"):
        parse(CLEAN.replace(old, new, 1))


@pytest.mark.parametrize(
    "setting", ["otlp_endpoint:http://{}", "otlp_endpoint: ftp://{}", "otlp_endpoint: \u201c{}"]
)
def test_an_error_does_not_repeat_an_endpoints_password(setting):
    with pytest.raises(InputError, match=r"a\.yaml:2: ") as error:
        parse(f"version: 1\nexport: {{{setting.format('me:hunter2@127.0.0.1')}}}")
    assert "hunter2" not in str(error.value)


def test_another_encoding_is_refused_at_its_first_odd_byte():
    with pytest.raises(InputError, match=r"a\.yaml:8: this is not UTF-8"):
        parse(CLEAN.replace("10ms", "10µs").encode("latin-1"))


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (1 << 20) + "\n", "larger than 1 MiB"),
        ("[" * 1_000_000, "16 levels"),
        (CHAIN, "16 levels"),
        ("a: &a [*a]", "not an earlier anchor"),
        (LAUGHS, "50,000"),
        ("a: [" + "1," * 400_000 + "]", "50,000"),
        ("a: " + "x" * 5000, "4096 characters"),
        ("version: 1\ntriggers:\n" + "- {}\n" * 257, "256 at most"),
    ],
    ids=lambda value: value[:12],
)
def test_past_a_limit_the_file_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_what_is_no_file_neither_hangs_nor_fills_memory(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert read_file(tmp_path / "fifo") == b""
    with pytest.raises(InputError, match="larger than"):
        parse(read_file(Path("/dev/zero")))
    with pytest.raises(InputError, match="Is a directory"):
        read_file(tmp_path)


def test_the_manuals_examples_are_valid():
    page = (ROOT / "docs/configuration.md").read_text()
    examples = re.findall(r"```yaml\n(version: .*?)```", page, re.DOTALL)
    assert examples
    assert all(parse(example).rules for example in examples)
