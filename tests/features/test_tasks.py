"""Durable tasks in one process. `tests/system/test_task_workers.py` has several, and Celery."""

import json
import sqlite3
import threading
import time
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from flask import Flask, abort, g, request
from flask_login import LoginManager, UserMixin
from flask_sqlalchemy import SQLAlchemy
from pydantic import BaseModel

from flask_mcp import MCP, Context, ToolError, User
from flask_mcp.features.tasks.attempts import IN_A_TASK, MAX_TRIES
from flask_mcp.services.database.loan import Loan
from flask_mcp.signals import call_finished
from tests.support.processes import ROOT, eventually
from tests.support.tasks import TaskWire
from tests.support.wire import HANDSHAKE, MODERN, Wire

on_both = pytest.mark.parametrize("driver", ["psycopg2", "sqlite"])
YES = {"action": "accept", "content": {"sure": True}}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


class Sure(BaseModel):
    sure: bool


@pytest.fixture
def gate():
    """A task that is told to wait goes on once this is set."""
    yield (gate := threading.Event())
    gate.set()


@pytest.fixture
def start(mcp, serve, store, driver, gate):
    @mcp.tool(task=True, mutating=True)
    @mcp.tool(task=True, mutating=True, name="keyed", idempotency_key="name")
    @mcp.tool(task=True, mutating=True, name="strict", isolation="repeatable read")
    @mcp.tool(task="required", mutating=True, name="guarded", scopes=["a"], rate_limit="1/hour")
    def add(ctx: Context, name: str, then: str = "") -> str:
        """Add a thing."""
        ctx.db.execute(f"INSERT INTO things VALUES ('{name}')"), ctx.db.commit()
        ctx.progress(1, 2, "Adding")
        if then == "wait":
            gate.wait(30)
        if then == "query":
            ctx.db.execute(ENDLESS)
        if then == "fail":
            raise ToolError("No.")
        if then == "ask" and not ctx.elicit("Sure?", Sure, "sure").sure:
            return "unsure"
        return f"{ctx.user_id} {1 / (then != 'crash')}"

    def start(**settings):
        wire = serve(mcp, database_url=store.url_for(driver), upgrade=True, **settings)
        return SimpleNamespace(app=wire.app, cli=wire.cli, plain=wire, tasks=TaskWire(wire.app))

    return start


def things(store):
    return sorted(name for (name,) in store("SELECT name FROM things"))


@pytest.mark.parametrize("driver", ["psycopg2", "psycopg", "sqlite"])
@pytest.mark.parametrize("tool", ["add", "strict"])
def test_a_task_shows_its_progress_and_commits_with_its_result(start, store, gate, tool):
    wire = start().tasks
    id = wire.start(tool, name="a", then="wait")
    assert wire.when(id, lambda task: "statusMessage" in task)["statusMessage"] == "Adding (1 of 2)"
    assert things(store) == [] and "token-of" not in str(store("SELECT * FROM flask_mcp_tasks"))
    gate.set()
    assert (wire.text(id), things(store)) == ("ann 1.0", ["a"])
    eventually(lambda: not store("SELECT * FROM flask_mcp_task_leases"))


@on_both
def test_a_tools_error_completes_and_a_crash_fails(start, store):
    wire = start().tasks
    failed = wire.at_rest(wire.start("add", name="a", then="fail"))
    assert (failed["status"], failed["result"]["isError"]) == ("completed", True)
    crashed = wire.at_rest(wire.start("add", name="b", then="crash"))
    assert (crashed["status"], crashed["error"]["data"]["code"]) == ("failed", "INTERNAL_ERROR")
    assert "result" not in crashed and things(store) == []


def test_only_its_owner_knows_of_a_task(start):
    app = start().app
    id = TaskWire(app, "7@a").start("add", name="a", then="wait")
    for stranger in ("7@b", "8@a"):
        for verb in ("get", "cancel", "update"):
            answer = TaskWire(app, stranger).about(id, verb, inputResponses={})
            assert answer.json["error"]["code"] == -32602
        assert (
            Wire(app).as_user(stranger).call("get_task_result", task_id=id).error["code"]
            == "NOT_FOUND"
        )
    assert TaskWire(app, "7@a").about(id).result["status"] == "working"


@on_both
@pytest.mark.parametrize("by", ["client", "command"])
def test_cancelling_stops_the_query_and_rolls_back(start, store, by):
    server = start()
    id = server.tasks.start("add", name="a", then="query")
    server.tasks.when(id, lambda task: "statusMessage" in task)
    assert f"{id}  add" in server.cli("tasks").output
    if by == "client":
        server.tasks.about(id, "cancel")
    else:  # through another runtime, as a shell would
        assert "Cancelled" in server.cli("tasks", "cancel", id, "--url", store.url).output
    assert server.tasks.at_rest(id)["status"] == "cancelled"
    assert server.tasks.text(server.tasks.start("add", name="a")) == "ann 1.0"  # Its lock is free.
    assert things(store) == ["a"]


