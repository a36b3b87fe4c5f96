"""In an app that has its own transaction, hooks and tools around it, we join and do no harm."""

import gc
import io
import sqlite3
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from celery import Celery
from flask import Flask, g
from flask_sqlalchemy import SQLAlchemy
from pydantic import BaseModel
from sqlalchemy import orm

from flask_mcp import MCP, Context, Toolkit, current_context
from tests.support import django
from tests.support.processes import Process, environment, eventually, flask, free_port
from tests.support.users import load_user
from tests.support.wire import HANDSHAKE, Wire
from tests.support.workbench import upgrade

postgres_drivers = pytest.mark.parametrize("driver", ["psycopg2", "psycopg"])
YES = {"action": "accept", "content": {"sure": True}}


class Sure(BaseModel):
    sure: bool


@pytest.fixture
def host(store, driver):
    """Makes a Flask-SQLAlchemy app whose token loader queries. `MCP` is told of no session."""
    engines = []

    def make(url=None, engine=None, **config):
        app, names = Flask("host"), map(str, range(99))
        app.config.update(config, SECRET_KEY="a key", MCP_HEARTBEAT=0.02)
        app.config["SQLALCHEMY_DATABASE_URI"] = url or store.url_for(driver)
        app.config["SQLALCHEMY_ENGINE_OPTIONS"] = engine or {}
        mcp, db = MCP(app, subscriptions=True), SQLAlchemy(app)

        def sql(statement, **values):
            result = db.session.execute(sa.text(statement), values)
            return [row[0] for row in result] if result.returns_rows else None

        def tool(body, **options):
            def function(ctx: Context, key: str = ""):
                return body(ctx)

            options = {"name": next(names), "mutating": True, **options}
            mcp.tool(function, description="T.", **options)
            return options["name"]

        def run(body, user="ann", **options):
            return Wire(app).as_user(user).call(tool(body, **options), key="a key")

        mcp.token_loader(lambda token: sql("SELECT 1") and load_user(token))
        with app.app_context():
            engines.extend(db.engines.values())
            return SimpleNamespace(
                app=app, mcp=mcp, db=db, engine=db.engine, sql=sql, tool=tool, run=run
            )

    yield make
    for engine in engines:
        engine.dispose()


def things(store):
    return sorted(name for (name,) in store("SELECT name FROM things"))


def add(app, name):
    app.sql("INSERT INTO things VALUES (:name)", name=name)


@pytest.fixture
def tenants(host, store):
    """Row-level security, for a tenant that a hook picks."""
    store(
        """INSERT INTO things VALUES ('acme'), ('other');
        ALTER TABLE things ENABLE ROW LEVEL SECURITY; GRANT ALL ON things TO pg_monitor;
        CREATE POLICY own ON things USING (name LIKE current_setting('app.tenant') || '%%')"""
    )
    upgrade(store.url)
    app = host()

    @app.app.before_request
    def pick_the_tenant():
        app.sql("SELECT set_config('app.tenant', :t, true)", t=g.mcp_user.tenant)
        app.sql("SET LOCAL ROLE pg_monitor")

    return app


@postgres_drivers
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("options", [{"mutating": False}, {"idempotency_key": "key"}])
def test_a_tool_has_the_role_and_tenant_that_a_hook_chose(tenants, stream, options):
    def plain(ctx):
        seen = tenants.sql("SELECT name FROM things")
        tenants.db.session.rollback()
        return {"seen": seen + [name for (name,) in ctx.db.execute("SELECT name FROM things")]}

    async def later(ctx):
        return plain(ctx)

    for body in (plain, later):
        assert tenants.run(body, "7@acme", stream=stream, **options).value == {"seen": ["acme"] * 2}


def test_a_stream_keeps_its_tenant_though_an_after_request_hook_commits(tenants):
    tenants.app.after_request(lambda response: tenants.db.session.commit() or response)
    answer = tenants.run(lambda ctx: tenants.sql("SELECT name FROM things"), "7@acme", stream=True)
    assert answer.value == '["acme"]'


