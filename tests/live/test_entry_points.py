"""`auto:request` on Go's net/http. Redis and PostgreSQL have files of their own."""

from urllib.parse import urlsplit

from support.live import Attached, started
from support.programs import MS, build


def test_each_slow_request_is_reported_with_its_path_and_parent_and_no_fast_one():
    with started(build("served.go", "-ldflags=-s -w")) as server:
        server.ask()
        with Attached(server.pid, "--slower-than", "100ms") as tailsnap:
            sent = [server.ask("load"), *iter(server.ask, ["done"])]
            tailsnap.traces(24)
            traces, log = tailsnap.stop(), tailsnap.log()

    assert log.count("timing net/http requests") == 1
    truth = {path: (method, trace, int(length)) for method, path, trace, length, *_ in sent}
    replies = {line[1]: (int(line[4]), line[5], urlsplit(line[6])) for line in sent}
    paths = [trace.attributes["url.path"] for trace in traces]
    assert len(set(paths)) == len(paths)
    assert {path for path in truth if path.startswith("/slow")} <= set(paths)
    assert "/hijacked" not in paths
    assert {(replies[path][1], replies[path][2].scheme) for path in paths} == {
        ("HTTP/1.1", "http"),
        ("HTTP/1.1", "https"),
        ("HTTP/2.0", "https"),
    }
    for trace in traces:
        status, _, url = replies[trace.attributes["url.path"]]
        assert trace.attributes["http.response.status_code"] == status
        assert trace.attributes["server.port"] == url.port
        assert trace.attributes["network.peer.address"] == url.hostname
        method, trace_id, length = truth[trace.attributes["url.path"]]
        assert 100 * MS < trace.duration <= length
        assert trace.name == trace.attributes["http.request.method"] == method
        if trace_id == "none":
            assert "tailsnap.parent.source" not in trace.attributes
        else:
            assert (trace.trace_id, trace.attributes["tailsnap.parent.source"]) == (
                trace_id,
                "header",
            )
        assert "secret" not in str([span.attributes for span in trace.walk()]) + log
