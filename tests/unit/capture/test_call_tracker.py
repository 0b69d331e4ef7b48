"""Whatever the order of events, a slow call is counted once and settled once."""

import random
from collections import Counter

import pytest

from tailsnap.agent.capture.tracking import events as ev
from tailsnap.agent.capture.tracking import steps
from tailsnap.agent.capture.tracking.events import CallId, Report
from tailsnap.agent.capture.tracking.steps import CaptureOutcome, Loss
from tailsnap.agent.capture.tracking.tracker import CallTracker
from tailsnap.bpf.layout import Verdict

SECOND = 10**9
SIZE = 100


def call(number, trigger=0, pid=1):
    return CallId(pid, (0, number), trigger, number)


class Driver:
    """Answers the tracker as the event loop does, but only when the test says so."""

    def __init__(self, per_minute=None, **options):
        self.tracker, self.steps = CallTracker(**options), []
        self.decoding, self.exporting, self.held = None, [], set()
        self.real = lambda call: True
        self.on(ev.TriggerAdded(0, "t", per_minute))

    def on(self, *events):
        for event in events:
            for step in self.tracker.on(event):
                self.steps.append(step)
                match step:
                    case steps.Collect(report):
                        self.held.add(report)
                        self.on(ev.Collected(report, SIZE))
                    case steps.Check() | steps.Decode():
                        self.decoding = step
                    case steps.Export(report):
                        self.held.remove(report)
                        self.exporting.append(report)
                    case steps.Discard(report):
                        self.held.remove(report)

    def advance_decoder(self, failed=False):
        step, self.decoding = self.decoding, None
        match step:
            case steps.Check(report):
                self.on(ev.Checked(report, self.real(report.call) and not failed))
            case steps.Decode(report):
                self.on(ev.Decoded(report, failed))
            case None:
                self.on(ev.DecoderIdle())

    def finish(self):
        while self.held:
            self.advance_decoder()
        while self.exporting:
            self.on(ev.Exported(self.exporting.pop()))

    def all(self, kind):
        return [step for step in self.steps if isinstance(step, kind)]

    def settled(self):
        return [(step.call, step.outcome) for step in self.all(steps.Settle)]

    def losses(self):
        return Counter(step.reason for step in self.all(steps.CountLoss))


def test_a_call_that_is_reported_twice_counts_once():
    driver = Driver()
    driver.on(ev.Nearing(call(1)), ev.Deadline(call(1), 5), ev.Ended(call(1), 9))
    driver.finish()
    assert len(driver.all(steps.Export)) == 2
    assert driver.settled() == [(call(1), CaptureOutcome.EXPORTED)]


def test_an_end_that_comes_after_the_call_was_given_up_does_not_count_it_again():
    driver = Driver()
    driver.on(ev.Nearing(call(1)), ev.Deadline(call(1), 5), ev.Vanished(call(1)))
    driver.on(ev.Ended(call(1), 9))
    assert len(driver.all(steps.CountSlow)) == 1


def test_a_slow_call_is_counted_before_it_is_decoded():
    driver = Driver()
    driver.on(ev.Ended(call(1), 9))
    assert (driver.all(steps.CountSlow), driver.settled()) == ([steps.CountSlow(call(1), "t")], [])


def test_a_call_that_cannot_be_checked_is_not_exported():
    driver = Driver()
    driver.on(ev.Ended(call(1), 9, certain=False), ev.DecoderIdle())
    driver.advance_decoder(failed=True)
    assert driver.all(steps.Export | steps.CountSlow) == []
    assert driver.losses() == {Loss.CALL_UNCONFIRMED: 1}


def test_unconfirmed_calls_are_not_slow_and_leave_the_rate_limit_alone():
    driver = Driver(per_minute=2)
    driver.real = lambda each: each.start >= 50
    driver.on(*(ev.Ended(call(n), n, certain=False) for n in range(53)))
    driver.finish()
    assert Counter(outcome for _, outcome in driver.settled()) == {"exported": 2, "rate_limited": 1}
    assert driver.losses() == {Loss.CALL_UNCONFIRMED: 50}


def test_a_hang_that_was_not_confirmed_leaves_the_call_to_be_counted_at_its_end():
    driver = Driver()
    driver.real = lambda _: False
    driver.on(ev.Nearing(call(1)), ev.Deadline(call(1), 5, certain=False))
    driver.finish()
    driver.on(ev.Ended(call(1), 9))
    driver.finish()
    assert driver.settled() == [(call(1), CaptureOutcome.EXPORTED)]


def test_the_rate_limit_starts_afresh_each_minute():
    driver = Driver(per_minute=1)
    driver.on(*(ev.Ended(call(n), n * SECOND) for n in (5, 64, 65)))
    driver.finish()
    assert sorted(each.start for each, outcome in driver.settled() if outcome == "exported") == [
        5,
        65,
    ]


@pytest.mark.parametrize("progress", range(4))
def test_nothing_is_counted_for_a_removed_trigger_even_if_its_name_comes_back(progress):
    driver = Driver()
    driver.on(ev.Ended(call(1), 9, certain=False))
    for _ in range(progress):
        driver.advance_decoder()
    driver.on(ev.TriggerRemoved("t"), ev.TriggerAdded(1, "t"))
    since = len(driver.steps)
    driver.finish()
    assert len(driver.all(steps.Export)) == 1
    assert not [step for step in driver.steps[since:] if getattr(step, "trigger", None)]


