from tailsnap.agent.triggers.budget import Action, Budget, Usage

CALM = Usage(ratio=0.001, calls=100, slow_calls=0)
BUSY = Usage(ratio=0.05, calls=10_000, slow_calls=1)
STORM = Usage(ratio=0.05, calls=10_000, slow_calls=9000)


def test_without_a_limit_a_trigger_may_turn_to_overdue_but_never_detaches():
    budget = Budget(None)
    assert budget.judge(BUSY, 0, may_go_overdue=True) is Action.OVERDUE
    assert {budget.judge(BUSY, now, may_go_overdue=False) for now in range(1, 200)} == {None}


def test_overdue_ends_after_a_calm_minute_or_in_a_storm():
    for usage, when in ((CALM, 61), (STORM, 1)):
        budget = Budget(None)
        budget.judge(BUSY, 0, may_go_overdue=True)
        actions = {now: budget.judge(usage, now, may_go_overdue=False) for now in range(1, 100)}
        assert {now: action for now, action in actions.items() if action} == {when: Action.SITES}


def test_a_storm_of_slow_calls_is_no_reason_for_overdue():
    assert Budget(None).judge(STORM, 0, may_go_overdue=True) is None


def test_one_busy_interval_is_forgiven():
    budget = Budget(0.02)
    usages = [BUSY, CALM, BUSY, CALM]
    assert not any(budget.judge(u, now, may_go_overdue=False) for now, u in enumerate(usages))


def test_pauses_double_up_to_ten_minutes():
    budget, pauses, detached_at = Budget(0.02), [], 0
    for now in range(2000):
        action = budget.judge(BUSY, now, may_go_overdue=False)
        if action is Action.DETACH:
            detached_at = now
        elif action is Action.RETRY:
            pauses.append(now - detached_at)
    assert pauses == [10, 20, 40, 80, 160, 320, 600, 600]