@on_both
def test_a_question_parks_the_task_and_frees_its_worker(start, store):
    wire = start(task_workers=1).tasks
    id = wire.start("add", name="a", then="ask")
    ((name, question),) = wire.at_rest(id)["inputRequests"].items()
    assert question["params"]["message"] == "Sure?" and things(store) == []
    assert wire.text(wire.start("add", name="b")) == "ann 1.0"
    wire.about(id, "update", inputResponses={"never asked": YES})
    assert wire.about(id).result["status"] == "input_required"
    wire.about(id, "update", inputResponses={name: YES})
    assert (wire.text(id), things(store)) == ("ann 1.0", ["a", "b"])


def test_one_users_tasks_do_not_keep_anothers_waiting(start, store, gate):
    server = start(task_workers=2)
    ann, bob = server.tasks, TaskWire(server.app, "bob")
    slow = [ann.start("add", name=f"slow {n}", then="wait") for n in range(4)]
    assert [bob.text(bob.start("add", name=name)) for name in "ab"] == ["bob 1.0"] * 2
    assert store("SELECT count(*) FROM flask_mcp_tasks WHERE attempt = 0") == [(2,)]
    gate.set()
    assert [ann.text(id) for id in slow] == ["ann 1.0"] * 4


def test_a_runner_that_comes_free_prefers_a_user_who_has_none(start, store, mcp):
    gates, order = {name: threading.Event() for name in "abcde"}, []

    @mcp.tool(task=True)
    def wait(name: str) -> None:
        """Wait."""
        order.append(name), gates[name].wait(30)

    app = start(task_workers=2).app
    for name, user in zip("abcde", ["ann", "ann", "bob", "ann", "cat"], strict=True):
        TaskWire(app, user).start("wait", name=name)
        eventually(lambda name=name: name in order or name > "c")
    time.sleep(0.3)
    gates["a"].set()
    eventually(lambda: len(order) == 4)
    seen = "".join(order)
    for each in gates.values():
        each.set()
    assert seen == "abce"
    eventually(lambda: not store("SELECT 1 FROM flask_mcp_tasks WHERE status = 'working'"))


def test_all_is_checked_before_a_task_is_made(start, store):
    server = start(max_open_tasks=2)
    assert server.tasks.call("add", name=None).error["code"] == "INVALID_PARAMS"
    assert server.tasks.call("guarded", name="a").status == 403
    assert server.plain.call("guarded", name="a").json["error"]["code"] == -32021
    assert store("SELECT * FROM flask_mcp_tasks") == []
    wire = TaskWire(server.app, "ann+a")
    assert wire.text(wire.start("guarded", name="a")) == "ann 1.0"
    assert wire.call("guarded", name="b").error["code"] == "RATE_LIMITED"
    wire.start("add", name="c", then="wait"), wire.start("add", name="d", then="wait")
    assert wire.call("add", name="e").error["code"] == "TOO_MANY_TASKS"
    assert TaskWire(server.app, "bob").start("add", name="f")


@on_both
def test_a_keyed_retry_gets_the_same_task(start, store):
    server = start()
    (id,) = {server.tasks.start("keyed", name="a") for _ in range(3)}
    assert server.tasks.text(id) == server.plain.call("keyed", name="a").value == "ann 1.0"
    assert things(store) == ["a"]


def test_a_task_has_its_own_deadline_and_its_result_expires(start):
    server = start(task_timeout=0.3, task_ttl=2)
    id = server.tasks.start("add", name="a", then="query")
    assert json.loads(server.tasks.text(id))["code"] == "TIMEOUT"
    eventually(lambda: "error" in server.tasks.about(id).json)
    assert server.cli("db", "prune").output == "Deleted 1 expired records.\n"


def test_an_attempt_whose_lease_has_passed_to_another_keeps_nothing(start, store, gate):
    wire = start().tasks
    id = wire.start("add", name="a", then="wait")
    wire.when(id, lambda task: "statusMessage" in task)
    store("UPDATE flask_mcp_tasks SET attempt = attempt + 1")
    gate.set()
    eventually(lambda: not store.backends("backend_xid IS NOT NULL"))
    assert (things(store), wire.about(id).result["status"]) == ([], "working")
    store("UPDATE flask_mcp_task_leases SET due_at = 0")
    assert (wire.text(id), things(store)) == ("ann 1.0", ["a"])