@postgres_drivers
@pytest.mark.parametrize("stream", [False, True])
def test_a_question_holds_no_connection_and_the_next_attempt_has_the_tenant(tenants, stream):
    def body(ctx):
        return ctx.elicit("Sure?", Sure).sure and tenants.sql("SELECT name FROM things")

    wire = Wire(tenants.app, HANDSHAKE).as_user("7@acme").connect()
    answer = wire.call(tenants.tool(body, stream=stream))
    question = answer.next()
    assert tenants.engine.pool.checkedout() == 0
    wire.send({"id": question["id"], "result": YES})
    assert answer.value == '["acme"]'


def test_a_hook_may_refuse_the_second_attempt(tenants):
    refusals = iter([None, None, None, ("Closed.", 403)])
    tenants.app.before_request(lambda: next(refusals))
    wire = Wire(tenants.app, HANDSHAKE).as_user("7@acme").connect()
    answer = wire.call(tenants.tool(lambda ctx: ctx.elicit("Sure?", Sure).sure))
    wire.send({"id": answer.next()["id"], "result": YES})
    assert "refused" in answer.json["error"]["message"]


@postgres_drivers
def test_a_listener_holds_no_connection_and_each_probe_has_the_tenant(tenants):
    @tenants.mcp.resource("thing://{name}")
    def thing(name: str):
        """A thing."""
        return tenants.sql("SELECT name FROM things WHERE name = :name", name=name) or None

    uris = ["thing://none", "thing://other", "thing://acme"]
    wanted = {"notifications": {"resourceSubscriptions": uris}}
    with Wire(tenants.app).as_user("7@acme").request("subscriptions/listen", wanted) as stream:
        stream.next()
        assert tenants.engine.pool.checkedout() == 0
        assert tenants.run(lambda ctx: [*map(tenants.mcp.announce, uris)], "8@other").value
        assert stream.next()["params"]["uri"] == "thing://acme"
        assert tenants.engine.pool.checkedout() == 0


def test_an_upload_holds_no_connection(host):
    app, held = host(), []

    class Slowly(io.BytesIO):
        def read(self, *size):
            held.append(app.engine.pool.checkedout())
            return super().read(*size)

    def slowly(environ, start_response):
        return app.app(
            {**environ, "wsgi.input": Slowly(environ["wsgi.input"].read())}, start_response
        )

    assert Wire(slowly).tools() == {} and held == [0]


def test_a_schema_for_each_tenant(host, store):
    app = host(engine={"pool_size": 1, "max_overflow": 0})
    for name in "ab":
        store(f"CREATE SCHEMA {name}; CREATE TABLE {name}.things (name text)")
    upgrade(store.url)
    app.app.before_request(lambda: app.sql(f"SET search_path TO {g.mcp_user.tenant}"))
    for name in "aba":
        user = f"{name}{len(store('SELECT * FROM a.things'))}@{name}"
        assert app.run(lambda ctx: add(app, ctx.tenant), user, idempotency_key="key").value
    assert store("SELECT * FROM a.things UNION ALL SELECT * FROM b.things") == [*zip("aab")]


@postgres_drivers
@pytest.mark.parametrize("way", ["connect_args", "event", "isolation"])
def test_the_engines_own_set_up_holds_for_calls_keys_and_the_mailbox(host, store, way):
    store("CREATE SCHEMA shop; ALTER TABLE things SET SCHEMA shop")
    options = {"connect_args": {"options": "-c search_path=shop"}} if way != "event" else {}
    if way == "isolation":
        options["execution_options"] = {"isolation_level": "REPEATABLE READ"}
    app = host(engine=options)
    if way == "event":

        @sa.event.listens_for(app.engine, "connect")
        def choose(connection, record):
            connection.cursor().execute("SET search_path TO shop")
            connection.commit()

    assert app.app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0

    def body(ctx):
        add(app, "a"), app.mcp.announce(tools=True)
        return app.sql("SHOW transaction_isolation")[0]

    wanted = {"notifications": {"toolsListChanged": True}}
    with Wire(app.app).request("subscriptions/listen", wanted) as stream:
        stream.next()
        level = app.run(body, idempotency_key="key").value
        assert stream.next()["method"] == "notifications/tools/list_changed"
    assert level == ("repeatable read" if way == "isolation" else "read committed")
    assert store.value("SELECT count(*) FROM shop.flask_mcp_idempotency") == 1


