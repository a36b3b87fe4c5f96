"""The same app on each kind of gunicorn worker, and on Granian's threads."""

import asyncio
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from urllib.parse import urlencode

import mcp_types as types
import psutil
import psycopg2
import pytest

from tests.support.processes import eventually, granian, gunicorn
from tests.support.proxy import Proxy
from tests.support.tasks import TaskWire
from tests.support.wire import HANDSHAKE, MODERN, Wire, official_client
from tests.support.workbench import APP, workbench_database

SERVERS = {
    "gevent": partial(gunicorn, APP, "-k gevent"),
    "other": partial(gunicorn, APP, "-k gevent"),  # It shares nothing but the database.
    "gthread": partial(gunicorn, APP, "--threads 24"),
    "sync": partial(gunicorn, APP, "-k sync"),
    "granian": partial(granian, APP, "--blocking-threads 24"),
}
GRANIAN = pytest.param("granian", marks=pytest.mark.slow)
CONCURRENT = ["gevent", "gthread", GRANIAN]
concurrent = pytest.mark.parametrize("kind", CONCURRENT)
on_gevent = pytest.mark.parametrize("kind", ["gevent"])
WAITING = "wait_event_type = 'Lock'"


@pytest.fixture(scope="module")
def shared_db(cluster):
    return workbench_database(cluster)


@pytest.fixture
def db(shared_db):
    shared_db("DELETE FROM things")
    return shared_db


@pytest.fixture(scope="module")
def running(shared_db):
    """Gives the one worker of a kind, which is started when a test first needs it."""
    with ExitStack() as servers:
        yield cache(lambda kind: servers.enter_context(SERVERS[kind](DATABASE_URL=shared_db.url)))


@pytest.fixture(params=[*CONCURRENT, "sync"])
def kind(request):
    return request.param


@pytest.fixture
def server(kind, running):
    return running(kind)


@contextmanager
def holding_the_lock(db):
    """Until the block ends, `BLOCKED` waits."""
    with closing(psycopg2.connect(db.url)) as connection:
        connection.cursor().execute("SELECT pg_advisory_lock(1)")
        yield


BLOCKED = "SELECT pg_advisory_xact_lock_shared(1)"


def view(server, path):
    return Wire(server.url).send(method="GET", path=path).body.decode()


def test_sync_async_and_streamed_tools_see_their_own_scope(server, db, era):
    wire = Wire(server.url, era)
    assert wire.call("plain").value == "ann ann ann"
    assert wire.call("later", name="async").value == "ann ann ann"
    assert wire.call("later", name="failed", fail=True).error["message"] == "No."
    assert wire.call("streamed_query", name="streamed").value == "ann ann ann"
    assert db("SELECT name FROM things ORDER BY name") == [("async",), ("streamed",)]


@concurrent
def test_async_tools_overlap_and_a_view_sees_no_loop(server, db):
    def call(name):
        return (
            Wire(server.url)
            .as_user(name)
            .call("later", name=name, size=10**9 if name == "x" else 0)
        )

    with call("x") as waiting, ThreadPoolExecutor(16) as pool:
        assert waiting.next(heartbeats=True) == {}
        assert view(server, "/loop") == "no loop"
        names = [f"user{n}" for n in range(48)]
        assert list(pool.map(lambda name: call(name).value, names)) == [
            f"{n} {n} {n}" for n in names
        ]


@on_gevent
def test_twenty_queries_overlap_on_one_gevent_worker(server, db):
    with ThreadPoolExecutor(20) as pool:
        with holding_the_lock(db):
            calls = [pool.submit(Wire(server.url).call, "query", sql=BLOCKED) for _ in range(20)]
            eventually(lambda: len(db.backends(WAITING)) == 20)
        assert [call.result().value for call in calls] == [""] * 20
    assert "wait callback" not in server.log()


@pytest.fixture
def with_a_wait_callback(db):
    env = {"DATABASE_URL": db.url, "FLASK_MCP_GEVENT_WAIT_CALLBACK": "true"}
    with gunicorn(APP, "-k gevent", **env) as server:
        yield server