def test_large_counts_are_shown_in_full(mcp, start, gate):
    @mcp.tool(task=True)
    def count(ctx: Context) -> None:
        """Count."""
        ctx.progress(1_234_567, 2_000_000.5), gate.wait(30)

    wire = start().tasks
    task = wire.when(id := wire.start("count"), lambda task: "statusMessage" in task)
    gate.set(), wire.at_rest(id)
    assert task["statusMessage"] == "1234567 of 2000000.5"


@on_both
def test_the_command_lists_tasks_by_owner_and_status_with_their_progress(start, gate):
    server = start()
    server.tasks.at_rest(done := server.tasks.start("add", name="a"))
    other = TaskWire(server.app, "7@acme")
    other.when(busy := other.start("add", name="b", then="wait"), lambda t: "statusMessage" in t)

    def listed(*options):
        lines = server.cli("tasks", "--json", *options).output.splitlines()
        return [(row["id"], row["progress"]) for row in map(json.loads, lines)]

    assert listed() == [(busy, "Adding (1 of 2)"), (done, None)]
    assert listed("--user", "7") == listed("--tenant", "acme") == listed("-n", "1") == listed()[:1]
    assert listed("--status", "completed") == [(done, None)]
    assert "has ended already" in server.cli("tasks", "cancel", done).output
    assert other.about(busy).result["status"] == "working"  # The command did not wait for it.
    gate.set(), other.at_rest(busy)


def test_a_plain_view_does_no_work_for_tasks(start, monkeypatch):
    app, borrowers, take = start().app, [], Loan.take
    app.add_url_rule("/", "page", lambda: "a page")

    def watched(loan, source):
        borrowers.append(threading.current_thread())
        return take(loan, source)

    monkeypatch.setattr(Loan, "take", watched)
    assert {app.test_client().get("/").text for _ in range(20)} == {"a page"}
    eventually(lambda: borrowers)  # The first page has started the patrol.
    assert threading.current_thread() not in borrowers


def test_a_task_is_taken_up_a_few_times_at_most(start, store):
    id = start(task_workers=0).tasks.start("add", name="a")
    store("UPDATE flask_mcp_tasks SET tries = %s", MAX_TRIES)
    assert start().tasks.at_rest(id)["error"]["data"]["code"] == "TASK_INTERRUPTED"


@on_both
def test_another_client_waits_with_progress_and_is_told_how_to_fetch(start, store, gate, era):
    wire = start(task_wait=0.8).plain
    answer = wire.call("add", name="a", then="wait")
    assert answer.next()["params"] == {
        "progressToken": "p",
        "progress": 1,
        "total": 2,
        "message": "Adding",
    }
    error = answer.error
    assert (error["code"], error["retryable"]) == ("TASK_RUNNING", False)
    assert "Do not start it again" in error["message"] and error["details"]["tool"] in wire.tools()
    gate.set()
    wire.headers["Accept"] = "application/json"
    fetched = wire.call("get_task_result", task_id=error["details"]["task_id"])
    assert (fetched.is_stream, fetched.value, things(store)) == (False, "ann 1.0", ["a"])
    assert wire.call("add", name="b", then="fail").error["message"] == "No."


def test_another_client_is_asked_in_its_own_way(start, store):
    app, call = start().app, {"name": "add", "arguments": {"name": "new", "then": "ask"}}
    asked = Wire(app, MODERN).request("tools/call", call).result
    answers = {"inputResponses": dict.fromkeys(asked["inputRequests"], YES)}
    again = Wire(app).request(
        "tools/call", call | answers | {"requestState": asked["requestState"]}
    )
    assert again.value == "ann 1.0"
    old = Wire(app, HANDSHAKE).connect()
    stream = old.call("add", name="old", then="ask")
    question = next(each for each in iter(stream.next, None) if "id" in each)
    old.send({"id": question["id"], "result": YES})
    assert (stream.value, things(store)) == ("ann 1.0", ["new", "old"])
    assert store.value("SELECT count(*) FROM flask_mcp_tasks") == 2


def test_a_task_is_one_call_and_the_test_client_runs_it_in_place(mcp, start, store):
    server, calls = start(call_log=True), []
    with call_finished.connected_to(lambda app, call: calls.append((call.outcome, call.origin))):
        client = mcp.test_client(server.app, SimpleNamespace(id=7), answer=lambda question: YES)
        assert client.call("add", name="a", then="ask").text == "7 1.0"
        assert isinstance(client.call("add", name="b", then="crash").exception, ZeroDivisionError)
        server.tasks.at_rest(server.tasks.start("add", name="c"))
        eventually(lambda: ("ok", "task") in calls)
    assert [outcome for outcome, _ in calls if outcome != "input_required"] == [
        "ok",
        "INTERNAL_ERROR",
        "ok",
    ]
    assert store("SELECT origin FROM flask_mcp_calls WHERE outcome = 'ok' ORDER BY 1") == [
        ("task",),
        ("test",),
    ]


