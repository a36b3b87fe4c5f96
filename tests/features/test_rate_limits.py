"""Rate limits. `tests/system/test_servers.py` has workers that share Redis."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flask_mcp.features.rate_limits import table
from tests.support.processes import free_port, gunicorn
from tests.support.wire import Wire
from tests.support.workbench import APP, workbench_database


@pytest.fixture(params=["postgresql", "sqlite", "memory"])
def where(request, tmp_path):
    if request.param == "memory":
        return {}
    url = request.getfixturevalue("db").url if request.param == "postgresql" else None
    return {"database_url": url or f"sqlite:///{tmp_path}/app.db", "upgrade": True}


def limited(mcp, rate, name="limited"):
    mcp.tool(lambda: "ok", name=name, description="T.", rate_limit=rate)


def is_admitted(wire, name="limited"):
    return not wire.call(name).result["isError"]


def test_rate_limits_are_per_user_tenant_and_tool(mcp, serve, where):
    limited(mcp, "2/minute", "own"), limited(mcp, None, "usual")
    wire = serve(mcp, rate_limit="1/hour", **where).as_user("7@a")
    assert [wire.call(name).value for name in ("own", "own", "usual")] == ["ok"] * 3
    error = wire.call("own").error
    assert (error["code"], error["retryable"]) == ("RATE_LIMITED", True)
    assert 0 < error["details"]["retry_after"] <= 60 and "seconds" in error["message"]
    assert wire.call("usual").error["details"]["retry_after"] > 60
    assert wire.as_user("7@b").call("own").value == wire.as_user("8@a").call("own").value == "ok"


def test_only_admitted_calls_count(mcp, serve, where):
    limited(mcp, "3/hour;1/second")
    wire, admitted, gives_up_at = serve(mcp, **where), 0, time.monotonic() + 20
    while admitted < 3 and time.monotonic() < gives_up_at:
        admitted += is_admitted(wire)
        time.sleep(0.05)
    assert admitted == 3 and "3 per 1 hour" in wire.call("limited").error["message"]


def test_the_table_admits_what_a_moving_window_admits(mcp, serve, tmp_path, monkeypatch):
    limited(mcp, "5/minute;2/10seconds")
    wire = serve(mcp, database_url=f"sqlite:///{tmp_path}/app.db", upgrade=True)
    clock, admitted = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(table, "time", SimpleNamespace(time=lambda: clock.now))

    @settings(max_examples=25)
    @given(st.lists(st.sampled_from([0, 1, 4, 9, 25]), min_size=10, max_size=20))
    def check(pauses):
        for pause in pauses:
            clock.now += pause
            ages = [clock.now - each for each in admitted]
            has_room = sum(age < 60 for age in ages) < 5 and sum(age < 10 for age in ages) < 2
            assert is_admitted(wire) == has_room
            admitted.extend([clock.now] * has_room)

    check()
    assert len(admitted) > 64  # so old rows were cleared up on the way
    clock.now += 61
    assert wire.cli("db", "prune").output != "Deleted 0 expired records.\n"


def test_workers_share_a_limit_with_no_set_up(cluster):
    db = workbench_database(cluster)
    with (
        gunicorn(APP, "-k gevent -w 3", DATABASE_URL=db.url) as server,
        ThreadPoolExecutor(12) as pool,
    ):
        assert sum(pool.map(lambda _: is_admitted(Wire(server.url)), range(60))) == 3
    db.terminate()


def test_without_the_table_each_worker_counts_and_check_says_so(mcp, serve, db):
    limited(mcp, "1/hour")
    for wire in (serve(mcp), serve(mcp, database_url=db.url)):
        assert [is_admitted(wire), is_admitted(wire)] == [True, False]
        assert "Each worker counts" in wire.cli("check").output
    upgraded = serve(mcp, database_url=db.url, upgrade=True)
    assert "Each worker counts" not in upgraded.cli("check").output


@pytest.mark.parametrize("state", ["silent", "down"])
def test_a_storage_that_does_not_answer_is_a_retryable_error(mcp, serve, state):
    limited(mcp, "1/hour")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1] if state == "silent" else free_port()
        error = serve(mcp, rate_limit_storage=f"redis://127.0.0.1:{port}").call("limited").error
    assert (error["code"], error["retryable"]) == ("RATE_LIMIT_UNAVAILABLE", True)
