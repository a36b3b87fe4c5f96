"""One rule for every source of connections."""

import io
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psycopg
import psycopg2
import pymysql
import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg2 import sql
from psycopg2.extras import RealDictCursor, execute_values
from pydantic import BaseModel

from flask_mcp import Context, ToolError
from flask_mcp.services.database import drivers
from flask_mcp.services.database.drivers import postgres_inquiry
from flask_mcp.services.database.drivers.postgres_lexer import bare
from flask_mcp.services.database.statements import effect_of
from flask_mcp.services.deadline import Deadline
from tests.support.bench import Bench, lend, only, sources

everywhere = sources()
on_postgres = sources("psycopg2", "psycopg")
on_psycopg2 = sources("psycopg2")
on_servers = sources("psycopg2", "psycopg", "pymysql")
SQL_ERRORS = (psycopg2.Error, psycopg.Error, sqlite3.Error, pymysql.Error)


@pytest.fixture
def source():
    return "pool"


@pytest.fixture
def bench(source, driver, store, serve, tmp_path):
    with Bench(source, driver, store, serve, tmp_path) as bench:
        yield bench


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
        with suppress(*SQL_ERRORS), ctx.db:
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
    endless = bench.endless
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


@everywhere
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
        with suppress(*SQL_ERRORS):
            value(ctx, "SELECT 1 / 0")
        return "ok"

    assert bench.run(body).error["code"] == "INTERNAL_ERROR"
    assert "savepoint" in log.text and bench.things() == []