def test_an_announcement_is_stored_by_the_commit_itself(host, store):
    upgrade(store.url)
    app = host()
    assert app.run(lambda ctx: add(app, "a") or app.mcp.announce("a://b")).value
    same_transaction = "SELECT t.xmin = m.xmin FROM things t, flask_mcp_mailbox m"
    store("DELETE FROM things; DELETE FROM flask_mcp_mailbox")
    app.mcp.token_loader(load_user)  # With nothing to join there is no savepoint, and so one id.
    assert app.run(lambda ctx: add(app, "a") or app.mcp.announce("a://b")).value
    assert store(same_transaction) == [(True,)]


@pytest.mark.parametrize("mutating", [True, False])
def test_a_call_frees_its_session_without_the_garbage_collector(host, mutating):
    app, sessions = host(), []
    gc.disable()
    try:
        app.run(lambda ctx: sessions.append(weakref.ref(app.db.session())), mutating=mutating)
        assert [each() for each in sessions] == [None]
    finally:
        gc.enable()


def test_a_stricter_statement_timeout_of_a_hooks_stays(host):
    app = host()
    app.app.before_request(lambda: app.sql("SET LOCAL statement_timeout = 1500"))
    assert app.run(lambda ctx: app.sql("SHOW statement_timeout")[0]).value == "1500ms"


@pytest.mark.parametrize("driver", ["psycopg2", "sqlite"])
@pytest.mark.parametrize("beside", [False, True])
def test_nothing_stays_for_a_teardown_to_commit(host, store, driver, beside):
    app = host(**{"MCP_DATABASE_URL": store.url} if beside else {})
    app.app.teardown_request(lambda error: error or app.db.session.commit())
    assert app.run(lambda ctx: add(app, "a") or 1 / 0).error
    assert app.run(lambda ctx: add(app, "b") or ctx.elicit("Sure?", Sure)).result["inputRequests"]
    assert app.run(lambda ctx: add(app, "c") or app.db.session.commit(), mutating=False).error
    assert things(store) == []


@pytest.mark.parametrize("driver", ["psycopg2", "sqlite"])
def test_two_transactions_wait_for_the_result_and_the_deadline(host, store):
    app = host(MCP_DATABASE_URL=store.url)

    def body(ctx, result):
        add(app, "session's"), app.db.session.commit()
        ctx.db.execute("INSERT INTO things VALUES ('ours')"), ctx.db.commit()
        return result()

    assert app.run(lambda ctx: body(ctx, object)).error["code"] == "INTERNAL_ERROR"
    late = app.run(lambda ctx: body(ctx, lambda: threading.Event().wait(0.4)), timeout=0.3)
    assert (late.error["code"], things(store)) == ("TIMEOUT", [])
    assert app.run(lambda ctx: body(ctx, str)).value == "" and things(store) == [
        "ours",
        "session's",
    ]


def test_if_the_second_commit_fails_the_agent_hears_of_the_first(host, store):
    store("CREATE TABLE parts (thing text REFERENCES things (name) DEFERRABLE INITIALLY DEFERRED)")
    app = host(MCP_DATABASE_URL=store.url)
    error = app.run(
        lambda ctx: add(app, "a") or (ctx.db.execute("INSERT INTO parts VALUES ('none')") and None)
    ).error
    assert (error["committed"], error["retryable"], things(store)) == (True, False, ["a"])


def test_a_session_with_binds_only_writes_to_each(cluster, db):
    base, other = orm.declarative_base(), cluster.new_database()
    other("CREATE TABLE logs (name text)")
    thing, log = (
        type(name, (base,), {"__tablename__": name, "name": sa.Column(sa.Text, primary_key=True)})
        for name in ("things", "logs")
    )
    engines = [sa.create_engine(each.sqlalchemy_url) for each in (db, other)]
    session = orm.scoped_session(orm.sessionmaker(binds={thing: engines[0], log: engines[1]}))
    mcp = MCP(app := Flask("x"), session=session)
    mcp.token_loader(load_user)

    @mcp.tool(mutating=True, idempotency_key="name")
    def save(name: str):
        """Save."""
        session.add_all([thing(name=name), log(name=name)])
        session.commit()
        return 1 / (name == "kept")

    assert app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0
    assert Wire(app).call("save", name="undone").error and Wire(app).call("save", name="kept").value
    assert db("SELECT * FROM things") == other("SELECT * FROM logs") == [("kept",)]