class Member(UserMixin):
    def __init__(self, id, scopes=("a",)):
        self.id, self.scopes = id, scopes


@pytest.fixture
def legacy(db):
    """An app whose hook picks the tenant from a header. Its tasks wait until `run` is called."""
    db("""INSERT INTO things VALUES ('acme'), ('other');
        ALTER TABLE things ENABLE ROW LEVEL SECURITY; GRANT ALL ON things TO pg_monitor;
        CREATE POLICY own ON things USING (name LIKE current_setting('app.tenant') || '%%')""")
    app, members = Flask("x"), {"ann": Member("ann")}
    app.config.update(SQLALCHEMY_DATABASE_URI=db.sqlalchemy_url, MCP_TASK_WORKERS=0)
    orm, mcp = SQLAlchemy(app), MCP(app)
    LoginManager(app).user_loader(members.get)
    mcp.token_loader(lambda token: Member("ann"))

    @app.before_request
    def pick_the_tenant():
        if getattr(g.mcp_user, "is_banned", False):
            abort(403)
        choose = sa.text("SELECT set_config('app.tenant', :name, true); SET LOCAL ROLE pg_monitor")
        orm.session.execute(choose, {"name": request.headers["X-Tenant"]})

    @mcp.tool(task=True, mutating=True, scopes=["a"])
    def copy(ctx: Context) -> str:
        """Copy the things."""
        orm.session.execute(sa.text("INSERT INTO things SELECT name || ' copy' FROM things"))
        return type(ctx.user).__name__

    def run():
        (wire := TaskWire(app)).headers |= {"X-Tenant": "acme", "X-Api-Key": "private"}
        id = wire.start("copy")
        assert "private" not in str(db("SELECT * FROM flask_mcp_tasks"))
        tasks = app.extensions["mcp"].mounts["mcp"].runtime.features["tasks"]
        tasks.run_here(tasks.board, id, IN_A_TASK)
        return wire.text(id)

    assert app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0
    return SimpleNamespace(run=run, members=members, mcp=mcp)


def test_the_user_is_loaded_again_and_the_apps_hooks_run(legacy, db):
    assert (legacy.run(), things(db)) == ("Member", ["acme", "acme copy", "other"])


@pytest.mark.parametrize(
    ("change", "code"),
    [("gone", "FORBIDDEN"), ("banned", "FORBIDDEN"), ("demoted", "INSUFFICIENT_SCOPE")],
)
def test_the_user_is_authorised_again(legacy, db, change, code):
    legacy.members["ann"] = (
        None if change == "gone" else Member("ann", ["a"] * (change != "demoted"))
    )
    if change == "banned":
        legacy.members["ann"].is_banned = True
    assert (json.loads(legacy.run())["code"], things(db)) == (code, ["acme", "other"])


def test_the_hooks_see_the_query_string_without_its_credentials(mcp, start):
    @mcp.tool(task=True)
    def whose() -> str:
        """Say what the hook saw."""
        return json.dumps(g.query)

    app = start().app
    app.before_request(lambda: setattr(g, "query", list(request.args.items(multi=True))))
    wire = TaskWire(app)
    wire.path += "?shop=caf%C3%A9+x&api_key=private&t=token-of-ann&shop=&%70assword=private"
    assert json.loads(wire.text(wire.start("whose"))) == [["shop", "café x"], ["shop", ""]]


def test_a_user_loader_comes_first_and_a_user_that_none_can_load_is_refused(mcp, start, log):
    server = start()
    mcp.token_loader(lambda token: SimpleNamespace(id=7))
    assert server.tasks.call("add", name="a").error and "@mcp.user_loader" in log.text
    mcp.user_loader(lambda user_id, tenant: SimpleNamespace(id=int(user_id)))
    assert server.tasks.text(server.tasks.start("add", name="a")) == "7 1.0"


