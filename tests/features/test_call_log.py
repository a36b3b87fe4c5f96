"""The stored log, and `flask mcp logs`."""

import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psycopg2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flask_mcp import Context, ToolError, Toolkit
from flask_mcp.features.call_log import batches
from tests.benchmarks import large_inputs
from tests.support.bench import Bench, sources
from tests.support.processes import ROOT, environment, eventually, gunicorn
from tests.support.wire import Wire
from tests.support.workbench import APP, workbench_database

on_both = pytest.mark.parametrize("driver", ["psycopg2", "sqlite"])


@pytest.fixture
def wire(mcp, serve, store):
    kit = Toolkit("shop")

    @kit.tool
    @mcp.tool(name="own", log_arguments=True)
    @mcp.tool(name="write", mutating=True)
    def say(ctx: Context, text: str = "", fail: bool = False) -> str:
        """Say."""
        ctx.db.execute("SELECT 1")
        if text:
            ctx.log(text, shelf=4)
        if fail:
            raise ToolError("No.")
        return "said"

    mcp.register_toolkit(kit)
    return serve(mcp, database_url=store.url, upgrade=True, call_log=True)


def logs(wire, *words):
    result = wire.cli("logs", "--json", *words)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@on_both
def test_calls_are_stored_with_their_lines_redacted(wire):
    wire.as_user("7@acme").call("shop__say", text="I have token-of-7@acme")
    wire.call("own", fail=True), wire.call("none")
    first, second, third = logs(wire)
    assert first.pop("timestamp") and first.pop("duration_ms") > 0
    assert first == {
        "tool": "shop__say",
        "kind": "tool",
        "toolkit": "shop",
        "user": "7",
        "tenant": "acme",
        "outcome": "ok",
        "origin": "http",
        "session_id": None,
        "request_id": 1,
        "arguments": None,
        "lines": [{"level": "INFO", "message": "I have [redacted]", "fields": {"shelf": 4}}],
    }
    assert (second["outcome"], second["arguments"]) == ("TOOL_ERROR", {"fail": True})
    assert (third["tool"], third["outcome"], third["toolkit"]) == ("none", "refused", None)


@on_both
def test_filters(wire, store):
    wire.as_user("7@a").call("shop__say"), wire.as_user("7@b").call("own", fail=True)
    wire.call("write")
    (
        logs(wire),
        store("UPDATE flask_mcp_calls SET finished_at = finished_at - 7200 WHERE tenant = 'a'"),
    )
    for words, tools in {
        "shop": ["shop__say"],
        "shop --tool say": ["shop__say"],
        "app": ["own", "write"],
        "--user 7": ["shop__say", "own"],
        "--user 7 --tenant b": ["own"],
        "--tool write": ["write"],
        "--errors": ["own"],
        "--since 1H": ["own", "write"],
        "--since 2001-01-01 --until 90m": ["shop__say"],
        "--limit 1": ["write"],
        "--user x'--": [],
    }.items():
        assert [each["tool"] for each in logs(wire, *words.split())] == tools, words
    assert "ISO date" in wire.cli("logs", "--since", "soon").output


@on_both
def test_a_long_log_is_printed_whole_and_in_order(wire, store):
    large_inputs.store_calls(store, "test", 5300)
    assert [each["request_id"] for each in logs(wire)] == list(range(1, 5301))
    lines = wire.cli("logs", "--limit", "0").stdout.splitlines()
    assert len(lines) == 2 * 5300 + 5300 // 4
    assert [line.strip() for line in (lines[-3][20:], *lines[-2:])] == [
        "tool20  ok  43 ms  user=user300  tenant=tenant0",
        'arguments: {"order":5300,"note":"as soon as possible"}',
        "INFO paid left=2",
    ]
    store("UPDATE flask_mcp_calls SET finished_at = %s", time.time())  # A page ends among equals.
    assert [each["request_id"] for each in logs(wire)] == list(range(1, 5301))


def test_json_lines_are_ascii(wire):
    wire.call("own", text="Größe 😀")
    assert wire.cli("logs", "--json").stdout.isascii()
    assert logs(wire)[0]["arguments"] == {"text": "Größe 😀"}


@on_both
def test_the_summary(wire, store):
    assert "no such calls" in wire.cli("logs", "--summary").output
    for n in range(1, 21):
        wire.call("own", fail=n % 4 == 0)
    wire.call("write"), logs(wire)
    store("UPDATE flask_mcp_calls SET duration_ms = CAST(request_id AS integer)")
    store("UPDATE flask_mcp_calls SET finished_at = finished_at - 86400 WHERE duration_ms <= 5")
    own, _ = logs(wire, "--summary")
    chart = [5, *[0] * 22, 15]
    figures = {"count": 20, "error_rate": 0.25, "median_ms": 10, "p95_ms": 19, "over_time": chart}
    assert own == {"tool": "own", **figures}
    line = wire.cli("logs", "--summary").output.splitlines()[1]
    assert line.split() == ["own", "20", "25.0%", "10.0", "ms", "19.0", "ms", "▃" + "·" * 22 + "█"]


