import random
from collections import Counter

import pytest

from tailsnap.agent.config.threshold import parse_threshold
from tailsnap.agent.errors import InputError
from tailsnap.agent.explain.thresholds import ThresholdLearner

P99 = 1000 * 2.718281828 ** (0.4 * 2.326)  # of the log-normal distribution below


def play(learner, seconds, rate, slowdown=1.0, seed=1):
    """Returns the share of the calls that were over the threshold of their time."""
    chance, slow = random.Random(seed), 0
    for _ in range(seconds):
        calls = [round(1000 * slowdown * chance.lognormvariate(0, 0.4), -1) for _ in range(rate)]
        slow += sum(each > (learner.threshold or 1e99) for each in calls)
        learner.add(Counter(calls), 1)
    return slow / (seconds * rate)


@pytest.mark.parametrize(("text", "calls"), [("p50", 200), ("p99", 300), ("P99.9", 3000)])
def test_it_waits_for_as_many_calls_as_the_quantile_needs(text, calls):
    learner = ThresholdLearner(parse_threshold(text).quantile)
    learner.add({5: calls - 1}, 1)
    assert learner.threshold is None
    learner.add({5: 1}, 1)
    assert learner.threshold == 5


@pytest.mark.parametrize("rate", [30, 1000])
def test_p99_is_near_the_truth_and_reports_about_one_call_in_a_hundred(rate):
    learner = ThresholdLearner(0.99)
    assert 0.005 < play(learner, 20_000 // rate, rate) < 0.02
    assert learner.threshold == pytest.approx(P99, rel=0.1)


@pytest.mark.parametrize(("before", "rate"), [(2, 1000), (100, 300), (600, 5)])
def test_an_incident_does_not_become_normal(before, rate):
    learner = ThresholdLearner(0.99)
    play(learner, before, rate)
    usual = learner.threshold
    play(learner, 1, rate // 30 + 1, slowdown=3)  # it begins in the middle of a round
    play(learner, 30, rate, slowdown=3)
    play(learner, 5, rate, seed=2)
    assert learner.threshold == pytest.approx(usual, rel=0.1)


@pytest.mark.parametrize("slowdown", [3, 1.15, 0.3])
def test_a_lasting_change_is_followed(slowdown):
    learner = ThresholdLearner(0.99)
    play(learner, 70, 300)
    play(learner, 80, 300, slowdown)
    assert learner.threshold == pytest.approx(P99 * slowdown, rel=0.1)


@pytest.mark.parametrize("text", ["p", "p100", "p999", "p5", "p99.", "p-1", "p99ms", "pnan"])
def test_what_is_no_percentile_is_refused(text):
    with pytest.raises(InputError, match=r"not a percentile from p50 to p99\.999"):
        parse_threshold(text)
