import pytest

from tailsnap.agent.model.snapshot import Call, Outcome, Thread
from tailsnap.agent.tree.http import Exchange
from tailsnap.agent.tree.parent import Parent, parent_of


def context(trace, span, flags):
    return f"00-{trace:032x}-{span:016x}-{flags:02x}"


def parent(header="", asked="", **fields):
    attributes = {"traceparent": asked} if asked else {}
    call = Call("t", "f", Thread(1, 1, ""), 0, 1, Outcome.RETURNED, attributes=attributes, **fields)
    return parent_of(call, Exchange(traceparent=header))


def test_the_attribute_comes_before_the_thread_and_that_before_the_header():
    asked, current, header = (context(1, span, 1) for span in (1, 2, 3))
    assert parent(header, asked, thread_context=current) == Parent(asked, "attribute")
    assert parent(header, "junk", thread_context=current) == Parent(current, "thread_context")
    assert parent(header) == Parent(header, "header")
    assert parent(asked="junk") == Parent("junk")
    assert parent().attributes == {}


@pytest.mark.parametrize("flags", [0, 2])
def test_a_trace_that_is_not_sampled_gets_a_link_unless_the_user_named_it(flags):
    dropped = context(1, 2, flags)
    assert parent(dropped) == Parent("", "header", dropped)
    assert parent(thread_context=dropped) == Parent("", "thread_context", dropped)
    assert parent(asked=dropped) == Parent(dropped, "attribute")


@pytest.mark.parametrize(
    ("header", "is_child"),
    [("", True), (context(1, 9, 1), True), (context(1, 9, 0), False), (context(7, 9, 0), True)],
)
def test_where_no_flag_means_undecided_only_the_callers_no_is_a_no(header, is_child):
    found = parent(header, thread_context=context(1, 2, 0), thread_context_lacks_flags=True)
    expected = (context(1, 2, 1), "") if is_child else ("", context(1, 2, 0))
    assert (found.traceparent, found.link) == expected