@postgres_drivers
def test_a_second_connection_works_or_fails_at_once_and_the_agent_is_told(host, store, log):
    app = host()

    def beside(statement):
        with app.engine.begin() as connection:
            connection.exec_driver_sql(statement)

    def body(ctx):
        add(app, "a"), app.db.session.commit(), beside("UPDATE things SET name = 'b'")

    assert app.run(body).error["code"] == "INTERNAL_ERROR"
    assert "atomic=False" in log.text and things(store) == []
    assert app.run(body, atomic=False).value and things(store) == ["b"]
    assert app.run(lambda ctx: beside("DELETE FROM things"), mutating=False).error
    assert "committed" not in app.run(lambda ctx: beside("SELECT 1") or 1 / 0).error
    assert things(store) == ["b"]
    assert app.run(lambda ctx: beside("DELETE FROM things") or 1 / 0).error["committed"]


def test_an_exposed_views_callbacks_outlive_its_teardown(host, store):
    app, heard = host(), []

    @app.app.post("/things")
    def add_thing():
        """Add."""

        add(app, "a"), app.db.session.commit()
        current_context.on_commit(lambda: heard.append(things(store)))
        return {"count": app.sql("SELECT count(*) FROM things")}

    app.mcp.expose("add_thing", atomic=True)
    assert Wire(app.app).call("add_thing").value == {"count": [1]} and heard == [["a"]]


def test_listeners_get_the_notes_of_each_commit_wherever_they_are_kept(host):
    app, heard = host(), []

    @sa.event.listens_for(app.db.session, "before_commit")
    def note(session):
        session.info.setdefault("piled", {"names": []})["names"].append(g.name)
        session.info.setdefault("set", set()).add(g.name)
        g.noted = g.name

    @sa.event.listens_for(app.db.session, "after_commit")
    def use(session):
        heard.append((session.info.pop("piled")["names"], [*session.info["set"]], g.pop("noted")))
        session.info["set"].clear()

    def body(ctx):
        for g.name in "abc":
            add(app, g.name), app.db.session.commit()
        return {"heard": len(heard)}

    assert app.run(body).value == {"heard": 0}
    assert heard == [([name], [name], name) for name in "abc"]


@pytest.mark.parametrize("driver", ["psycopg2", "psycopg", "sqlite"])
@pytest.mark.parametrize("recipe", ["engines", "savepoint", "new session"])
def test_a_test_that_rolls_back_keeps_the_tools_inside(host, store, driver, recipe):
    app = host()
    app.mcp.on_begin(lambda connection, user: None)
    with app.app.app_context(), app.engine.connect() as connection:
        outer = connection.begin()
        connection.exec_driver_sql("INSERT INTO things VALUES ('fixture')")
        if recipe == "new session":
            app.db.session = orm.scoped_session(orm.sessionmaker(bind=connection))
        else:
            app.db.engines[None] = connection
        if recipe == "savepoint":
            connection.begin_nested()
        assert app.app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0

        def body(ctx):
            add(app, ctx.name), app.db.session.commit()
            return 1 / (ctx.name != "undone")

        assert app.run(body, name="kept", idempotency_key="key").value
        assert app.run(body, name="undone").error
        assert app.run(body, name="real", atomic=False, stream=driver != "sqlite").value
        seen = app.run(lambda ctx: app.sql("SELECT name FROM things ORDER BY 1"), mutating=False)
        assert seen.value == '["fixture","kept","real"]'
        add(app, "the test may still write"), app.db.session.remove()
        outer.rollback()
    assert things(store) == []


@pytest.mark.parametrize("driver", ["pg8000"])
def test_a_session_on_another_driver_commits_on_return_and_says_what_stayed(host, store):
    app = host()
    assert app.run(lambda ctx: add(app, "a")).value == "null"
    assert "committed" not in app.run(lambda ctx: add(app, "b") or 1 / 0).error
    assert app.run(lambda ctx: add(app, "c") or app.db.session.commit() or 1 / 0).error["committed"]
    assert app.run(lambda ctx: add(app, "d") or app.db.session.commit(), mutating=False).error
    assert things(store) == ["a", "c"]
    for options in ({"atomic": True}, {"isolation": "serializable"}, {"idempotency_key": "key"}):
        with pytest.raises(ValueError, match=r"psycopg2, psycopg|PostgreSQL or SQLite"):
            app.tool(str, **options)


