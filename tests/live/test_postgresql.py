"""Debian's PostgreSQL: a process for each connection, and errors by siglongjmp."""

import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from pytest import approx

from support.live import Attached, started
from support.programs import MS
from support.receivers import eventually

AS_POSTGRES = {"user": "postgres", "group": "postgres", "extra_groups": [], "cwd": "/"}


class Database:
    def __init__(self, stack):
        self._stack = stack
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        shutil.chown(self._directory, "postgres")
        data = self._directory / "data"
        initdb = [self._programs / "initdb", "--no-sync", "--auth=trust", "--locale=C", data]
        subprocess.run(initdb, check=True, capture_output=True, **AS_POSTGRES)
        settings = ("-k", self._directory, "-h", "", "-c", "fsync=off", "-c", "jit=off")
        server = started(self._programs / "postgres", "-D", data, *settings, **AS_POSTGRES)
        self.server = stack.enter_context(server)
        stack.callback(self.server.wait)
        stack.callback(self.server.send_signal, signal.SIGQUIT)
        ready = [self._programs / "pg_isready", "-q", "-h", self._directory]
        eventually(lambda: subprocess.call(ready, **AS_POSTGRES) == 0)

    def connect(self):
        command = (self._programs / "psql", "-XqAt", "-h", self._directory, "-U", "postgres")
        session = self._stack.enter_context(started(*command))
        session.send = lambda sql: print(f"{sql}; \\echo done", file=session.stdin, flush=True)
        session.result = lambda: list(iter(session.ask, ["done"]))
        session.sql = lambda sql: session.send(sql) or session.result()
        session.backend = int(session.sql("select pg_backend_pid()")[0][0])
        return session

    def bench(self, sql, *options):
        """The pause lets Tailsnap reach the new backend before `sql` does."""
        command = (self._programs / "pgbench", "-nf-", "-h", self._directory, "-U", "postgres")
        script = f"\\sleep 500 ms\n{sql}"
        subprocess.run(
            [*command, *options, "postgres"], input=script.encode(), check=True, capture_output=True
        )

    def wait_until_blocked(self, observer, session):
        query = f"select cardinality(pg_blocking_pids({session.backend}))"
        eventually(lambda: observer.sql(query) == [["1"]])
        time.sleep(0.3)


@pytest.fixture(scope="module")
def database():
    with ExitStack() as stack:
        database = Database(stack)
        database.connect().sql("create table accounts as select 1 as id, 0 as balance")
        yield database


def attach(database, before, *options):
    return Attached([database.server.pid, before.backend], "--slower-than", "100ms", *options)


def connect_after(database, tailsnap):
    session = database.connect()
    calls = tailsnap.metric("calls_total")
    tailsnap.until(lambda: session.sql("select 1") and tailsnap.metric("calls_total") > calls)
    return session


def test_a_sort_a_row_lock_and_a_timeout_in_old_and_new_connections(database):
    before = database.connect()
    with attach(database, before, "--trigger", "PortalRun") as tailsnap:
        after = connect_after(database, tailsnap)
        before.sql("select md5(n::text) from generate_series(1, 400000) n order by 1 offset 400000")

        before.sql("begin; update accounts set balance = 1")
        after.send("update accounts set balance = 2")
        database.wait_until_blocked(before, after)
        before.sql("commit")
        after.result()

        after.sql("set statement_timeout = 300; select pg_sleep(5)")
        time.sleep(0.5)
        after.sql("select pg_sleep(0.2)")
        sort, lock, timeout, following = tailsnap.stop()

    assert sort.resource["process.pid"] == before.backend
    assert sort.find("standard_ExecutorRun", "md5_text"), str(sort)
    assert any(name.startswith("tuplesort_") for name in sort.names()), str(sort)
    assert lock.resource["process.pid"] == after.backend
    wait = max(lock.find("XactLockTableWait", "[blocked]"), key=lambda span: span.duration)
    assert wait.duration > 250 * MS
    assert wait.attributes["tailsnap.wait.waker"] == f"postgres[{before.backend}]"
    assert wait.attributes["tailsnap.wait.reason"] == "lock"
    assert "secure_read" in wait.attributes["tailsnap.wait.waker_stack"].split("\n")  # idle
    assert (timeout.attributes["tailsnap.outcome"], timeout.status) == ("unwound", "error")
    assert timeout.duration == approx(300 * MS, rel=0.25)
    assert following.attributes["tailsnap.outcome"] == "returned"
    assert following.time_in("pg_sleep", "[blocked]") == approx(200 * MS, rel=0.15)