def test_a_task_that_cannot_commit_with_its_writes_is_refused_at_start(cluster, db):
    app = Flask("x")
    other = cluster.new_database().sqlalchemy_url
    app.config.update(SQLALCHEMY_DATABASE_URI=other, MCP_DATABASE_URL=db.url)
    SQLAlchemy(app)
    mcp = MCP(app)
    mcp.tool(lambda: "", name="reads", description="T.", task=True)
    with pytest.raises(ValueError, match="commits with its writes"):
        mcp.tool(lambda: "", name="writes", description="T.", task=True, mutating=True)
    with pytest.raises(TypeError, match="atomic=False"):
        mcp.tool(lambda: "", name="loose", description="T.", task=True, atomic=False)


def test_without_a_database_check_says_so(mcp, serve):
    mcp.tool(lambda: "", name="job", description="T.", task=True)
    assert "job is a task. The library's tables need" in serve(mcp).cli("check").output


def test_what_version_1_of_the_tasks_stored_still_runs(mcp, serve, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((ROOT / "tests/stored/tasks_1.sql").read_text())

    @mcp.tool(task=True)
    def double(ctx: Context, n: int) -> str:
        """Double."""
        return f"{ctx.user!r} {n * 2}"

    app = serve(mcp, database_url=f"sqlite:///{tmp_path}/old.db", upgrade=True).app
    wire = TaskWire(app, "7@acme")
    assert (wire.text("done"), wire.text("queued")) == ("kept", f"{User(7, 'acme', ['a'])!r} 42")


@on_both
@pytest.mark.parametrize("options", [{}, {"atomic": False}, {"idempotency_key": "key"}], ids=str)
def test_a_confirmation_that_is_sent_twice_counts_once(mcp, serve, store, options):
    @mcp.tool(mutating=True, **options)
    def purge(ctx: Context, key: str = "") -> str:
        """Ask, then write."""
        ctx.elicit("Sure?", Sure, "sure")
        ctx.db.execute(f"INSERT INTO things VALUES ('{time.time_ns()}')"), ctx.db.commit()
        return str(len(things(store)))

    wire = serve(mcp, database_url=store.url, upgrade=True)
    for rounds in (1, 2):
        state = {"name": "purge", "requestState": wire.call("purge").result["requestState"]}
        first, again = (
            wire.request("tools/call", state | {"inputResponses": {"sure": YES}}) for _ in "12"
        )
        assert first.value == again.value and "flask-mcp/replayed" in again.result["_meta"]
        assert len(things(store)) == rounds


def test_a_confirmation_before_a_task_that_is_sent_twice_makes_one_task(mcp, start, store):
    def confirm(ctx):
        return str(ctx.elicit("Sure?", Sure, "sure").sure)

    @mcp.tool(task=True, mutating=True, before_task=confirm)
    def purge(ctx: Context) -> str:
        """Ask, and be answered already."""
        return confirm(ctx)

    wire = start().tasks
    state = {"name": "purge", "requestState": wire.call("purge").result["requestState"]}
    state["inputResponses"] = {"sure": YES}
    (id,) = {wire.request("tools/call", state).result["taskId"] for _ in "12"}
    assert (wire.text(id), store.value("SELECT count(*) FROM flask_mcp_tasks")) == ("True", 1)


def test_a_decimal_keeps_its_digits_and_a_large_result_arrives_whole(mcp, start):
    @mcp.tool(task=True)
    def repeat(ctx: Context, amount: Decimal, times: int = 1) -> str:
        """Repeat."""
        ctx.progress(1)
        time.sleep(0.5 * (times > 1))
        return str(amount) * times

    wire = start().plain
    message, headers = wire.message("tools/call", {"name": "repeat", "arguments": {"amount": 0.5}})
    body = json.dumps({"jsonrpc": "2.0", **message}).replace("0.5", "1234567890123456.78")
    assert wire.send(body.encode(), headers).value == "1234567890123456.78"
    id = wire.call("repeat", amount=1, times=2_000_000).error["details"]["task_id"]
    fetched = wire.call("get_task_result", task_id=id)
    assert (fetched.is_stream, len(fetched.value)) == (False, 2_000_000)


def test_a_sqlite_engine_whose_connections_are_each_for_one_thread(tmp_path):
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{tmp_path}/app.db"
    app.config["SQLALCHEMY_ENGINE_OPTIONS"] = {"poolclass": sa.pool.NullPool}  # as before 2.0
    db = SQLAlchemy(app)
    mcp = MCP(app)
    mcp.token_loader(User)

    @mcp.tool(task=True, mutating=True)
    def count() -> str:
        """Make a table, and count its rows."""
        db.session.execute(sa.text("CREATE TABLE things AS SELECT 1"))
        db.session.commit()
        return f"{db.session.scalar(sa.text('SELECT count(*) FROM things'))} row"

    assert app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0
    wire = TaskWire(app, "ann")
    assert wire.text(wire.start("count")) == "1 row"