@on_both
def test_a_clients_text_forges_no_line_and_steers_no_terminal(wire, store):
    nasty = st.text(st.sampled_from("a \n\r\0\x1b\x9b\x7f\u2028\u202e'%"), min_size=1, max_size=6)

    @settings(max_examples=15)
    @given(nasty)
    def check(text):
        message, _ = wire.message("tools/call", {"name": text})
        wire.send(message, {"Mcp-Method": "tools/call"}), wire.call("own", text=text)
        lines = wire.cli("logs", color=True).stdout.split("\n")[:-1]
        assert [line.startswith("    ") for line in lines] == [False, False, True, True]
        lines += wire.cli("logs", "--summary").stdout.split("\n")
        lines += wire.cli("logs", "--json").stdout.split("\n")
        ours = ("\x1b[31m", "\x1b[0m")
        assert all(line.replace(ours[0], "").replace(ours[1], "").isprintable() for line in lines)
        store("DELETE FROM flask_mcp_calls")

    check()


@sources("psycopg2", "psycopg", "sqlite", but=["loader", "autocommit loader"])
def test_a_writes_record_commits_with_it(source, driver, store, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(batches.Batches, "add", lambda *_: None)  # as if the worker then died
    with Bench(source, driver, store, serve, tmp_path) as bench:
        bench.start(call_log=True), bench.upgrade()
        if driver != "sqlite":
            store("GRANT ALL ON things TO pg_monitor")
            bench.mcp.on_begin(lambda db, user: db.execute("SET LOCAL ROLE pg_monitor"))

        def write(ctx, fail=False):
            ctx.db.execute(f"INSERT INTO things VALUES ('{ctx.name}')"), ctx.db.commit()
            return 1 / (not fail)

        bench.run(write), bench.run(lambda ctx: write(ctx, True))
        bench.run(lambda ctx: write(ctx, True), atomic=False), bench.run(write, atomic=False)
        stored = store("SELECT name, outcome FROM flask_mcp_calls ORDER BY name")
        assert stored == [("0", "ok"), ("2", "unfinished"), ("3", "ok")]
        assert bench.things() == ["0", "2", "3"]


def test_a_commit_that_fails_leaves_one_record_that_says_so(mcp, wire, store):
    store("CREATE TABLE parts (thing text REFERENCES things (name) DEFERRABLE INITIALLY DEFERRED)")

    @mcp.tool(mutating=True)
    def orphan(ctx: Context) -> None:
        """Write what the commit refuses."""
        ctx.db.execute("INSERT INTO parts VALUES ('none')")

    wire.call("orphan"), wire.call("write")
    assert [each["outcome"] for each in logs(wire)] == ["INTERNAL_ERROR", "ok"]


def test_a_read_does_not_wait_for_the_log_and_what_waits_is_bounded(wire, store, monkeypatch, log):
    monkeypatch.setattr(batches, "MAX_WAITING_SIZE", 10_500)
    with closing(psycopg2.connect(store.url)) as locker:
        locker.cursor().execute("LOCK flask_mcp_calls")
        assert [wire.call("own").value for _ in range(30)] == ["said"] * 30
    kept = [each["request_id"] for each in logs(wire)]
    assert kept[-10:] == list(range(21, 31)) and len(kept) <= 20 and "fell behind" in log.text


def test_strangers_cannot_fill_the_table(wire):
    for _ in range(130):
        Wire(wire.target, token="bad").call("own")
    assert 60 <= len(logs(wire)) <= 120


@on_both
def test_records_expire(wire, store):
    wire.call("write"), wire.call("write")
    store("UPDATE flask_mcp_calls SET finished_at = 1 WHERE request_id = '1'")
    assert len(logs(wire)) == 1
    assert wire.cli("db", "prune").output == "Deleted 1 expired records.\n"
    assert store("SELECT request_id FROM flask_mcp_calls") == [("2",)]


def test_check_wants_the_table_only_when_the_log_is_on(mcp, serve, db):
    serve(mcp, database_url=db.url, upgrade=True)
    db("DROP TABLE flask_mcp_calls; DELETE FROM flask_mcp_versions WHERE component = 'call_log'")
    assert serve(mcp, database_url=db.url).cli("check").exit_code == 0
    assert "call_log tables" in serve(mcp, database_url=db.url, call_log=True).cli("check").output
    assert "nothing is stored" in serve(mcp, call_log=True).cli("check").output


def test_what_version_1_of_the_log_stored_still_opens(mcp, serve, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((ROOT / "tests/stored/call_log_1.sql").read_text())
    url = f"sqlite:///{tmp_path}/old.db"
    (call,) = logs(serve(mcp, database_url=url, upgrade=True, call_log=True, call_log_ttl=4e9))
    assert (call["tool"], call["user"], call["arguments"]) == ("pay", "7", {"amount": 5})
    assert call["lines"] == [{"level": "INFO", "message": "paid", "fields": {"left": 2}}]


@pytest.mark.parametrize("worker", ["-k gevent", "--threads 2"])
def test_follow_and_a_worker_that_exits(cluster, worker):
    db = workbench_database(cluster)
    env = {"DATABASE_URL": db.url, "FLASK_MCP_CALL_LOG": "true"}
    command = [sys.executable, "-m", "flask", "--app", APP, "mcp", "logs", "--follow", "--json"]
    with (
        gunicorn(APP, worker, **env) as server,
        subprocess.Popen(command, env=environment(**env), stdout=subprocess.PIPE) as follower,
    ):
        try:
            for name in ("plain", "backend"):
                Wire(server.url).call(name)
                assert json.loads(follower.stdout.readline())["tool"] == name
        finally:
            follower.kill()
        time.sleep(0.3)
        Wire(server.url).call("limited"), server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.process.poll() is not None)
    assert db.value("SELECT count(*) FROM flask_mcp_calls") == 3
    db.terminate()