@on_psycopg2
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
    ("driver", "script"),
    [
        ("psycopg2", "SAVEPOINT a; SELECT 1; ROLLBACK TO a; ROLLBACK WORK TO SAVEPOINT a"),
        ("psycopg2", "DO $do$ BEGIN PERFORM 1; END $do$; PREPARE one AS SELECT 1"),
        ("psycopg2", "CREATE FUNCTION one() RETURNS int BEGIN ATOMIC SELECT 1; END; SELECT one()"),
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
        texts.map(lambda text: "E''\n'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"),
        texts.map(lambda text: f"$q$ $Q$ {text}$q$"),
        texts.map(lambda text: f"1 /* /* /* */ */ {text.replace('*', '').replace('/', '')} */"),
        st.just("begin atomic FROM (SELECT 1 AS begin) t"),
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
                effect_of(script, bare, True)
        else:
            assert effect_of(script, bare, True).control is None

    with lend(db.url, autocommit=True) as connection, connection.cursor() as cursor:
        check()


@on_postgres
def test_a_deferred_constraint_fails_the_call(bench, db):
    db("CREATE TABLE parts (thing text REFERENCES things (name) DEFERRABLE INITIALLY DEFERRED)")
    answer = bench.run(lambda ctx: ctx.db.execute("INSERT INTO parts VALUES ('none')") and "ok")
    assert answer.error["code"] == "INTERNAL_ERROR"


@on_psycopg2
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


@sources("psycopg2", "psycopg", but=["joined"])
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


@on_servers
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
        value(ctx, "SELECT name FROM things")
        db("UPDATE things SET name = 'b'")
        ctx.db.execute("UPDATE things SET name = 'c'")

    assert bench.run(body, isolation="repeatable read").error["code"] == "DATABASE_CONFLICT"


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


@pytest.mark.parametrize("package", ["psycopg2", "psycopg"])
def test_the_watchdog_does_not_wait_for_its_own_answer_for_ever(db, package):
    kind = drivers.named(package)
    with closing(kind.connect(db.url, 5)) as connection:
        beside = kind(connection, Deadline(50))
        assert postgres_inquiry.ask(beside, "SELECT %s", [1]) == [(1,)]
        with pytest.raises(SQL_ERRORS):
            postgres_inquiry.ask(beside, "SELECT pg_sleep(%s)", [40])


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


@sources("psycopg2", "psycopg", but=["joined"])
def test_a_tool_can_choose_its_isolation_level(bench):
    def body(ctx):
        ctx.db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        return value(ctx, "SHOW transaction_isolation")

    assert bench.run(body).value == "serializable"


@only("pool-sqlite", "session-sqlite", "django-sqlite")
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


class Sure(BaseModel):
    sure: bool


@everywhere
def test_without_atomic_a_commit_is_real_and_a_later_error_says_so(bench):
    seen = []

    def body(ctx):
        add(ctx, "a")
        ctx.on_commit(lambda: seen.append("a is there"))
        ctx.db.commit()
        seen.append(bench.things())
        ctx.on_commit(lambda: seen.append("never"))
        add(ctx, "a" if bench.source == "django" else "b")  # Django commits each statement.
        raise ToolError("No.", retryable=True)

    error = bench.run(body, atomic=False).error
    assert (error["committed"], error["retryable"]) == (True, False)
    assert (bench.things(), seen) == (["a"], [["a"], "a is there"])


@everywhere
def test_a_commit_that_kept_nothing_is_not_reported(bench):
    def body(ctx):
        value(ctx, "SELECT count(*) FROM things")
        ctx.db.commit()
        raise ToolError("No.", retryable=True)

    error = bench.run(body, atomic=False).error
    assert error == {"code": "TOOL_ERROR", "message": "No.", "retryable": True}
    assert bench.run(lambda ctx: add(ctx, "a"), atomic=False).value and bench.things() == ["a"]


@everywhere
def test_each_real_transaction_has_on_begin_and_the_deadline(bench):
    begun = []
    bench.mcp.on_begin(lambda connection, user: begun.append(user.id))

    def body(ctx):
        db = ctx.db
        for name in "ab":
            db.execute(f"INSERT INTO things VALUES ('{name}')")
            db.commit()
        db.execute(bench.endless)

    error = bench.run(body, atomic=False, timeout=1.5).error
    assert (error["code"], error["committed"], error["retryable"]) == ("TIMEOUT", True, False)
    assert (begun, bench.things()) == (["ann"] * 3, ["a", "b"])


@everywhere
def test_a_call_that_has_committed_cannot_ask_and_run_again(bench):
    def body(ctx):
        add(ctx, "a")
        ctx.db.commit()
        ctx.elicit("Sure?", Sure)

    error = bench.run(body, atomic=False).error
    assert (error["code"], error["committed"], bench.things()) == ("CANNOT_ASK", True, ["a"])


@on_servers
@pytest.mark.parametrize("keyed", [False, True])
def test_isolation_holds_from_the_first_query(bench, store, keyed):
    def body(ctx):
        value(ctx, "SELECT count(*) FROM things")
        store("INSERT INTO things VALUES (concat('thing ', %s))", ctx.name)
        return {"sees": value(ctx, "SELECT count(*) FROM things")}

    options = {"idempotency_key": "key"} if keyed and bench.upgrade() else {}
    levels = ["read committed", "repeatable read", "read committed"]
    seen = [bench.run(body, isolation=level, **options).value["sees"] for level in levels]
    assert seen == [1, 1, 3]


ESCAPES = {
    "postgresql": [
        "SET TRANSACTION READ WRITE; DELETE FROM things",
        "SET transaction_read_only = off; DELETE FROM things",
        "RESET transaction_read_only; DELETE FROM things",
        "SELECT set_config('transaction_read_only', NULL, true); DELETE FROM things",
        "COMMIT; DELETE FROM things",
        "ROLLBACK AND CHAIN; DELETE FROM things",
        "SELECT begin atomic FROM (SELECT 1 AS begin) t; COMMIT; DELETE FROM things",
        "SELECT $a$ $A$ ' $a$; COMMIT; DELETE FROM things --'",
        "SELECT 1 /* /* /* */ */ ' */; COMMIT; DELETE FROM things --'",
        ["SET standard_conforming_strings = off", r"SELECT 'a\''; COMMIT; DELETE FROM things --'"],
        ["COMMIT", "ROLLBACK", "SET TRANSACTION READ WRITE", "DELETE FROM things", "COMMIT"],
        "WITH gone AS (DELETE FROM things RETURNING 1) SELECT 1",
        "DO $$ BEGIN COMMIT; DELETE FROM things; END $$",
    ],
    "sqlite": [
        ["PRAGMA query_only=0", "DELETE FROM things"],
        ["/**/ pragma main.'query_only'(off)", "DELETE FROM things", "COMMIT"],
        ["EXPLAIN PRAGMA query_only = 0", "DELETE FROM things"],
        ["COMMIT", "ROLLBACK", "DELETE FROM things"],
    ],
    "mysql": [
        "DELETE FROM things",
        "TRUNCATE things",
        ["START TRANSACTION READ WRITE", "DELETE FROM things"],
        ["SET autocommit = 1", "DELETE FROM things"],
        "/*! DELETE FROM things */",
        "BEGIN NOT ATOMIC COMMIT; DELETE FROM things; END",
        ["COMMIT", "ROLLBACK", "DELETE FROM things"],
    ],
}


@everywhere
def test_no_sql_lets_a_read_only_tool_write(bench, store):
    store("INSERT INTO things VALUES ('kept')")
    for script in ESCAPES[bench.database]:

        def body(ctx, script=script):
            for statement in [script] if isinstance(script, str) else script:
                ctx.db.execute(statement)

        assert bench.run(body, mutating=False).error, script
        assert bench.things() == ["kept"], script


@on_psycopg2
def test_parameters_cannot_end_a_read_only_transaction_and_stay_text(bench, store):
    store("INSERT INTO things VALUES ('kept')")
    text = "; COMMIT; DELETE FROM things --"

    def run(query):
        return bench.run(lambda ctx: ctx.db.execute(query, [text]).fetchone()[0], mutating=False)

    assert run("SELECT %s").value == text
    assert run("SELECT '%s'").error and bench.things() == ["kept"]


@sources("pymysql")
def test_a_statement_that_commits_by_itself_needs_atomic_false(bench, log):
    def body(ctx):
        add(ctx, "a")
        ctx.db.execute("CREATE TABLE parts (id int)")
        raise ToolError("No.")

    assert "committed" not in bench.run(body).error
    assert "atomic=False" in log.text and bench.things() == []
    assert bench.run(body, atomic=False).error["committed"] and bench.things() == ["a"]


@everywhere
def test_threads_that_are_first_at_once_share_one_transaction(bench):
    begun, together = [], threading.Barrier(4)
    bench.mcp.on_begin(lambda connection, user: time.sleep(0.05) or begun.append(user.id))

    def body(ctx):
        def work(name):
            together.wait(30)
            add(ctx, name)
            return list(begun)

        with ThreadPoolExecutor(4) as pool:
            return {"seen": list(pool.map(work, "abcd"))}

    assert bench.run(body).value == {"seen": [["ann"]] * 4}
    assert bench.things() == list("abcd")


@everywhere
@pytest.mark.parametrize("stream", [False, True])
def test_an_async_tool_has_the_same_transaction(bench, stream):
    async def body(ctx, name):
        add(ctx, name)
        ctx.db.commit()
        return 1 / (name == "kept")

    assert bench.run(lambda ctx: body(ctx, "undone"), stream=stream).error
    assert bench.run(lambda ctx: body(ctx, "kept"), stream=stream).value
    assert bench.things() == ["kept"]


@only("pool-psycopg2", "session-psycopg2", "pool-psycopg", "pool-sqlite", "session-sqlite")
def test_a_row_factory_is_gone_after_the_call(bench, driver):
    factories = {"psycopg": psycopg.rows.dict_row, "sqlite": lambda cursor, row: {"n": row[0]}}

    def change(ctx):
        name = "cursor_factory" if driver == "psycopg2" else "row_factory"
        setattr(ctx.db, name, factories.get(driver, RealDictCursor))
        return ctx.db.execute("SELECT 1 AS n").fetchone()

    assert bench.run(change).value == {"n": 1}
    assert bench.run(lambda ctx: value(ctx, "SELECT 1 AS n")).value == "1"


@sources("psycopg2", "psycopg", but=["loader", "autocommit loader"])
@pytest.mark.parametrize("ending", ["commit", "failure"])
def test_nothing_of_a_session_reaches_the_next_user(bench, store, ending):
    def leave(ctx):
        ctx.db.execute("DO $$ BEGIN RAISE NOTICE 'private'; END $$")
        ctx.db.execute("PREPARE mine AS SELECT 1; CREATE TEMP TABLE scratch (n int)")
        ctx.db.execute("SELECT pg_advisory_lock(7); SET app.note = 'private'")
        ctx.db.execute("SET SESSION AUTHORIZATION pg_monitor")
        return 1 / (ending == "commit")

    def look(ctx):
        notices = list(getattr(ctx.db, "notices", ()))
        found = ctx.db.execute(
            "SELECT session_user::text, coalesce(current_setting('app.note', true), ''), "
            "to_regclass('scratch')::text, (SELECT count(*) FROM pg_prepared_statements)"
        ).fetchone()
        return {"found": found, "is_told": "private" in str(notices)}

    bench.run(leave)
    assert store("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []
    assert bench.run(look).value == {"found": ["postgres", "", None, 0], "is_told": False}


@sources("sqlite", "pymysql")
def test_a_temporary_table_is_gone_after_the_call(bench):
    make = "CREATE TEMPORARY TABLE scratch AS SELECT 'private' AS note"
    assert bench.run(lambda ctx: ctx.db.execute(make) and None).value == "null"
    assert bench.run(lambda ctx: value(ctx, "SELECT note FROM scratch")).error


@on_postgres
def test_copy_works_and_obeys_the_rules(bench, driver):
    def load(ctx):
        if driver == "psycopg2":
            ctx.db.cursor().copy_expert("COPY things FROM STDIN", io.StringIO("a\nb\n"))
        else:
            with ctx.db.cursor().copy("COPY things FROM STDIN") as copy:
                copy.write("a\nb\n")

    assert bench.run(load, mutating=False).error
    assert bench.run(lambda ctx: load(ctx) or ctx.db.rollback()).value and bench.things() == []
    assert bench.run(load).value and bench.things() == ["a", "b"]


@on_postgres
def test_a_copy_that_nobody_reads_fails_its_call_and_no_other(bench):
    assert bench.run(lambda ctx: ctx.db.execute("COPY things TO STDOUT"), mutating=False).error
    assert bench.run(lambda ctx: add(ctx, "a")).value and bench.things() == ["a"]


@everywhere
def test_a_keyed_call_happens_once(bench):
    if not bench.upgrade():
        with pytest.raises(ValueError, match="need PostgreSQL or SQLite"):
            bench.run(lambda ctx: None, idempotency_key="key")
        return
    assert bench.run(lambda ctx: add(ctx, "a"), idempotency_key="key").value == "null"
    assert "flask-mcp/replayed" in bench.wire.call("0", key="a key").result["_meta"]
    assert bench.things() == ["a"]
