"""A rule with only a match and a percentile, on a server that is timed at the socket."""

from contextlib import closing

from support.daemon import Agent, until
from support.http_servers import DOWNSTREAM, get, serving, waited_for


def test_the_agent_learns_a_threshold_and_explains_a_request_beyond_it(tmp_path):
    with (
        Agent(tmp_path) as agent,
        serving("nginx", tmp_path, copy=agent.program) as server,
        closing(server.connect()) as connection,
    ):
        agent.configure(
            [{"name": "web", "match": {"executable": agent.name}, "slower_than": "p99"}]
        )
        checked = agent.check("--measure", "1s")
        assert "HTTP/1 requests at the socket" in checked.stdout, checked.stderr
        assert "They leave out" in checked.stdout

        def has_learned():
            for number in range(200):
                get(connection, f"/fast/{number}")
            return agent.metric("threshold_seconds", trigger="web")

        agent.start()
        until(has_learned)
        get(connection, "/downstream/1")
        [trace] = until(
            lambda: [t for t in agent.traces(1) if t.attributes["url.path"] == "/downstream/1"]
        )
        agent.reload([])
        until(lambda: not agent.metric("trigger_processes"))
        until(agent.ledger_balances)
    assert waited_for(trace, server.downstream) > 0.9 * DOWNSTREAM
    assert trace.attributes["tailsnap.cause.kind"] == "network"
    assert trace.attributes["tailsnap.threshold_quantile"] == 0.99
