"""The time between a request's turns. All times here are in milliseconds."""

from tailsnap.agent.capture.turns import Doing, between, in_order, is_inferred
from tailsnap.bpf.socket_layout import ServiceExchange, Turn, TurnCause, TurnFlag

MS = 1_000_000
LOOP, POOL = 7, 8
DATABASE, CACHE = 1, 2


def turn(start, end, ready=0, cause=TurnCause.UNKNOWN, peer=0, flags=0, unclaimed=(0, 0)):
    times = (each * MS for each in unclaimed)
    return Turn(
        start * MS, end * MS, ready * MS, peer, *times, thread=LOOP, cause=cause, flags=flags
    )


def exchange(start, end, peer=DATABASE, woke=0, thread=LOOP):
    return ServiceExchange(start * MS, end * MS, end * MS, woke * MS, peer, 1, thread)


def after_the_read(last, *exchanges):
    turns = [turn(0, 1, cause=TurnCause.ARRIVAL), last]
    parts = between(turns, 0, lambda *_: exchanges)
    return [(part.start // MS, part.end // MS, part.doing, part.peer) for part in parts]


def test_time_before_the_first_read_is_queued():
    [part] = between([turn(30, 31, cause=TurnCause.ARRIVAL)], 0, lambda *_: ())
    assert (part.start, part.end, part.doing) == (0, 30 * MS, Doing.QUEUED)


def test_a_wait_for_a_service_ends_when_its_answer_arrives_and_not_when_that_is_read():
    assert after_the_read(turn(150, 151, 121, TurnCause.SERVICE, DATABASE)) == [
        (1, 121, Doing.ON_SERVICE, DATABASE),
        (121, 150, Doing.OTHER_WORK, 0),
    ]


def test_a_loop_that_never_slept_was_at_other_work():
    assert after_the_read(turn(90, 91)) == [(1, 90, Doing.OTHER_WORK, 0)]


def test_what_may_have_been_the_requests_own_work_is_not_called_anything_else():
    assert after_the_read(turn(90, 95, 90, flags=TurnFlag.DOUBTFUL, unclaimed=(1, 40))) == [
        (1, 40, Doing.UNKNOWN, 0),
        (40, 90, Doing.WAITING, 0),
        (90, 95, Doing.UNKNOWN, 0),
    ]


def test_exchanges_that_lead_up_to_a_turn_are_its_requests():
    first, second = exchange(1, 50, CACHE), exchange(50, 120, woke=50)
    assert after_the_read(turn(120, 121, 120), first, second) == [
        (1, 50, Doing.ON_SERVICE, CACHE),
        (50, 120, Doing.ON_SERVICE, DATABASE),
    ]


def test_a_pool_threads_exchange_is_matched_too():
    parts = after_the_read(turn(122, 123, 122), exchange(2, 120, thread=POOL))
    assert (2, 120, Doing.ON_SERVICE, DATABASE) in parts


def test_a_sleeping_request_gets_no_other_requests_service():
    last, asleep = turn(150, 151, 150), [(1, 150, Doing.WAITING, 0)]
    assert after_the_read(last, exchange(2, 122)) == asleep
    assert after_the_read(last, exchange(30, 150, woke=30)) == asleep


def test_of_two_services_that_fit_neither_is_named():
    parts = after_the_read(turn(120, 121, 120), exchange(1, 120), exchange(2, 120, CACHE))
    assert parts == [(1, 120, Doing.WAITING, 0)]


def test_turns_on_two_threads_are_cut_so_as_not_to_overlap():
    turns = in_order([turn(0, 60), turn(5, 20)], 10 * MS, 50 * MS)
    assert [(each.start // MS, each.end // MS) for each in turns] == [(10, 20), (20, 50)]


def test_only_one_plain_turn_is_certain():
    assert not is_inferred([turn(0, 1)])
    assert is_inferred([turn(0, 1, flags=TurnFlag.CLAIMED)])
    assert is_inferred([turn(0, 1), turn(2, 3)])