@pytest.mark.parametrize("autocommit", [False, True])
def test_sqlites_newer_transaction_modes(mcp, serve, tmp_path, autocommit):
    # Before Python 3.12, the nearest are the two older modes.
    is_new = sys.version_info >= (3, 12)
    mode = {"autocommit": autocommit} if is_new else {"isolation_level": None if autocommit else ""}
    connection = sqlite3.connect(tmp_path / "app.db", **mode)
    connection.execute("CREATE TABLE things (name text)"), connection.commit()
    mcp.connection_loader(contextmanager(lambda user: (yield connection)))

    @mcp.tool(mutating=True)
    def save(ctx: Context, name: str):
        """Save."""
        ctx.db.execute("INSERT INTO things VALUES (?)", [name]), ctx.db.commit()
        return 1 / (name != "undone")

    wire = serve(mcp)
    assert [wire.call("save", name=n).result["isError"] for n in ("a", "undone", "b")] == [0, 1, 0]
    connection.rollback()
    assert connection.execute("SELECT * FROM things").fetchall() == [("a",), ("b",)]
    connection.close()


@pytest.mark.parametrize("beside", [False, True])
def test_djangos_old_recipe_is_right_too(mcp, serve, db, beside):
    from django.db import close_old_connections, connection, transaction

    def tidy(ctx):
        close_old_connections()
        yield
        close_old_connections()

    with django.database(db.url):
        mcp.around_call(contextmanager(tidy))

        @mcp.tool(mutating=True, idempotency_key="key", timeout=1)
        @transaction.atomic
        def save(key: str, how: str = ""):
            """Save."""
            connection.cursor().execute("INSERT INTO things VALUES (gen_random_uuid())")
            connection.cursor().execute("SELECT pg_sleep(%s)", [next(pauses)])
            return object() if how == "badly" else "saved"

        pauses = iter([5, 0, 0])
        wire = serve(mcp, upgrade=True, **{"database_url": db.url} if beside else {})
        assert wire.call("save", key="1").error["code"] == "TIMEOUT"
        assert wire.call("save", key="2", how="badly").error["code"] == "INTERNAL_ERROR"
        assert [wire.call("save", key="1").value for _ in range(2)] == ["saved"] * 2
    assert len(things(db)) == 1


def test_an_async_tool_reaches_djangos_transaction(mcp, serve, db):
    from asgiref.sync import sync_to_async
    from django.db import connection

    @mcp.tool(mutating=True)
    async def save(name: str):
        """Save."""
        insert = "INSERT INTO things VALUES (%s)"
        await sync_to_async(lambda: connection.cursor().execute(insert, [name]))()
        return 1 / (name == "kept")

    with django.database(db.url):
        wire = serve(mcp)
        assert wire.call("save", name="undone").error and wire.call("save", name="kept").value
    assert things(db) == ["kept"]


def test_djangos_test_case_keeps_the_tools_inside(mcp, serve, db):
    from django.db import transaction

    @mcp.tool(mutating=True)
    def save(ctx: Context, name: str):
        """Save."""
        ctx.db.execute("INSERT INTO things VALUES (%s)", [name]), ctx.db.commit()
        return ctx.db.execute("SELECT count(*) FROM things").fetchone()[0] / (name != "undone")

    with django.database(db.url), transaction.atomic():
        wire = serve(mcp)
        assert wire.call("save", name="undone").error
        assert [wire.call("save", name=name).value for name in "ab"] == ["1.0", "2.0"]
        transaction.set_rollback(True)
    assert things(db) == []


def test_a_held_job_is_dropped_with_its_call_and_one_that_is_lost_is_told(host, store, log):
    app, celery = host(), Celery(broker="memory://", set_as_current=False)
    nowhere = Celery(broker=f"redis://127.0.0.1:{free_port()}", set_as_current=False)
    nowhere.conf.update(task_publish_retry=False, broker_transport_options={"max_retries": 0})

    def send(ctx, celery=celery):
        add(app, ctx.name), app.db.session.commit()
        return celery.send_task("job", [ctx.name], queue="held")

    assert app.run(lambda ctx: send(ctx) and 1 / 0).error
    assert app.run(lambda ctx: send(ctx).get()).error and "atomic=False" in log.text
    sent = app.run(lambda ctx: send(ctx).id, name="sent").value
    with celery.connection() as connection, connection.SimpleQueue("held") as queue:
        assert queue.qsize() == 1 and queue.get().headers["id"] == sent
    error = app.run(lambda ctx: send(ctx, nowhere).id, name="unsent").error
    assert (error["code"], error["committed"]) == ("JOB_NOT_SENT", True)
    assert things(store) == ["sent", "unsent"]