def test_with_a_wait_callback_a_view_simply_waits_for_a_tool(with_a_wait_callback, db):
    server = with_a_wait_callback
    db("INSERT INTO things VALUES ('row')")
    update = "UPDATE things SET name = name || '{}'".format
    with ThreadPoolExecutor(2) as pool:
        with holding_the_lock(db):
            tool = pool.submit(Wire(server.url).call, "query", sql=f"{update(' tool')}; {BLOCKED}")
            eventually(lambda: len(db.backends(WAITING)) == 1)
            page = pool.submit(view, server, "/query?" + urlencode({"sql": update(" view")}))
            eventually(lambda: len(db.backends(WAITING)) == 2)
            assert view(server, "/loop") == "no loop"
        assert (tool.result().value, page.result()) == ("", "done")
    assert db.value("SELECT name FROM things") == "row tool view"
    assert server.log().count("wait callback") == 1


def test_tools_work_under_the_sdks_async_middleware_on_gevent(db, era):
    def calls(name):
        wire = Wire(server.url, era).as_user(name)
        return wire.call("plain").value, wire.call("later", name=name).value

    with (
        gunicorn(APP, "-k gevent", DATABASE_URL=db.url, SDK_MIDDLEWARE="1") as server,
        ThreadPoolExecutor(8) as pool,
    ):
        assert list(pool.map(calls, "abcdefgh")) == [(f"{n} {n} {n}",) * 2 for n in "abcdefgh"]


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    answer = Wire(server.url).send(b"{", {"Content-Length": str(4 * 1024 * 1024 + 1)})
    assert (answer.status, answer.json["error"]["code"]) == (413, -32600)


@on_gevent
def test_a_query_that_a_tool_left_running_does_not_freeze_the_worker(server):
    assert Wire(server.url).call("careless").value and Wire(server.url).call("backend").value


def test_a_silent_database_is_not_waited_for_under_gevent(db, cluster):
    settings = {"FLASK_MCP_TIMEOUT": "0.5", "FLASK_MCP_DATABASE_POOL_TIMEOUT": "0.3"}
    with Proxy(cluster.port) as proxy:
        url = proxy.in_front_of(db.url)
        with gunicorn(APP, "-k gevent", DATABASE_URL=url, **settings) as server:
            assert Wire(server.url).call("backend").value
            proxy.is_silent = True
            for _ in ("on a pooled connection", "on a new one"):
                assert Wire(server.url).call("backend").error["retryable"]


@pytest.mark.parametrize("worker", ["gevent", "sync"])
def test_preloaded_workers_leave_the_parents_connection_alone(db, worker):
    with gunicorn(
        APP, f"-k {worker} -w 2 --preload", DATABASE_URL=db.url, QUERY_AT_IMPORT="1"
    ) as server:
        parents = int(re.search(r"parent (\d+)", server.log())[1])
        wire = Wire(server.url)
        assert parents not in {wire.call("backend").value["backend"] for _ in range(10)}
        assert wire.call("later", name="a").value == "ann ann ann"
        for child in server.workers():
            while child.is_running():  # A worker that is still booting misses the signal.
                with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                    child.terminate()
                    child.wait(2)
        assert parents in db.backends()


def test_events_and_heartbeats_arrive_while_the_tool_runs(server, db, era):
    wire = Wire(server.url, era)
    wire.headers["Accept-Encoding"] = "gzip, br, deflate"
    with holding_the_lock(db):
        stream = wire.call("streamed_query", name="a", sql=BLOCKED)
        assert stream.next()["params"] == {"progressToken": "p", "progress": 1, "total": 2}
        assert stream.next(heartbeats=True) == {}
    assert stream.value == "ann ann ann"
    assert stream.headers["X-Accel-Buffering"] == "no" and "Content-Encoding" not in stream.headers