def test_a_replaced_trigger_settles_its_calls_under_the_same_name():
    driver = Driver()
    driver.on(ev.Ended(call(1), 9), ev.TriggerAdded(1, "t"), ev.Ended(call(2), 9, attached=False))
    driver.finish()
    assert dict(driver.settled()) == {call(1): "exported", call(2): "detached"}


def test_second_reports_stay_within_the_bound_of_the_queue():
    driver = Driver(queue_bytes=3 * SIZE)
    for number in range(10):
        driver.on(ev.Nearing(call(number)), ev.Deadline(call(number), 5))
        driver.finish()
    driver.on(*(ev.Ended(call(number), 9) for number in range(10)))
    assert (len(driver.held), driver.losses()) == (3, {Loss.SECOND_REPORT: 7})


def test_triggers_take_turns_and_a_storm_shuts_no_other_out():
    driver = Driver(queue_bytes=3 * SIZE)
    driver.on(ev.TriggerAdded(1, "quiet"), *(ev.Ended(call(n), 9) for n in range(10)))
    driver.on(ev.Ended(call(10, trigger=1), 9))
    driver.finish()
    assert [step.trigger for step in driver.all(steps.Export)] == ["t", "quiet", "t", "t"]


def test_snapshots_of_whole_processes_have_a_bound_of_their_own():
    tracker = CallTracker()
    *admitted, refused = (tracker.on(ev.Collected(Report(), 400 << 20)) for _ in range(4))
    assert admitted == [[], [], []]
    assert refused[-1] == steps.CountLoss(Loss.SNAPSHOT)


def story(rng, each):
    """What may be told of one call. Any of it may be missing, repeated or out of order."""
    certain = rng.random() < 0.7
    verdict = rng.choice([*Verdict, Verdict.SLOW]) if certain else Verdict.SLOW
    end = ev.Ended(each, each.start, verdict, certain, attached=rng.random() < 0.9)
    deadline = ev.Deadline(each, each.start, certain=rng.random() < 0.7)
    told = [ev.Nearing(each), deadline, ev.Vanished(each), end]
    told = [event for event in told for _ in range(rng.choice((0, 1, 1, 1, 2)))]
    if rng.random() < 0.3:
        rng.shuffle(told)
    return told


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 1000, 100)])
def test_in_any_order_each_slow_call_is_counted_once_and_settled_once(seeds):
    for seed in seeds:
        check_one_order(seed)


def check_one_order(seed):
    rng = random.Random(seed)
    per_minute, count = rng.choice((None, 3, 20)), rng.choice((None, None, 5))
    driver = Driver(per_minute, count=count, queue_bytes=4 * SIZE)
    driver.on(ev.TriggerAdded(1, "removed"))
    calls = [call(n, trigger=rng.randrange(2), pid=rng.randrange(3)) for n in range(40)]
    real = {each for each in calls if rng.random() < 0.6}
    driver.real = real.__contains__
    stories = [story(rng, each) for each in calls]
    stories += [[ev.TriggerRemoved("removed")], *([ev.ProcessGone(pid)] for pid in range(3))]
    told = []
    while stories := [each for each in stories if each]:
        match rng.randrange(6):
            case 0 | 1:
                driver.advance_decoder(failed=rng.random() < 0.1)
            case 2 if driver.exporting:
                report = driver.exporting.pop(rng.randrange(len(driver.exporting)))
                driver.on(ev.Exported(report, rng.choice(("exported", "spooled", "queue_full"))))
            case _:
                told.append(rng.choice(stories).pop(0))
                driver.on(told[-1])
        assert len(driver.held) <= 4 + 2 + 1, seed  # the queue, one over a trigger, the decoder
    driver.on(*map(ev.ProcessGone, range(3)))
    driver.finish()

    counted = Counter(step.call for step in driver.all(steps.CountSlow))
    settled = Counter(each for each, _ in driver.settled())
    assert {*counted.values(), *settled.values()} <= {1}, seed
    assert settled.keys() <= counted.keys(), seed
    assert all(each in settled for each in counted if each.trigger == 0), seed

    ends = [event for event in told if isinstance(event, ev.Ended)]
    sure = {end.call for end in ends if end.certain and end.verdict is not Verdict.FAST}
    assert {each for each in sure if each.trigger == 0} <= counted.keys(), seed
    sure |= {event.call for event in told if isinstance(event, ev.Deadline) and event.certain}
    exports = [step.report.call for step in driver.all(steps.Export)]
    assert {*counted, *exports} <= sure | real, seed
    assert len(exports) <= (count or 80), seed
    assert sum(each.trigger == 0 for each in exports) <= (per_minute or 80), seed

    removal = driver.steps.index(steps.ForgetTrigger("removed"))
    later = driver.steps[removal + 1 :]
    assert all(getattr(step, "trigger", None) != "removed" for step in later), seed
    followed = Counter(step.call for step in driver.all(steps.Follow))
    assert followed == Counter(step.call for step in driver.all(steps.Unfollow)), seed
    assert not driver.tracker._reports, seed
