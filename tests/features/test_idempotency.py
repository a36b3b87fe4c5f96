"""Keyed writes. `test_workers.py` repeats one across two workers."""

import pytest
from pydantic import BaseModel, Field

from flask_mcp import MCP, Context, ToolError
from flask_mcp.definitions.values.encoding import digest
from tests.support.proxy import Proxy


@pytest.fixture
def runs(mcp):
    runs = []

    @mcp.tool(mutating=True, idempotency_key="request_id")
    @mcp.tool(mutating=True, idempotency_key="request_id", name="other")
    def pay(ctx: Context, request_id: str, amount: int = 1) -> dict:
        """Pay."""
        runs.append(ctx.db.execute("SELECT 1"))
        ctx.db.rollback()
        if amount < 0:
            raise ToolError("No.")
        return {"run": len(runs)}

    return runs


@pytest.fixture(params=["postgresql", "sqlite"])
def url(request, db, tmp_path):
    return db.url if request.param == "postgresql" else f"sqlite:///{tmp_path}/app.db"


def is_replay(answer):
    return "flask-mcp/replayed" in answer.result.get("_meta", ())


def test_a_repeat_is_replayed_per_user_tenant_and_tool(mcp, runs, serve, url, era):
    wire = serve(mcp, database_url=url, upgrade=True).as_user("7@a")
    assert (
        "fresh random UUID"
        in wire.tools()["pay"]["inputSchema"]["properties"]["request_id"]["description"]
    )
    first, again = (
        wire.call("pay", request_id="1", amount=5),
        wire.call("pay", amount="5", request_id="1", toolCallId="x"),
    )
    assert (first.value, is_replay(first)) == ({"run": 1}, False)
    assert (again.value, is_replay(again), len(runs)) == ({"run": 1}, True, 1)
    assert wire.call("pay", request_id="1", amount=6).error["code"] == "IDEMPOTENCY_KEY_REUSED"
    others = [wire.as_user("7@b").call("pay", request_id="1"), wire.call("other", request_id="1")]
    assert [each.value["run"] for each in others] == [2, 3]


def test_a_failure_stores_nothing_and_records_expire(mcp, runs, serve, url):
    wire = serve(mcp, database_url=url, upgrade=True, idempotency_ttl=1e-6)
    assert wire.call("pay", request_id="1", amount=-1).error
    assert [wire.call("pay", request_id="1").value["run"] for _ in range(2)] == [2, 3]
    lasting = serve(mcp, database_url=url)
    lasting.call("pay", request_id="2")
    assert wire.cli("db", "prune").output == "Deleted 1 expired records.\n"
    assert is_replay(lasting.call("pay", request_id="2"))


def test_an_unknown_outcome_is_safe_to_retry(mcp, runs, serve, db, cluster):
    with Proxy(cluster.port) as proxy:
        wire = serve(mcp, database_url=proxy.in_front_of(db.url), upgrade=True)
        proxy.at_commit = iter(["after", None]).__next__
        error = wire.call("pay", request_id="1").error
        assert (error["code"], error["retryable"]) == ("OUTCOME_UNKNOWN", True)
        assert is_replay(wire.call("pay", request_id="1")) and len(runs) == 1


def test_missing_tables_name_the_command(mcp, runs, serve, url, log):
    assert serve(mcp, database_url=url).call("pay", request_id="1").error and runs == []
    assert "flask mcp db upgrade" in log.text


UUID = "6F1C0B1E-52A7-4D0C-9B38-71E0C2AD94F5"


class Payment(BaseModel, populate_by_name=True):
    request_id: str = Field(alias="requestId")
    amount_due: int = Field(1, alias="amountDue")


def test_a_key_counts_however_it_is_spelt(mcp, runs, serve, url):
    options = {"mutating": True, "idempotency_key": "requestId", "input": Payment}
    mcp.tool(lambda payment: runs.append(payment), name="aliased", description="T.", **options)
    wire = serve(mcp, database_url=url, upgrade=True)
    spellings = (UUID, UUID.lower(), UUID.replace("-", ""))
    assert [is_replay(wire.call("pay", request_id=key)) for key in spellings] == [False, True, True]
    assert not is_replay(wire.call("aliased", request_id="1", amount_due=2))
    assert is_replay(wire.call("aliased", requestId="1", amountDue=2))
    assert (
        wire.call("aliased", request_id="1", amount_due=3).error["code"] == "IDEMPOTENCY_KEY_REUSED"
    )
    assert len(runs) == 2


def test_a_key_that_was_stored_as_it_was_spelt_still_matches(mcp, runs, serve, db):
    wire = serve(mcp, database_url=db.url, upgrade=True)
    stored = (digest("test", "pay", "", "ann", UUID), digest({"request_id": UUID}))
    result = b'{"content":[],"structuredContent":{"run":0}}'
    db("INSERT INTO flask_mcp_idempotency VALUES (%s, %s, %s, 4e9)", *stored, result)
    assert wire.call("pay", request_id=UUID).value == {"run": 0} and runs == []


def test_anonymous_callers_need_a_key_that_nobody_can_guess(serve, url):
    mcp = MCP(public=True)

    @mcp.tool(mutating=True, idempotency_key="key")
    def pay(key: str) -> str:
        """Pay."""
        return "paid"

    wire = serve(mcp, database_url=url, upgrade=True)
    for key in ("1", "0" * 32, "123e4567-e89b-12d3-a456-426614174000"):
        assert "random UUID" in wire.call("pay", key=key).error["message"]
    assert wire.call("pay", key=UUID).value == "paid" and is_replay(wire.call("pay", key=UUID))
