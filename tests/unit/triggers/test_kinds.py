import pytest

from tailsnap.agent.config.settings import Trigger
from tailsnap.agent.config.trigger_spec import parse_trigger_spec
from tailsnap.agent.triggers.kinds import SnapshotAtHit, TimedFunction, TimedStretch, kind_of
from tailsnap.agent.triggers.kinds.stretch import StretchHooks
from tailsnap.agent.triggers.search import Placed

BEGIN, END = parse_trigger_spec("begin"), parse_trigger_spec("end")


@pytest.mark.parametrize(
    ("settings", "kind", "condition"),
    [
        ({}, SnapshotAtHit, "a snapshot at each hit"),
        ({"slower_than": 0}, TimedFunction, "slower than 0 ms"),
        ({"slower_than": 2_500_000, "until": (END,)}, TimedStretch, "slower than 2.5 ms"),
    ],
)
def test_the_settings_decide_the_kind(settings, kind, condition):
    found = kind_of(Trigger("t", BEGIN, **settings))
    assert (type(found), found.condition) == (kind, condition)


def test_a_stretch_whose_end_is_unloaded_does_not_start():
    trigger = Trigger("t", BEGIN, slower_than=1, until=(END,))
    hooks = StretchHooks(trigger, (Placed("program", None),), (Placed("plugin", None),))
    assert hooks.within(lambda _: True).files == ["program", "plugin"]
    assert hooks.within(lambda file: file == "program").is_empty
