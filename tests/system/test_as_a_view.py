"""Old idioms leave the same rows and side effects as a tool and as a view over HTTP."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import eventually, gunicorn
from tests.support.wire import Wire

APP = "tests.apps.idioms:app"
WORKERS = {"gevent": "-k gevent", "threads": "--threads 4", "preloaded": "-k gevent --preload"}
QUICK = {"sqlalchemy psycopg2 gevent", "sqlalchemy sqlite threads", "django psycopg gevent"}
HOOKS = ["tenant", "last-seen", "pending", "teardown"]
STEPS = ["add", "edit", "delete", "flush", "commit", "rollback", "remove", "read", "savepoint"]
STEPS += ["failed_savepoint", "caught_error", "callback"]
CORPUS = [
    ("tenant", "tenant add commit tenant add commit"),
    ("", "add commit edit commit read"),
    ("", "add commit add rollback add commit"),
    ("", "add savepoint failed_savepoint commit"),
    ("", "add commit caught_error add commit"),
    ("", "add commit edit commit delete commit"),
    ("", "callback callback read"),
    ("", "enqueue enqueue"),
    ("", "enqueue add rollback"),
    ("teardown", "add commit add"),
    ("teardown pending", "read"),
    ("last-seen", "read"),
    ("pending", "rollback add commit"),
    ("pending", "commit add rollback"),
    ("pending", "add remove add commit"),
]


def stacks(orms=("sqlalchemy", "django"), drivers=("psycopg2", "psycopg", "sqlite", "pymysql")):
    names = [f"{o} {d} {w}" for o in orms for d in drivers for w in ("gevent", "threads")]
    names += [f"{orms[0]} psycopg preloaded"]
    slow = [pytest.mark.slow]
    cases = [pytest.param(*name.split(), marks=() if name in QUICK else slow) for name in names]
    return pytest.mark.parametrize(("orm", "driver", "worker"), cases)


@pytest.fixture
def server(orm, driver, worker, store):
    store("CREATE TABLE notes (name varchar(99) PRIMARY KEY, note varchar(99))")
    with gunicorn(APP, WORKERS[worker], ORM=orm, DATABASE_URL=store.url_for(driver)) as server:
        yield server


def as_a_view(wire, steps, **options):
    return wire.send(json.dumps({"steps": steps, **options}).encode(), path="/steps")


def compare(server, hooks, steps):
    wire = Wire(server.url)
    wire.headers["X-Hooks"] = hooks

    def outcome(answer):
        return answer, Wire(server.url).send(method="GET", path="/outcome").json

    expected = outcome(as_a_view(wire, steps).json)
    for tool in ["atomic", "streamed", "as_it_goes", *(["read_only"] * (steps == ["read"]))]:
        assert outcome(wire.call(tool, steps=steps).value) == expected, (tool, hooks, steps)
    return expected[1]


@stacks()
def test_a_tool_leaves_what_a_view_leaves(server):
    outcomes = [compare(server, hooks, steps.split()) for hooks, steps in CORPUS]
    effects = {effect for each in outcomes for effect in each["effects"]}
    assert {
        "job job1 finds its row: True",
        "called back callback0",
        "indexed add0 edit2",
    } <= effects

    @settings(max_examples=30)
    @given(st.sets(st.sampled_from(HOOKS)), st.lists(st.sampled_from(STEPS), max_size=9))
    def check(hooks, steps):
        compare(server, " ".join(hooks), [*steps, "commit"])

    check()


def on_gevent(*names):
    cases = [
        (*name.split(), "preloaded" if "psycopg " in f"{name} " else "gevent") for name in names
    ]
    return pytest.mark.parametrize(("orm", "driver", "worker"), cases)


@on_gevent("sqlalchemy psycopg2", "django psycopg2", "sqlalchemy psycopg")
def test_queries_of_tools_overlap_though_the_apps_own_block(server, store):
    waiting = "wait_event = 'PgSleep'"
    with ThreadPoolExecutor(10) as pool:
        for _ in range(10):
            pool.submit(Wire(server.url).call, "query", sql="SELECT pg_sleep(20)")
        eventually(lambda: len(store.backends(waiting)) == 10)
        store.terminate(waiting)


@on_gevent("sqlalchemy psycopg2", "django psycopg2", "sqlalchemy psycopg", "sqlalchemy sqlite")
def test_a_suspended_tool_gives_way_to_a_blocking_view(server, store):
    store("INSERT INTO notes VALUES ('row', 'old')")
    as_a_view(Wire(server.url), ["read"])
    with ThreadPoolExecutor(1) as pool:
        tool = pool.submit(Wire(server.url).call, "atomic", steps=["edit", "commit"], pause=3)
        time.sleep(1)
        assert as_a_view(Wire(server.url), ["read", "edit", "commit"]).status == 200
        error = tool.result().error
    assert (error["code"], error["retryable"]) == ("DATABASE_CONFLICT", True)
    assert store("SELECT note FROM notes") == [("edit1",)]


@on_gevent("django psycopg2")
def test_async_tools_reach_djangos_transaction_under_gevent(server, store):
    def add(n):
        sql = f"INSERT INTO notes SELECT '{n}', pg_sleep(0.05)"
        return Wire(server.url).call("query_in_turn", sql=sql, fail=n >= 3).result["isError"]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(add, range(6))) == [False] * 3 + [True] * 3
    assert store("SELECT name FROM notes ORDER BY name") == [("0",), ("1",), ("2",)]


@on_gevent("sqlalchemy psycopg2")
def test_a_slow_view_alone_ends_no_tool(server, store):
    store("CREATE RULE slowly AS ON UPDATE TO notes DO ALSO SELECT pg_sleep(1)")
    store("INSERT INTO notes VALUES ('a row', 'old')")
    with ThreadPoolExecutor(1) as pool:
        tool = pool.submit(Wire(server.url).call, "atomic", steps=["add", "commit"], pause=2)
        eventually(lambda: store.backends("backend_xid IS NOT NULL"))
        as_a_view(Wire(server.url), ["edit", "commit"])
        assert tool.result().value == {"read": []}


@pytest.mark.parametrize("driver", ["sqlite"])
def test_sqlite_writers_on_three_gevent_workers_all_get_through(store):
    store("CREATE TABLE notes (name text, note text)")
    env = {"ORM": "sqlalchemy", "DATABASE_URL": store.url}
    with gunicorn(APP, "-k gevent -w 3", **env) as server, ThreadPoolExecutor(12) as pool:
        insert = "INSERT INTO notes VALUES ('{}', '')".format
        answers = pool.map(lambda n: Wire(server.url).call("query", sql=insert(n)), range(400))
        assert {answer.value for answer in answers} == {"None"}
    assert store("SELECT count(*) FROM notes") == [(400,)]
