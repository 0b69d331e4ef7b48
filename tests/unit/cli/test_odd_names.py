"""Names that are unusual, and not wrong."""

import json

import pytest

from tailsnap.agent.config.configuration import parse_configuration
from tailsnap.agent.config.trigger_spec import parse_trigger_spec
from tailsnap.agent.errors import InputError
from tailsnap.agent.formats.perf_script.reader import read_perf_script
from tailsnap.exporters.metrics import CALLS, Metrics
from tailsnap.exporters.terminal.screen import Screen
from tailsnap.exporters.text import printable

SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
NAMES = ["a\xa0b", "a\u202fb\u3000c", "👩\u200d💻", "می\u200cرود", SCOTLAND, "\U0001fae9"]


def configuration(name, encoding="utf-8"):
    trigger = {"name": name, "function": "f", "match": {"executable": name}}
    text = json.dumps({"version": 1, "triggers": [trigger]}, ensure_ascii=False)
    return parse_configuration(text.encode(encoding), "a.yaml")


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_kept_wherever_it_goes(name):
    for encoding in ("utf-8", "utf-16", "utf-16-be", "utf-32"):
        [rule] = configuration(name, encoding).rules
        assert (rule.trigger.name, rule.match.executable) == (name, (name,))
    assert parse_trigger_spec(name).name == name
    metrics = Metrics()
    metrics.add(CALLS, trigger=name)
    assert list(metrics.collect()[CALLS]) == [(name,)]
    assert Screen().cut_name(printable(name), 40) == name


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a" * 129, "too long: 129"), ("a\nb", "line break"), ("a\u202eb", r"character, U\+202E")],
)
def test_a_refused_name_is_told_why(name, cause):
    with pytest.raises(InputError, match=cause):
        configuration(name)


def sample(name, tid, time):
    return f"{name} 10/{tid} 5.00{time}: 1000 cpu-clock:\n\t11 f (/a)\n\t12 main (/a)\n\n"


def threads_and_depths(tmp_path, text):
    (tmp_path / "text").write_bytes(text.encode(errors="surrogateescape"))
    snapshot = read_perf_script(tmp_path / "text").snapshot
    depths = [len(each.stack.callchain) for each in snapshot.samples]
    return [thread.name for thread in snapshot.threads], depths


@pytest.mark.parametrize(
    ("name", "shown"),
    [("#1 worker", "#1 worker"), ("#\udcc3\udcc3\udcc3\udcc3", "#" + r"\xc3" * 4), ("ab\nc", "c")],
)
def test_no_thread_is_dropped_for_its_name(tmp_path, name, shown):
    text = "".join(sample("app", 10, n) + sample(name, 11, n + 1) for n in (0, 2))
    assert threads_and_depths(tmp_path, text) == (["app", shown], [2] * 4)


@pytest.mark.parametrize("mark", ["#", "# "])
def test_a_sample_that_was_commented_out_is_no_thread(tmp_path, mark):
    whole = "".join(mark + line for line in sample("other", 11, 1).splitlines(keepends=True))
    text = mark + sample("app", 10, 0) + whole + sample("app", 10, 2)
    assert threads_and_depths(tmp_path, text) == (["app"], [2])
