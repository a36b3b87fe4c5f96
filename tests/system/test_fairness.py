"""One user's slow calls leave room for other users, for the library and for the app's pages."""

import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import psycopg2
import pytest
from flask import Flask, request
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import text

from flask_mcp import MCP, Context
from tests.support.processes import eventually, flask, gunicorn
from tests.support.users import load_user
from tests.support.wire import Wire

APP = "tests.apps.crowd:app"
WAITING = "wait_event_type = 'Lock'"
workers = pytest.mark.parametrize("worker", ["-k gevent", "--threads 40"])


@contextmanager
def crowd(db, pool, worker, **settings):
    """Gives ann's client, and that of cy, whose token is in the library's tables."""
    env = {"DATABASE_URL": db.url, "POOL": pool, **settings}
    assert flask(APP, "mcp", "db", "upgrade", env=env).returncode == 0
    token = flask(APP, "mcp", "token", "create", "--user", "cy", env=env).stdout.split()[-1]
    with gunicorn(APP, worker, **env) as server:
        yield Wire(server.url), Wire(server.url, token=token)


@contextmanager
def slow_queries(db, wires, at_once):
    """Each client's query waits until the block ends. Then all of them must succeed."""
    with ThreadPoolExecutor(len(wires)) as threads, closing(psycopg2.connect(db.url)) as lock:
        lock.cursor().execute("SELECT pg_advisory_lock(1)")
        calls = [threads.submit(wire.call, "slow") for wire in wires]
        eventually(lambda: len(db.backends(WAITING)) >= at_once)
        yield
        assert len(db.backends(WAITING)) == at_once
    assert [each.result().value for each in calls] == ["done"] * len(wires)


def page(wire, path, method="GET"):
    return json.loads(wire.send(method=method, path=path).body)


@workers
def test_slow_queries_leave_room_in_our_pool(db, worker):
    server = crowd(db, "ours", worker, FLASK_MCP_DATABASE_POOL_TIMEOUT="30")
    with server as (ann, cy), slow_queries(db, [ann] * 20, at_once=10):
        assert ann.as_user("bob").call("quick").value == "bob"  # It has a rate limit, too.
        assert ann.as_user("ann@acme").call("quick").value == "ann"
        assert cy.call("quick").value == "cy"
        eventually(lambda: db.value("SELECT count(*) FROM flask_mcp_calls") == 3)


def test_sleeping_async_tools_leave_threads_for_others(db):
    with crowd(db, "ours", "-k gevent") as (ann, _), ThreadPoolExecutor(70) as threads:
        try:
            calls = [threads.submit(ann.call, "sleep") for _ in range(70)]
            eventually(lambda: page(ann, "/state")["asleep"] >= 64)
            assert ann.as_user("bob").call("nod").value == "bob"
            assert ann.call("blink").error["code"] == "TIMEOUT"
            assert page(ann, "/state")["asleep"] == 64
        finally:
            page(ann, "/morning", "POST")
        assert [each.result().value for each in calls] == ["done"] * 70


@workers
def test_slow_queries_leave_room_in_the_apps_pool(db, worker):
    with crowd(db, "the app's", worker) as (ann, cy):
        # Each of these tokens is ann's, which only the token loader's query can tell.
        wires = [ann] * 10 + [ann.as_user(f"ann+{number}") for number in range(10)]
        with slow_queries(db, wires, at_once=12):
            assert ann.as_user("bob").call("quick").value == "bob"
            assert cy.call("quick").value == "cy"
            assert page(ann, "/page") == {"one": 1}
            assert "slow" in ann.tools()
            eventually(lambda: len(db.backends("state = 'idle in transaction'")) == 1)  # the lock


def test_a_token_that_cannot_be_looked_up_for_want_of_a_connection_is_not_called_invalid(db):
    settings = {"FLASK_MCP_DATABASE_POOL_SIZE": "1", "FLASK_MCP_DATABASE_POOL_TIMEOUT": "2"}
    server = crowd(db, "ours", "--threads 4", FLASK_MCP_CALL_LOG="false", **settings)
    with server as (ann, cy), slow_queries(db, [ann, ann.as_user("bob")], at_once=2):
        assert cy.call("quick").status == 503


