"""The counts say what happened, as it happens."""

import os
import signal

from support.live import Attached, started, total, unread_bytes
from support.programs import build

OVERDUE = ("--trigger", "handle", "--slower-than", "30ms", "--exit-probe", "overdue")


def stopped_decoder(server, tailsnap):
    server.ask("compute 50")
    tailsnap.traces(1)
    [decoder] = tailsnap.workers("decoding")
    os.kill(decoder, signal.SIGSTOP)
    return decoder


def unconfirmed(tailsnap):
    return tailsnap.metric("lost_records_total", reason="call_unconfirmed")


def test_a_backlog_shows_at_once():
    options = ("--trigger", "handle", "--slower-than", "30ms")
    with started(build("server.c")) as server, Attached(server.ask()[1], *options) as tailsnap:
        decoder = stopped_decoder(server, tailsnap)
        for _ in range(3):
            server.ask("sleep 40")
        tailsnap.until(lambda: tailsnap.metric("slow_calls_total") == 4)
        samples = tailsnap.metrics()
        assert (total(samples, "pending_captures"), total(samples, "captures_total")) == (3, 1)
        os.kill(decoder, signal.SIGCONT)
        tailsnap.traces(4)
        assert tailsnap.metric("pending_captures") == 0


def test_other_functions_called_through_the_same_pointer_use_none_of_the_rate_limit():
    options = (*OVERDUE, "--traces-per-minute", "2")
    with started(build("server.c")) as server, Attached(server.ask()[1], *options) as tailsnap:
        # A tick between the two calls shows the first to be over, so not every round is in doubt.
        tailsnap.until(lambda: server.ask("dispatch 0 100") and unconfirmed(tailsnap) > 2)
        assert tailsnap.metric("slow_calls_total") == 0
        for _ in range(3):
            server.ask("dispatch 100 0")
        tailsnap.until(lambda: tailsnap.metric("captures_total") == 3)
        assert tailsnap.metric("captures_total", outcome="rate_limited") == 1
        assert len(tailsnap.stop()) == 2
        assert "did not confirm that they were slow" in tailsnap.log()


def test_a_call_that_the_decoder_dies_in_checking_is_not_exported():
    with started(build("server.c")) as server, Attached(server.ask()[1], *OVERDUE) as tailsnap:
        decoder = stopped_decoder(server, tailsnap)
        tailsnap.until(lambda: server.ask("dispatch 0 100") and unread_bytes(decoder))
        os.kill(decoder, signal.SIGKILL)
        tailsnap.until(lambda: unconfirmed(tailsnap))
        assert tailsnap.metric("slow_calls_total") == 1
        assert len(tailsnap.stop()) == 1


def test_short_calls_that_lose_nothing_count_no_overwritten_record():
    options = ("--trigger", "handle", "--slower-than", "500us", "--timer-resolution", "high")
    with started(build("server.c")) as server, Attached(server.ask()[1], *options) as tailsnap:
        for _ in range(60):
            server.ask("compute 1")
        tailsnap.traces(60)
        assert tailsnap.metric("lost_records_total", reason="ring_overwritten") == 0
