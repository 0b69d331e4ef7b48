"""Whose a loop's task or a pool's job was. All times here are in milliseconds."""

from tailsnap.agent.capture.shared_loops import (
    Sighting,
    awaited_jobs,
    by_task,
    job_start,
    revised,
    task_runs,
)
from tailsnap.agent.capture.turns import Doing, between
from tailsnap.bpf.socket_layout import PoolJob, ServiceExchange, Turn, TurnCause, TurnFlag

MS = 1_000_000
LOOP, POOL = 7, 8
OWN, OTHER = 0x1000, 0x2000
READ = Turn(0, MS, thread=LOOP, cause=TurnCause.ARRIVAL)


def reply(start, end, flags=0):
    return Turn(start * MS, end * MS, start * MS, first_event=end * MS, thread=LOOP, flags=flags)


def ticks(start, end, task):
    return [Sighting(at * MS, (at + 1) * MS, task, False) for at in range(start, end)]


def not_its_own(last, *sightings, exchanges=()):
    turns = by_task([READ, last], list(task_runs(sightings, OWN)), LOOP)
    parts = revised(between([READ, last], 0, lambda *_: exchanges), turns)
    return [(part.start // MS, part.end // MS, part.doing) for part in parts]


def test_another_tasks_time_in_a_shared_turn_is_other_work():
    seen = *ticks(20, 90, OTHER), *ticks(90, 95, OWN)
    assert not_its_own(reply(20, 95, TurnFlag.SHARED), *seen) == [
        (1, 20, Doing.WAITING),
        (20, 90, Doing.OTHER_WORK),
    ]


def test_with_no_other_request_open_any_task_in_the_turn_is_its_own():
    assert not_its_own(reply(20, 95), *ticks(20, 95, OTHER)) == [(1, 20, Doing.WAITING)]


def test_its_own_task_is_found_between_turns_but_not_across_a_poll():
    seen = *ticks(10, 30, OWN), *ticks(50, 60, OWN)
    found = not_its_own(reply(80, 81), *seen)
    assert [(start, end) for start, end, _ in found] == [(1, 10), (30, 50), (60, 80)]


def test_a_sample_of_its_task_beside_an_exchange_leaves_the_wait_its_service():
    exchange = ServiceExchange(MS * 3 // 2, 80 * MS, 80 * MS, 0, 1, 1, LOOP)
    found = not_its_own(reply(80, 81), *ticks(1, 2, OWN), exchanges=[exchange])
    assert found == [(2, 80, Doing.ON_SERVICE)]


def job(start, end, thread=POOL):
    return PoolJob(start * MS, end * MS, 1, 1, thread)


def fitting(*jobs):
    found = awaited_jobs([READ, reply(100, 101)], lambda: jobs, 0)
    return [each.end // MS for _, _, each in found]


def test_a_job_is_taken_only_if_it_alone_ended_as_the_request_went_on():
    assert fitting(job(2, 50), job(2, 99), job(0, 101, thread=0)) == [99]
    assert fitting(job(2, 50)) == []
    assert fitting(job(2, 98), job(2, 99, thread=9)) == []


def test_a_job_is_not_taken_if_another_request_waited_as_long():
    assert fitting(job(2, 99), job(1, 102, thread=0)) == []


def test_a_job_must_have_begun_as_the_request_began_to_wait():
    def start(*idle):
        waits = [Sighting(0, end * MS, 0, True) for end in idle]
        return job_start(job(0, 99), waits, MS, 100 * MS)

    assert (start(3), start(40), start()) == (3 * MS, None, None)