def test_a_row_lock_shows_the_statement_of_a_holder_that_is_watched_and_of_no_other(database):
    holder, stranger, waiter = (database.connect() for _ in range(3))
    options = ("--trigger", "PortalRun", "--slower-than", "100ms")
    with Attached([holder.backend, waiter.backend], *options) as tailsnap:
        waiter.sql("set deadlock_timeout = 200")  # which cuts each wait in two
        for session in holder, stranger:
            session.sql("begin; update accounts set balance = 1")
            waiter.send("update accounts set balance = 2")
            session.sql("select pg_sleep(0.6); commit")
            waiter.result()
        traces = tailsnap.stop()
    watched, unwatched = (
        [span for span in trace.find("XactLockTableWait", "[blocked]") if span.duration > 100 * MS]
        for trace in traces
        if trace.resource["process.pid"] == waiter.backend
    )
    assert {span.attributes["tailsnap.wait.reason"] for span in watched + unwatched} == {"lock"}
    assert watched
    for span in watched:
        assert "pg_sleep" in span.attributes["tailsnap.wait.waker_stack"].split("\n")
    assert unwatched
    assert not any("tailsnap.wait.waker_stack" in span.attributes for span in unwatched)


def test_a_usdt_pair_catches_a_table_lock_wait_with_the_query_text(database):
    before = database.connect()
    probes = ("--trigger", "usdt:postgresql:query__start", "--until", "usdt:postgresql:query__done")
    with attach(database, before, *probes, "--attribute", "db.query.text=cstr(arg0)") as tailsnap:
        after = connect_after(database, tailsnap)
        before.sql("begin; lock table accounts")
        after.send("select balance from accounts")
        database.wait_until_blocked(before, after)
        before.sql("commit")
        after.result()

        after.sql("set statement_timeout = 300; select pg_sleep(5)")
        time.sleep(0.5)
        after.sql("select 1")
        lock, timeout = tailsnap.stop()
    assert lock.attributes["db.query.text"] == "select balance from accounts;"
    assert lock.time_in("LockRelationOid", "[blocked]") > 250 * MS, str(lock)
    assert timeout.attributes["db.query.text"] == "select pg_sleep(5);"
    assert timeout.attributes["tailsnap.outcome"] == "unwound"
    assert timeout.duration == approx(300 * MS, rel=0.25)


def test_with_no_trigger_the_postmaster_covers_old_backends_and_prepared_statements(database):
    holder, waiter = database.connect(), database.connect()
    with Attached(database.server.pid, "--slower-than", "200ms") as tailsnap:
        holder.sql("begin; lock table accounts")
        waiter.send("/* secret */ update accounts set balance = 7")
        database.wait_until_blocked(holder, waiter)  # and idle in a transaction meanwhile
        holder.sql("commit")
        waiter.result()

        waiter.sql("set statement_timeout = 300; select pg_sleep(5)")
        time.sleep(0.3)
        database.bench("values (pg_sleep(0.25), 'secret')", "--protocol=prepared", "-t", "2")
        traces = tailsnap.stop()
    traces = [trace for trace in traces if trace.name not in ("BEGIN", "COMMIT")]  # under load
    assert [trace.name for trace in traces] == ["UPDATE", "SELECT", "VALUES", "VALUES"]
    lock, timeout, *prepared = traces
    assert lock.resource["process.pid"] == waiter.backend
    assert lock.time_in("LockRelationOid", "[blocked]") > 250 * MS, str(lock)
    assert timeout.duration == approx(300 * MS, rel=0.25)
    assert all(each.time_in("pg_sleep", "[blocked]") > 240 * MS for each in prepared)
    assert "secret" not in str([span.attributes for each in traces for span in each.walk()])