@pytest.fixture
def site(db):
    """An app with a pool of five, of which one user may have four."""
    app = Flask("site")
    app.config["SQLALCHEMY_DATABASE_URI"] = db.sqlalchemy_url
    app.config["SQLALCHEMY_ENGINE_OPTIONS"] = {"pool_size": 2, "max_overflow": 3}
    mcp, orm = MCP(app, public=True), SQLAlchemy(app)
    loads, holding, release = [], [], threading.Event()

    def query():
        return str(orm.session.scalar(text("SELECT 1")))

    def load(token):
        loads.append(token)
        return query() and load_user(token)

    @mcp.tool
    def hold(ctx: Context, through: str) -> str:
        """Keep a connection, or none."""
        {"session": query, "db": lambda: ctx.db.execute("SELECT 1"), "nothing": str}[through]()
        holding.append(ctx.user_id)
        return str(release.wait(50))

    @contextmanager
    def held(wire, number, through="session"):
        holding.clear(), release.clear()
        with ThreadPoolExecutor(number) as threads:
            try:
                calls = [threads.submit(wire.call, "hold", through=through) for _ in range(number)]
                eventually(lambda: len(holding) == number)
                yield
            finally:
                release.set()
        assert [each.result().value for each in calls] == ["True"] * number

    mcp.tool(query, description="T.", timeout=30)
    mcp.tool(query, name="hasty", description="T.", timeout=0.5)
    mcp.tool(lambda: "free", name="free", description="T.")
    with app.app_context():
        engine = orm.engine
    yield SimpleNamespace(**locals(), ann=Wire(app), pool=engine.pool)
    engine.dispose()


@pytest.mark.parametrize("through", ["session", "db"])
def test_only_calls_that_need_the_apps_pool_wait_for_it(site, through):
    site.mcp.token_loader(load_user)
    with site.held(site.ann, 4, through):
        error = site.ann.call("hasty").error
        assert error["retryable"] and error["code"] in ("DATABASE_BUSY", "TIMEOUT")
        assert site.ann.call("free").value == "free"
        assert site.ann.as_user("bob").call("query").value == "1"


def test_an_exposed_view_waits_in_its_users_turn(site):
    site.mcp.token_loader(load_user)

    @site.app.before_request
    def look_something_up():
        if request.path == "/one":
            site.query()

    site.app.add_url_rule("/one", "one", lambda: {"one": site.query()})
    site.mcp.expose("one", description="T.")
    site.mcp.expose("one", name="hasty_one", description="T.", timeout=1)
    with site.held(site.ann, 4):
        assert site.ann.call("hasty_one").error["retryable"]
    assert site.ann.call("one").value == {"one": "1"}


def test_a_token_loader_that_gives_its_connection_back_limits_no_other_tool(site):
    site.mcp.token_loader(lambda token: (site.load(token), site.orm.session.close())[0])
    with site.held(site.ann, 9, "nothing"):
        assert site.pool.checkedout() == 0


def test_a_server_without_users_has_all_of_the_apps_pool(site):
    with site.held(site.ann, 5):
        assert site.pool.checkedout() == 5


def test_a_call_with_a_new_token_gives_its_connection_back_to_wait(site):
    site.mcp.token_loader(site.load)
    with ThreadPoolExecutor(1) as threads:
        with site.held(site.ann, 4):
            late = threads.submit(site.ann.as_user("ann+a-new-token").call, "query")
            eventually(lambda: len(site.loads) == 6)  # The second time, it waits before its query.
            assert site.pool.checkedout() == 4 and not late.done()
        assert late.result().value == "1"


def test_a_users_tasks_count_towards_their_share(site):
    site.mcp.token_loader(load_user)
    site.mcp.tool(site.hold, name="job", task=True)
    assert site.app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0
    with ThreadPoolExecutor(1) as threads, site.held(site.ann, 3):
        job = threads.submit(lambda: site.ann.call("job", through="session").value)
        eventually(lambda: len(site.holding) == 4)
        assert site.ann.call("hasty").error["retryable"]
    assert job.result() == "True"


def test_a_teardown_function_that_fails_loses_no_turn(site):
    site.mcp.token_loader(site.load)
    failures = [RuntimeError] * 4

    @site.app.teardown_request
    def fail(error):
        if failures:
            raise failures.pop()

    for _ in range(4):
        with pytest.raises((RuntimeError, ExceptionGroup)):  # It is in one from Flask 3.2 on.
            site.ann.call("query")
    gc.collect()
    with site.held(site.ann, 4):
        assert site.pool.checkedout() == 4