@pytest.mark.parametrize("tool", ["streamed_query", "forever"])
def test_a_2026_hang_up_cancels_the_call(server, db, tool):
    arguments = {} if tool == "forever" else {"name": "a", "sql": "SELECT pg_sleep(600)"}
    with Wire(server.url).call(tool, **arguments) as stream:
        stream.next()
    eventually(lambda: not db.backends("xact_start IS NOT NULL"))
    eventually(lambda: f"tool {tool}: cancelled" in server.log())
    assert db("SELECT * FROM things") == []


def test_a_2025_hang_up_does_not(server, db):
    with (
        Wire(server.url, HANDSHAKE)
        .connect()
        .call("streamed_query", name="a", sql="SELECT pg_sleep(0.6)") as stream
    ):
        stream.next()
    eventually(lambda: db("SELECT * FROM things"))


def test_only_its_own_user_cancels_a_2025_call_through_another_worker(server, running, db):
    wire = Wire(server.url, HANDSHAKE).connect()
    stream = wire.call("streamed_query", name="a", sql="SELECT pg_sleep(600)")
    stream.next()
    cancel = {"method": "notifications/cancelled", "params": {"requestId": wire.last_id}}
    elsewhere = wire.at(running("other").url)
    assert elsewhere.send(cancel, {"Authorization": "Bearer token-of-bob"}).status == 202
    assert [stream.next(heartbeats=True) for _ in range(3)] == [{}] * 3
    assert elsewhere.send(cancel).status == 202
    assert stream.next() is None
    assert (
        db.backends("query LIKE '%pg_sleep%' AND state = 'active'")
        == db("SELECT * FROM things")
        == []
    )


@concurrent
def test_a_2025_answer_may_land_on_another_worker(server, running, db):
    wire = Wire(server.url, HANDSHAKE).connect()
    stream = wire.call("confirm", name="a")
    question = stream.next()
    assert question["params"]["message"] == "Add a?"
    assert db.backends("state LIKE 'idle in%'") == []
    answer = {"id": question["id"], "result": {"action": "accept", "content": {"sure": True}}}
    elsewhere = wire.at(running("other").url)
    assert elsewhere.send(answer, {"Authorization": "Bearer token-of-bob"}).status == 404
    assert elsewhere.send(answer).status == 202
    assert (stream.value, db("SELECT * FROM things")) == ("True ann ann ann", [("a",)])


def test_a_sync_worker_refuses_what_would_block_it(running, db):
    old = Wire(running("sync").url, HANDSHAKE).connect()
    assert "sync worker" in old.call("confirm", name="a").error["message"]
    assert old.send(method="GET").status == 405
    assert (
        Wire(running("sync").url).request("subscriptions/listen", {"notifications": {}}).status
        == 503
    )


@on_gevent
def test_the_official_client_answers_and_gets_progress(server, db, era):
    seen = []

    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"sure": True})

    async def note(done, total, message):
        seen.append(done)

    async def drive():
        async with official_client(server.url, era, elicitation_callback=answer) as client:
            await client.call_tool("streamed_query", {"name": "a"}, progress_callback=note)
            return await client.call_tool("confirm", {"name": "b"})

    assert asyncio.run(drive()).content[0].text == "True ann ann ann"
    assert seen == [1, 2]


@concurrent
def test_a_listener_hears_other_workers_even_after_a_database_restart(server, running, db, cluster):
    wanted = {"notifications": {"resourceSubscriptions": ["bench://news"]}}
    with Wire(server.url).request("subscriptions/listen", wanted) as stream:
        stream.next()
        for _ in ("before", "after"):
            assert Wire(running("other").url).call("publish").value == "null"
            assert stream.next()["params"]["uri"] == "bench://news"
            cluster.stop(), cluster.start()


