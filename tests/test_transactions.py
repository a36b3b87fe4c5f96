"""One rule for every source of connections."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psycopg2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg2 import sql
from psycopg2.extras import execute_values
from sqlalchemy import create_engine
from sqlalchemy.orm import scoped_session, sessionmaker

from flask_mcp import MCP, Context, ToolError
from flask_mcp.services.database.statements import transaction_control
from tests.support.processes import eventually
from tests.support.proxy import Proxy
from tests.support.users import load_user

ON_POSTGRES = ["pool", "loader", "autocommit loader", "session"]
everywhere = pytest.mark.parametrize("source", [*ON_POSTGRES, "sqlite", "sqlite session"])
on_postgres = pytest.mark.parametrize("source", ON_POSTGRES)


@pytest.fixture
def source():
    return "pool"


@pytest.fixture
def bench(source, serve, db, tmp_path, cluster):
    """Runs a function of `ctx` as a tool, on a source that reaches PostgreSQL through a proxy."""
    file = tmp_path / "things.db"
    with closing(sqlite3.connect(file)) as lite:
        lite.execute("CREATE TABLE things (name text UNIQUE)")

    class Bench:
        def start(self, **settings):
            url = f"sqlite:///{file}" if "sqlite" in source else self.proxy.in_front_of(db.url)
            options = {"connect_args": {"check_same_thread": False}} if "sqlite" in source else {}
            self.engine = create_engine(
                url.replace("postgresql:", "postgresql+psycopg2:"), **options
            )
            session = scoped_session(sessionmaker(self.engine)) if "session" in source else None
            self.mcp = MCP(session=session)
            self.mcp.token_loader(load_user)
            if "loader" in source:
                self.mcp.connection_loader(lambda user: lend(url, "autocommit" in source))
            elif session is None:
                settings["database_url"] = url
            self.wire, self.names = serve(self.mcp, **settings), map(str, range(1000))

        def run(self, body, mutating=True, **options):
            def tool(ctx: Context):
                return body(ctx)

            self.mcp.tool(
                tool,
                name=(name := next(self.names)),
                description="T.",
                mutating=mutating,
                **options,
            )
            return self.wire.call(name)

        def things(self):
            if "sqlite" not in source:
                return sorted(name for (name,) in db("SELECT name FROM things"))
            with closing(sqlite3.connect(file)) as lite:
                return sorted(name for (name,) in lite.execute("SELECT name FROM things"))

    bench = Bench()
    with Proxy(cluster.port) as bench.proxy:
        bench.start()
        yield bench
        eventually(lambda: not db.backends("state LIKE 'idle in%'"))
        bench.engine.dispose()


@contextmanager
def lend(url, autocommit):
    with closing(psycopg2.connect(url)) as connection:
        connection.autocommit = autocommit
        yield connection
        assert connection.closed or connection.autocommit == autocommit


def add(ctx, name):
    with ctx.db.cursor() as cursor:
        cursor.execute(f"INSERT INTO things VALUES ('{name}')")


def value(ctx, query):
    return ctx.db.execute(query).fetchone()[0]


@everywhere
def test_commits_on_return_and_then_runs_callbacks(bench, log):
    seen = []

    def body(ctx):
        ctx.on_commit(lambda: 1 / 0)
        ctx.on_commit(lambda: seen.append(bench.things()))
        add(ctx, "a")
        return "done"

    assert bench.run(body).value == "done"
    assert seen == [["a"]] and "ZeroDivisionError" in log.text


@everywhere
@pytest.mark.parametrize("stream", [False, True])
def test_no_way_of_committing_halfway_survives_a_failure(bench, stream):
    seen = []

    def body(ctx):
        ctx.on_commit(lambda: seen.append("mail"))
        add(ctx, "a")
        ctx.db.commit()
        with ctx.db:
            add(ctx, "b")
        ctx.db.cursor().connection.commit()
        ctx.db.cursor().execute("commit;")
        ctx.db.cursor().execute("-- so far so good\nEND TRANSACTION")
        ctx.db.close()
        add(ctx, "c")
        raise ToolError("No.")

    assert bench.run(body, stream=stream).error["message"] == "No."
    assert bench.things() == seen == []


@everywhere
def test_rollback_returns_to_the_last_commit(bench):
    seen = []

    def body(ctx):
        add(ctx, "first")
        ctx.db.rollback()
        add(ctx, "kept")
        ctx.on_commit(lambda: seen.append("kept"))
        ctx.db.commit()
        ctx.on_commit(lambda: seen.append("undone"))
        with suppress(psycopg2.IntegrityError, sqlite3.IntegrityError), ctx.db:
            add(ctx, "undone")
            add(ctx, "kept")
        add(ctx, "last")

    assert bench.run(body).value == "null"
    assert (bench.things(), seen) == (["kept", "last"], ["kept"])


@everywhere
def test_a_result_that_cannot_be_encoded_rolls_back(bench):
    assert bench.run(lambda ctx: add(ctx, "a") or object()).error["code"] == "INTERNAL_ERROR"
    assert bench.things() == []


@everywhere
@pytest.mark.parametrize("first", ["commit", "rollback"])
def test_a_read_only_tool_cannot_write_and_the_log_says_why(bench, log, first):
    def body(ctx):
        value(ctx, "SELECT 1")
        getattr(ctx.db, first)()
        add(ctx, "a")

    assert bench.run(body, mutating=False).error["code"] == "INTERNAL_ERROR"
    assert "mutating=True" in log.text and bench.things() == []
    assert bench.run(lambda ctx: add(ctx, "b")).value == "null"


@everywhere
def test_a_connection_is_dead_once_its_call_has_ended(bench):
    kept = []
    bench.run(lambda ctx: kept.append(ctx.db.cursor()))
    with pytest.raises(RuntimeError, match="has ended"):
        kept[0].execute("SELECT 1")


@everywhere
def test_a_long_query_ends_at_the_deadline(bench):
    endless = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    )
    error = bench.run(lambda ctx: add(ctx, "a") or value(ctx, endless), timeout=0.3).error
    assert (error["code"], error["retryable"], bench.things()) == ("TIMEOUT", True, [])


@on_postgres
def test_the_deadline_reaches_the_server_and_shrinks(bench):
    def body(ctx):
        setting = "SELECT setting::int FROM pg_settings WHERE name = '{}'".format
        limits = [
            value(ctx, setting("idle_in_transaction_session_timeout")),
            value(ctx, setting("statement_timeout")),
        ]
        time.sleep(0.35)
        return {"limits": [*limits, value(ctx, setting("statement_timeout"))]}

    idle, first, later = bench.run(body, timeout=3).value["limits"]
    assert 4000 >= idle > first > later > 0


@on_postgres
def test_on_begin_runs_first_and_holds_to_the_end(bench):
    @bench.mcp.on_begin
    def name_the_user(connection, user):
        connection.cursor().execute("SELECT set_config('app.user', %s, true)", [user.id])

    def body(ctx):
        seen = []
        for step in (ctx.db.rollback, ctx.db.commit, ctx.db.rollback):
            value(ctx, "SELECT 1")
            step()
            seen.append(value(ctx, "SELECT current_setting('app.user')"))
        return " ".join(seen)

    assert bench.run(body).value == "ann ann ann"


@on_postgres
def test_a_failed_on_begin_leaves_the_tool_no_connection(bench):
    bench.mcp.on_begin(lambda connection, user: 1 / 0)

    def body(ctx):
        with suppress(ZeroDivisionError):
            add(ctx, "a")
        add(ctx, "b")

    assert bench.run(body).error["code"] == "INTERNAL_ERROR" and bench.things() == []


@on_postgres
def test_a_swallowed_sql_error_is_never_a_success(bench, log):
    def body(ctx):
        add(ctx, "a")
        with suppress(psycopg2.Error):
            value(ctx, "SELECT 1 / 0")
        return "ok"

    assert bench.run(body).error["code"] == "INTERNAL_ERROR"
    assert "savepoint" in log.text and bench.things() == []


@on_postgres
@pytest.mark.parametrize(
    "script",
    [
        "BEGIN; INSERT INTO things VALUES ('b'); COMMIT;",
        b"SELECT ';'; commit; BEGIN",
        sql.SQL("SELECT {};\nEND").format(sql.Literal("it's \\")),
        "COMMIT AND CHAIN",
    ],
)
def test_a_script_that_would_end_the_transaction_is_not_run(bench, log, script):
    answer = bench.run(lambda ctx: add(ctx, "a") or (ctx.db.execute(script) and None))
    assert answer.error["code"] == "INTERNAL_ERROR"
    assert "would end the call's transaction" in log.text and bench.things() == []


@pytest.mark.parametrize(
    ("source", "script"),
    [
        ("pool", "SAVEPOINT a; SELECT 1; ROLLBACK TO a; ROLLBACK WORK TO SAVEPOINT a"),
        ("pool", "DO $do$ BEGIN PERFORM 1; END $do$; PREPARE one AS SELECT 1"),
        ("pool", "CREATE FUNCTION one() RETURNS int BEGIN ATOMIC SELECT 1; END; SELECT one()"),
        ("sqlite", "CREATE TRIGGER t AFTER INSERT ON things BEGIN SELECT 1; END"),
    ],
)
def test_a_script_that_only_seems_to_end_the_transaction_is_run(bench, script):
    assert bench.run(lambda ctx: ctx.db.execute(script) and add(ctx, "a")).value == "null"
    assert bench.things() == ["a"]


def test_a_commit_is_found_exactly_where_postgresql_finds_it(db):
    pieces = ["; COMMIT", ";end ", "'", '"', "\\", "$$", "$a$", "--", "/*", "*/", "\n", "E", " "]
    texts = st.lists(st.sampled_from(pieces), max_size=6).map("".join)
    quoted = st.one_of(
        texts.map(lambda text: "'" + text.replace("'", "''") + "'"),
        texts.map(lambda text: "E'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"),
        texts.map(lambda text: f"$quote${text}$quote$"),
        texts.map(lambda text: '1 AS "a' + text.replace('"', '""') + '"'),
        texts.map(lambda text: f"1 AS a$b$ --{text.replace(chr(10), '')}\n"),
        texts.map(lambda text: f"1 /* {text.replace('*', '')} /* inner */ {text[:1]} */"),
    )

    @given(st.lists(quoted.map("SELECT {}".format) | st.just("COMMIT"), min_size=2, max_size=4))
    def check(statements):
        script = ";".join(["SELECT 1", *statements])
        cursor.execute(f"ROLLBACK; BEGIN; {script}")
        if connection.get_transaction_status() == psycopg2.extensions.TRANSACTION_STATUS_IDLE:
            with pytest.raises(RuntimeError, match="COMMIT would end"):
                transaction_control(script)
        else:
            assert transaction_control(script) is None

    with lend(db.url, autocommit=True) as connection, connection.cursor() as cursor:
        check()


@on_postgres
def test_a_deferred_constraint_fails_the_call(bench, db):
    db("CREATE TABLE parts (thing text REFERENCES things (name) DEFERRABLE INITIALLY DEFERRED)")
    answer = bench.run(lambda ctx: ctx.db.execute("INSERT INTO parts VALUES ('none')") and "ok")
    assert answer.error["code"] == "INTERNAL_ERROR"


@on_postgres
def test_psycopg2_helpers_and_server_side_cursors_work(bench):
    def body(ctx):
        insert = sql.SQL("INSERT INTO {} VALUES %s").format(sql.Identifier("things"))
        unless = sql.SQL(" EXCEPT SELECT {}").format(sql.Literal("it's"))
        execute_values(ctx.db.cursor(), insert + unless, [("a",), ("b",), ("it's",)])
        with ctx.db.cursor("streamed") as cursor:
            cursor.execute("SELECT name FROM things ORDER BY name")
            return "".join(name for (name,) in cursor)

    assert bench.run(body).value == "ab" and bench.things() == ["a", "b"]
    assert bench.run(lambda ctx: add(ctx, "c"), mutating=False).error


@on_postgres
def test_a_backend_killed_while_idle_is_replaced_but_a_started_tool_is_not_replayed(bench, db):
    runs = []

    def body(ctx):
        runs.append(add(ctx, "b"))
        db.terminate()
        add(ctx, "c")

    bench.run(lambda ctx: value(ctx, "SELECT 1"))
    db.terminate()
    assert bench.run(lambda ctx: add(ctx, "a")).value == "null"
    error = bench.run(body).error
    assert (error["code"], error["retryable"], len(runs)) == ("DATABASE_UNAVAILABLE", True, 1)
    assert bench.things() == ["a"]


@on_postgres
@pytest.mark.parametrize(("side", "things"), [("before", []), ("after", ["a"])])
def test_a_connection_lost_during_commit_has_an_unknown_outcome(bench, side, things):
    bench.proxy.at_commit = lambda: side
    error = bench.run(lambda ctx: add(ctx, "a")).error
    assert (error["code"], error["retryable"], bench.things()) == ("OUTCOME_UNKNOWN", False, things)


@on_postgres
def test_a_deadlock_is_retryable(bench, db):
    db("INSERT INTO things VALUES ('a'), ('b')")
    both = threading.Barrier(2)

    def lock(names):
        def body(ctx):
            for name in names:
                value(ctx, f"SELECT 1 FROM things WHERE name = '{name}' FOR UPDATE")
                if name == names[0]:
                    both.wait(30)

        return bench.run(body)

    bench.mcp.on_begin(
        lambda connection, user: connection.execute("SET LOCAL deadlock_timeout = 50")
    )
    with ThreadPoolExecutor(2) as pool:
        (failed,) = [each for each in pool.map(lock, ["ab", "ba"]) if each.result["isError"]]
    assert (failed.error["code"], failed.error["retryable"]) == ("DATABASE_CONFLICT", True)


@on_postgres
def test_a_serialization_failure_is_retryable(bench, db):
    db("INSERT INTO things VALUES ('a')")

    def body(ctx):
        ctx.db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        value(ctx, "SELECT name FROM things")
        db("UPDATE things SET name = 'b'")
        ctx.db.execute("UPDATE things SET name = 'c'")

    assert bench.run(body).error["code"] == "DATABASE_CONFLICT"


def test_the_third_call_on_a_pool_of_two_is_told_to_retry(bench):
    bench.start(database_pool_size=2, database_pool_timeout=0.5)
    holding, release = threading.Barrier(3), threading.Event()

    def hold(ctx):
        value(ctx, "SELECT 1"), holding.wait(30), release.wait(30)

    with ThreadPoolExecutor(2) as pool:
        holders = [pool.submit(bench.run, hold) for _ in range(2)]
        holding.wait(30)
        assert bench.run(lambda ctx: "needs no connection").value
        error = bench.run(lambda ctx: value(ctx, "SELECT 1")).error
        release.set()
    assert (error["code"], error["retryable"]) == ("DATABASE_BUSY", True)
    assert [each.result().value for each in holders] == ["null"] * 2
    assert bench.run(lambda ctx: value(ctx, "SELECT 1")).value == "1"


def test_a_server_that_falls_silent_is_not_waited_for(bench):
    bench.run(lambda ctx: value(ctx, "SELECT 1"))
    bench.proxy.is_silent = True
    for _ in ("on a pooled connection", "on a new one"):
        assert bench.run(lambda ctx: value(ctx, "SELECT 1"), timeout=0.2).error["retryable"]


def test_the_pool_carries_no_setting_to_the_next_call(bench):
    bench.run(lambda ctx: ctx.db.execute("SET app.note = 'behind'; SET ROLE pg_monitor") and None)
    seen = bench.run(lambda ctx: value(ctx, "SELECT current_user || current_setting('app.note')"))
    assert seen.value == "postgres"


@pytest.mark.parametrize(
    "look", ["SELECT * FROM scratch", "FETCH ALL FROM held", "SELECT lastval()"]
)
def test_the_pool_carries_no_data_to_the_next_call(bench, look):
    def leave_data(ctx):
        ctx.db.execute(
            "CREATE TEMP TABLE scratch AS SELECT 'private'; CREATE SEQUENCE numbers;"
            "SELECT nextval('numbers'); DECLARE held CURSOR WITH HOLD FOR SELECT 'private'"
        )
        return {"backend": value(ctx, "SELECT pg_backend_pid()"), "seen": value(ctx, look)}

    def look_for_it(ctx):
        backend = value(ctx, "SELECT pg_backend_pid()")
        with pytest.raises(psycopg2.Error), ctx.db:
            value(ctx, look)
        return {"backend": backend}

    assert bench.run(leave_data).value["backend"] == bench.run(look_for_it).value["backend"]


@on_postgres
def test_a_tool_can_choose_its_isolation_level(bench):
    def body(ctx):
        ctx.db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        return value(ctx, "SHOW transaction_isolation")

    assert bench.run(body).value == "serializable"


@pytest.mark.parametrize("source", ["sqlite"])
def test_sqlite_writers_wait_their_turn(bench):
    def slowly(name):
        return bench.run(
            lambda ctx: (value(ctx, "SELECT 1") and time.sleep(0.02)) or add(ctx, name)
        ).value

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(slowly, "abcdef")) == {"null"}
    assert bench.things() == list("abcdef")


def test_what_a_loader_set_in_its_own_transaction_outlives_a_rollback(mcp, serve, db):
    @mcp.connection_loader
    @contextmanager
    def tenant_connection(user):
        with closing(psycopg2.connect(db.url)) as connection:
            connection.cursor().execute("SET LOCAL app.tenant = 'acme'")
            yield connection

    @mcp.tool
    def tenant(ctx: Context):
        """Say."""
        value(ctx, "SELECT 1"), ctx.db.rollback()
        return value(ctx, "SELECT current_setting('app.tenant')")

    assert serve(mcp).call("tenant").value == "acme"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("loader", [lambda user: None, contextmanager(lambda user: (yield None))])
def test_a_user_without_a_connection_is_a_401(mcp, serve, loader, stream):
    @mcp.tool(stream=stream)
    def query(ctx: Context):
        """Query."""
        return value(ctx, "SELECT 1")

    mcp.connection_loader(loader)
    answer = serve(mcp).call("query")
    assert answer.status == 401 and "WWW-Authenticate" in answer.headers
    assert answer.json["error"]["message"] == "This user has no database."


def test_without_a_database_the_log_names_the_setting(mcp, serve, log):
    @mcp.tool
    def query(ctx: Context):
        """Query."""
        return value(ctx, "SELECT 1")

    assert serve(mcp).call("query").error["code"] == "INTERNAL_ERROR"
    assert "MCP_DATABASE_URL" in log.text


@pytest.mark.parametrize("source", ["pool", "session"])
def test_a_hook_around_the_call_cannot_leave_a_connection_open(bench):
    seen = []

    @bench.mcp.around_call
    @contextmanager
    def hook(ctx):
        if ctx.name == "0":
            add(ctx, "a")
            raise ToolError("Not today.")
        yield
        ctx.on_commit(lambda: seen.append("at once"))
        with pytest.raises(RuntimeError, match="has ended"):
            add(ctx, "b")
        seen.append("refused")

    assert bench.run(lambda ctx: "ok").error and bench.run(lambda ctx: "ok").value == "ok"
    assert (seen, bench.things()) == (["at once", "refused"], [])
