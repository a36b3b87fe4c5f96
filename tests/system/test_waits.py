"""Under gevent, psycopg2 waits without stopping the worker, and the app never sees how."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import psycopg2
import pytest

from tests.support.processes import environment, eventually, gunicorn
from tests.support.wire import Wire

WAITING = "wait_event_type = 'Lock'"
BLOCKED = "SELECT count(*) FROM gate"


@pytest.fixture
def server(db):
    db("CREATE TABLE gate (); CREATE TABLE tokens ()")
    with gunicorn("tests.apps.waits:app", "-k gevent", DATABASE_URL=db.url) as server:
        assert query(server, "SELECT 1").value == "1"
        yield server


@contextmanager
def gate_closed(db):
    with closing(psycopg2.connect(db.url)) as connection:
        connection.cursor().execute("LOCK gate")
        yield


def query(server, sql, look_up="SELECT 1"):
    wire = Wire(server.url)
    wire.headers["X-Look-Up"] = look_up
    return wire.call("query", sql=sql)


def page(server, path="/page", **arguments):
    return Wire(server.url).send(method="GET", path=f"{path}?{urlencode(arguments)}").json


@pytest.mark.parametrize("look_up", ["SELECT 1", BLOCKED], ids=["in the tool", "in the loader"])
def test_a_page_can_copy_while_calls_wait_and_they_take_no_thread_each(server, db, look_up):
    with ThreadPoolExecutor(8) as pool, gate_closed(db):
        calls = []
        for count in range(1, 9):
            calls.append(pool.submit(query, server, BLOCKED, look_up))
            eventually(lambda count=count: len(db.backends(WAITING)) == count)
        seen = page(server)
        db.terminate("query = 'LOCK gate'")
    assert seen["copied"] == "7" and seen["threads"] < 8
    assert [call.result().value for call in calls] == ["0"] * 8


def test_a_native_thread_of_the_apps_can_copy_while_tools_query(server):
    page(server, "/thread")
    eventually(lambda: page(server)["copies"])
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: query(server, f"SELECT {n}").value, range(60))
        assert list(answers) == [str(n) for n in range(60)]
    assert page(server)["copies"] == ["7"]


def test_a_waiting_token_loader_gives_way_to_a_page_that_wants_its_lock(server, db):
    with ThreadPoolExecutor(1) as pool, gate_closed(db):
        call = pool.submit(query, server, "SELECT 1", "SELECT * FROM tokens, gate")
        eventually(lambda: db.backends(WAITING))
        assert page(server, sql="TRUNCATE tokens")["copied"] == "7"
        assert call.result().status == 503
    assert query(server, "SELECT 1").value == "1"


def test_calls_whose_token_loaders_write_one_row_take_turns(server, db):
    db("CREATE TABLE seen AS SELECT 0 AS times")

    def call(n):
        wire = Wire(server.url)
        wire.headers["X-Look-Up"] = "UPDATE seen SET times = times + 1"
        return wire.call("streamed", sql=f"SELECT {n}").value

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(24))) == [str(n) for n in range(24)]
    assert db.value("SELECT times FROM seen") == 24


def test_a_request_that_is_suspended_before_its_call_gives_way_too(server, db):
    wire = Wire(server.url)
    wire.headers |= {"X-Look-Up": "LOCK tokens", "X-Pause": "3"}
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(wire.call, "query", sql="SELECT 1")
        eventually(lambda: db.backends("query = 'LOCK tokens' AND state = 'idle in transaction'"))
        assert page(server, sql="SELECT FROM tokens")["copied"] == "7"
        assert call.result().error["retryable"]


def test_a_tool_that_stops_waiting_for_its_statements_leaves_none_of_them(db):
    env = {"DATABASE_URL": db.url, "FLASK_MCP_DATABASE_URL": db.url}
    with gunicorn("tests.apps.waits:app", "-k gevent", **env) as server:
        for _ in range(6):
            assert Wire(server.url).call("give_up").error["code"] == "INTERNAL_ERROR"
        eventually(lambda: not db.backends("state <> 'idle'"))
        assert db("SELECT * FROM things") == []


def test_looking_at_a_busy_worker_does_not_crash_it():
    command = [sys.executable, "-m", "tests.apps.littered"]
    assert subprocess.run(command, env=environment(), timeout=120).returncode == 0