@concurrent
def test_abandoned_streams_leave_nothing_behind(server, kind, db):
    def stream(n):
        wire = Wire(server.url, MODERN if n % 2 else HANDSHAKE)
        sql = "SELECT pg_sleep(600)" if n % 6 == 1 else "SELECT 1"
        with wire.call("streamed_query", name=str(n), sql=sql) as answer:
            return answer.next() if n % 3 else answer.value

    def use():
        own = [
            each
            for each in worker.net_connections("tcp")
            if each.raddr and each.laddr.port != server.port
        ]
        return worker.num_threads(), worker.num_fds() - len(own)

    worker = server.workers()[-1]  # Granian's first child is multiprocessing's tracker.
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(stream, range(48)))
        eventually(lambda: not db.backends("xact_start IS NOT NULL"))
        threads, descriptors = use()
        assert all(pool.map(stream, range(48, 348)))
    eventually(lambda: not db.backends("xact_start IS NOT NULL"))
    spare = 4 if "gevent" in kind else 24  # pools of threads start them on demand
    eventually(lambda: use()[0] <= threads + spare and use()[1] <= descriptors + 4)
    assert len(db.backends()) <= 4 * 21


def test_fifty_repeats_of_a_keyed_call_over_two_workers_leave_one_row(running, db):
    wires = [Wire(running(name).url) for name in ("gevent", "other")] * 25
    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(lambda wire: wire.call("once", request_id="the-key"), wires))
    ((name,),) = db("SELECT name FROM things")
    assert [answer.value for answer in answers] == [{"name": name}] * 50
    assert sum("flask-mcp/replayed" in answer.result["_meta"] for answer in answers) == 49


@concurrent
def test_a_streams_status_and_headers_reach_the_client(server, db):
    with Wire(server.url).request("subscriptions/listen", {"notifications": {}}) as stream:
        assert (stream.is_stream, stream.headers["X-Accel-Buffering"]) == (True, "no")
    only_json = {"Accept": "application/json"}
    refused = Wire(server.url).request("subscriptions/listen", {"notifications": {}}, only_json)
    assert (refused.status, refused.json["error"]["code"]) == (406, -32600)
    batch = b'[{"jsonrpc": "2.0", "method": "notifications/initialized"}]'
    assert Wire(server.url, "2025-03-26").send(batch).status == 202


@concurrent
def test_tasks_run_report_and_can_be_cancelled(kind, db):
    with SERVERS[kind](DATABASE_URL=db.url, TASKS="1") as server:
        wire = TaskWire(server.url)
        assert wire.text(wire.start("job", name="polled")) == "ann ann ann"
        assert Wire(server.url, HANDSHAKE).call("job", name="awaited").value == "ann ann ann"
        endless = wire.start("job", name="endless", sql="SELECT pg_sleep(600)")
        eventually(lambda: db.backends("wait_event = 'PgSleep'"))
        wire.about(endless, "cancel")
        eventually(lambda: not db.backends("wait_event = 'PgSleep'"))
    assert db("SELECT name FROM things ORDER BY name") == [("awaited",), ("polled",)]


@concurrent
def test_a_server_that_stops_ends_its_listeners_and_finishes_and_logs_its_calls(kind, cluster):
    db = workbench_database(cluster)
    # Left to themselves, both servers would now wait for longer than this test does.
    env = {"GUNICORN_CMD_ARGS": "--graceful-timeout 600", "FLASK_MCP_CALL_LOG": "true"}
    with SERVERS[kind](DATABASE_URL=db.url, **env) as server, ThreadPoolExecutor(1) as pool:
        new = Wire(server.url).request("subscriptions/listen", {"notifications": {}})
        old = Wire(server.url, HANDSHAKE).connect().send(method="GET")
        with holding_the_lock(db):
            streamed = Wire(server.url).call("streamed_query", name="a", sql=BLOCKED)
            plain = pool.submit(Wire(server.url).call, "query", sql=BLOCKED)
            eventually(lambda: len(db.backends(WAITING)) == 2)
            server.process.send_signal(signal.SIGTERM)
            _, farewell, result = new.messages
            assert "stopping" in farewell["params"]["reason"] and "result" in result
            assert old.messages == []
        assert (streamed.value, plain.result().value) == ("ann ann ann", "")
        eventually(lambda: server.process.poll() is not None)
        assert server.process.returncode == 0 and "Traceback" not in server.log()
    assert db("SELECT * FROM things") == [("a",)]
    assert db.value("SELECT count(*) FROM flask_mcp_calls") == 2
