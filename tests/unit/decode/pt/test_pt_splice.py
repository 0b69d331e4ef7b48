"""Exact events joined with waits, and with the samples from before them."""

from support.call_events import events_of, text_of
from tailsnap.agent.decode.pt.splice import splice, with_waits
from tailsnap.agent.model.call_events import Frame
from tailsnap.agent.model.snapshot import Call, Outcome, Thread, Wait


def spliced(exact, start, end, sampled=None, outcome=Outcome.RETURNED, return_address=1):
    call = Call("t", "f", Thread(1, 1, ""), start, end, outcome, return_address=return_address)
    result = splice(call, events_of(exact), lambda until: events_of(sampled.format(until)))
    return text_of(result.events), result.exact_from


def test_waits_take_their_part_of_a_gap_under_the_stack_that_waited():
    calls = events_of("a 0( [untraced] 10( )100 b 100( )200 )200")
    waits = [Wait(1, 1, 20, 30, 35), Wait(1, 1, 50, 50, 105), Wait(1, 1, 150, 160, 170)]
    result = with_waits(calls, waits, lambda _: (Frame("[blocked]"), Frame("[runnable]")))
    assert text_of(result) == (
        "a 0( [untraced] 10( )20 [blocked] 20( )30 [runnable] 30( )35 [untraced] 35( )50"
        " [runnable] 50( )100 b 100( )200 )200"
    )


def test_a_call_within_the_history_needs_no_samples():
    exact = "~main 0( f 1( )5 f 10( [untraced] 10( )14 a 15( )20 [untraced] 21( )30 )31 )40"
    assert spliced(exact, 12, 25) == ("[untraced] 12( )14 a 15( )20 [untraced] 21( )25", 12)


def test_the_calls_frame_is_found_though_the_clocks_differ_a_little():
    exact = "~main 0( f 10100( a 15000( )20000 )29000 b 29500( )31000 )40000"
    assert spliced(exact, 10000, 30000) == ("a 15000( )20000", 10000)


def test_callees_that_pts_clock_puts_just_outside_the_call_are_kept():
    exact = "f 9000( a 9500( )9900 b 9900( )30100 c 30100( )30200 )30300 d 30300( )30400"
    assert spliced(exact, 10000, 30000)[0] == "a 10000( )10000 b 10000( )30000 c 30000( )30000"


def test_a_recursive_call_keeps_its_inner_calls():
    exact = "f 0( f 10( f 13( a 14( )28 )29 )31 )40"
    assert spliced(exact, 11, 30) == ("f 13( a 14( )28 )29", 11)


def test_frames_open_across_the_seam_become_one_estimated_frame():
    exact = "~main 50( ~f 50( ~a 50( ~c 50( )55 d 56( )60 )70 e 71( )80 )91 )95"
    sampled = "?z 0( )20 ?a 20( ?b 30( ){0} ){0}"
    expected = "?z 0( )20 ?a 20( ?b 30( )50 ~c 50( )55 d 56( )60 )70 e 71( )80"
    assert spliced(exact, 0, 90, sampled) == (expected, 50)


def test_calls_of_no_length_at_the_seam_are_kept():
    exact = "~f 50( ~a 50( b 50( )50 )60 )91"
    assert spliced(exact, 0, 90, "?a 0( ){0}")[0] == "?a 0( b 50( )50 )60"


def test_a_history_deep_inside_one_callee_gets_its_callers_from_the_samples():
    exact, sampled = "~b 50( c 55( )60 )90", "?a 0( ?b 10( ){0} ){0}"
    result = spliced(exact, 0, 90, sampled, Outcome.STILL_RUNNING)
    assert result == ("?a 0( ?b 10( c 55( )60 )90 )90", 50)


def test_a_call_that_pt_did_not_see_is_all_sampled():
    for exact in "~main 0( [untraced] 5( )90 )90", "~main 95( a 96( )97 )99":
        assert spliced(exact, 10, 90, "?a 10( ){0}") == ("?a 10( )90", 90)


def test_a_goroutine_is_exact_only_since_it_last_woke():
    exact = "~f 0( other 20( gogo 40( )50 )50 )50 ~f 50( ~a 50( )60 b 61( )70 )91"
    assert spliced(exact, 10, 90, "?a 10( ){0}") == ("?a 10( )60 b 61( )70", 50)
    assert spliced(exact, 10, 90, "?a 10( ){0}", Outcome.STILL_RUNNING) == ("?a 10( )90", 90)


def test_between_two_probes_the_frames_that_span_both_are_left_out():
    exact = "~main 0( ~run 0( begin 5( )15 work 20( )30 finish 35( )50 )60 )60"
    expected = "~begin 10( )15 work 20( )30 finish 35( )40"
    assert spliced(exact, 10, 40, return_address=0) == (expected, 10)


def test_a_snapshot_keeps_the_whole_stack():
    exact = "~main 10( a 11( )20 f 30( )45 )45"
    assert spliced(exact, 10, 40, outcome=Outcome.SNAPSHOT) == (
        "~main 10( a 11( )20 f 30( )40 )40",
        10,
    )