WORKER = """
import os, celery, psycopg2
app = celery.Celery(broker=os.environ["BROKER"])

@app.task(name="mark")
def mark(name):
    with psycopg2.connect(os.environ["DATABASE_URL"]) as db:
        db.cursor().execute("UPDATE things SET name = name || ' found' WHERE name = %s", [name])
"""


@pytest.mark.slow
def test_a_real_celery_worker_finds_the_row(host, store, tmp_path):
    app, broker = host(), f"redis://127.0.0.1:{(port := free_port())}"
    (tmp_path / "jobs.py").write_text(WORKER)
    command = [sys.executable, "-m", "celery", "-A", "jobs", "worker", "-P", "solo"]
    env = {"BROKER": broker, "DATABASE_URL": store.url}

    def body(ctx):
        add(app, ctx.name), app.db.session.commit()
        celery.send_task("mark", [ctx.name])
        threading.Event().wait(0.5)

    with (
        Process(["redis-server", "--port", str(port), "--bind", "127.0.0.1"], port, cwd=tmp_path),
        Process(command, port, env, cwd=tmp_path),
        Celery(broker=broker, set_as_current=False) as celery,
    ):
        for name in "ab":  # The worker is surely up for the second.
            assert app.run(body, name=name).value == "null"
            eventually(lambda name=name: f"{name} found" in things(store))


MIGRATED = """
import os, flask, flask_migrate, flask_sqlalchemy
from flask_mcp import MCP
app = flask.Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = os.environ["DATABASE_URL"]
db = flask_sqlalchemy.SQLAlchemy(app)
flask_migrate.Migrate(app, db)
MCP(app)
"""


def test_alembic_leaves_our_tables_alone(db, tmp_path):
    (tmp_path / "shop.py").write_text(MIGRATED)
    for command in ("mcp db upgrade", "db init", "db migrate"):
        env = {"DATABASE_URL": db.sqlalchemy_url}
        run = flask("shop", *command.split(), env=env, cwd=tmp_path)
        assert run.returncode == 0, run.stderr
    (migration,) = (tmp_path / "migrations/versions").glob("*.py")
    assert "drop_table('things')" in migration.read_text()
    assert "flask_mcp" not in migration.read_text()


UNDER_GEVENT = """
from gevent import monkey; monkey.patch_all()
import io, os, flask, psycopg2.extensions
from flask_mcp import MCP
from flask_mcp import Context
app = flask.Flask(__name__)
app.config["MCP_DATABASE_URL"] = os.environ["DATABASE_URL"]
mcp = MCP(app, public=True)

@mcp.tool
def copy(ctx: Context) -> str:
    "Copy."
    ctx.db.cursor().copy_expert("COPY (SELECT 7) TO STDOUT", file := io.StringIO())
    return file.getvalue().strip()

print(mcp.test_client(app).call("copy").text, psycopg2.extensions.get_wait_callback())
"""


def test_under_gevent_psycopg2_is_left_as_it_is_and_a_tool_can_copy(db):
    env = environment(DATABASE_URL=db.url)
    assert subprocess.check_output([sys.executable, "-c", UNDER_GEVENT], env=env) == b"7 None\n"


def test_calls_that_use_the_vault_need_no_second_connection_of_the_apps(host, store):
    upgrade(store.url)
    app = host(engine={"pool_size": 2, "max_overflow": 0}, MCP_VAULT_KEYS=["k"])
    both = threading.Barrier(2)
    app.app.before_request(lambda: setattr(g, "turn", both.wait(30)))

    kit = Toolkit("kit", secrets=["KEY"])
    kit.tool(lambda: app.sql("SELECT 1"), name="read", description="T.")
    app.mcp.register_toolkit(kit)
    with ThreadPoolExecutor(2) as pool:
        client = app.mcp.test_client(app.app, token="token-of-ann")
        assert [each.text for each in pool.map(client.call, ["kit__read"] * 2)] == ["[1]"] * 2
