"""A request shows its own work on a loop or in a pool, and never another's."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.http_servers import burns, by_path, get, serving, watching
from support.programs import MS


def fetch(server, path):
    with closing(server.connect()) as connection:
        return get(connection, path)


def test_a_task_and_a_pools_job_are_followed_between_turns(tmp_path):
    with serving("uvicorn", tmp_path) as server, watching(server) as tailsnap:
        for number in range(4):
            fetch(server, f"/between/{number}")
            fetch(server, f"/pooled/{number}")
            tailsnap.traces(2 * number + 2)
        traces = by_path(tailsnap.stop())
    for route, function in ("between", "own_work"), ("pooled", "pooled_work"):
        found = [traces[f"/{route}/{number}"] for number in range(4)]
        named = [t for t in found if t.attributes["tailsnap.cause.function"] == "spin"]
        assert len(named) >= 2, "\n".join(map(str, found))
        for trace in named:
            assert trace.time_in(function) > 70 * MS, str(trace)
            assert trace.attributes["tailsnap.inferred"]


@pytest.mark.parametrize("name", ["uvicorn", "node"])
def test_work_that_follows_with_no_system_call_is_not_the_requests(name, tmp_path):
    with (
        serving(name, tmp_path) as server,
        watching(server) as tailsnap,
        ThreadPoolExecutor() as pool,
    ):
        for number in range(3):
            bully = pool.submit(fetch, server, f"/bully/{number}")
            time.sleep(0.1)
            fetch(server, f"/victim/{number}")
            bully.result()
        traces = by_path(tailsnap.traces(6))
    for number in range(3):
        victim = traces[f"/victim/{number}"]
        assert not burns(victim), str(victim)
        assert "others_work" not in victim.names(), str(victim)
        if name == "uvicorn":
            assert victim.time_in("[other work]") > 70 * MS, str(victim)
            assert traces[f"/bully/{number}"].time_in("others_work") > 70 * MS
