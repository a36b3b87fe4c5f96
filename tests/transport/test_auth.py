"""Tokens, the request's scope, and who may do what."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import psycopg2
import pytest
import redis
import sqlalchemy.exc
from flask import g

from flask_mcp import MCP, Context, User, current_context
from tests.support.wire import Wire


@pytest.fixture
def wire(mcp, serve, adapter):
    @mcp.tool
    def whoami(ctx: Context):
        """Say who calls."""
        assert current_context.user is ctx.user is g.mcp_user and g.mcp_logger is ctx.logger
        assert g.mcp_session_id == ctx.session_id
        return {"user": ctx.user_id, "tenant": ctx.tenant, "session": ctx.session_id}

    return serve(mcp)


@pytest.mark.parametrize(
    ("header", "challenge"),
    [
        (None, 'Bearer realm="mcp"'),
        ("Basic abc", 'Bearer realm="mcp"'),
        ("Bearer wrong", 'Bearer error="invalid_token"'),
    ],
)
def test_without_a_good_token_nothing_is_served(wire, log, header, challenge):
    answer = wire.request("tools/list", headers={"Authorization": header})
    assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, challenge)
    assert [record.outcome for record in log.records] == ["refused"]


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (KeyError, 401),
        (ConnectionRefusedError, 503),
        (psycopg2.OperationalError, 503),
        (sqlite3.OperationalError, 503),
        (lambda text: sqlalchemy.exc.OperationalError("SELECT", [text], Exception()), 503),
    ],
)
def test_a_loader_that_raises(mcp, wire, log, error, status):
    @mcp.token_loader
    def failing(token):
        raise error(token)

    answer = wire.call("whoami")
    assert answer.status == status
    assert "Traceback" in log.text and "token-of-ann" not in log.text + answer.body.decode()


def test_with_no_loader_the_log_says_why(serve, log):
    assert serve(MCP()).request("tools/list").status == 401
    assert "token_loader" in log.text and "public=True" in log.text


def test_a_public_server_takes_a_token_but_needs_none(serve):
    mcp = MCP(public=True)
    mcp.token_loader({"good": User(1)}.get)
    mcp.tool(lambda: str(current_context.user_id), name="who", description="Who.")
    mcp.tool(lambda: "", name="guarded", description="Guarded.", scopes=["a"])
    app = serve(mcp).app
    assert Wire(app, token=None).call("who").value == "None"
    assert Wire(app, token="good").call("who").value == "1"
    assert Wire(app, token="bad").call("who").status == 401
    assert Wire(app, token=None).call("guarded").status == 401


def test_the_tenant_comes_from_the_user_alone(mcp, wire, log):
    wire.headers |= {"X-Tenant-Id": "other", "X-Session-Id": "s1"}
    mcp.token_loader(lambda token: SimpleNamespace(id=7, tenant=SimpleNamespace(id=3)))
    assert wire.call("whoami").value == {"user": "7", "tenant": "3", "session": "s1"}
    mcp.token_loader(lambda token: SimpleNamespace(id=7, tenant=object()))
    assert wire.call("whoami").status == 401
    assert "tenant must be" in log.text


def test_overlapping_requests_keep_their_own_scope(mcp, wire):
    everyone = threading.Barrier(8)

    @mcp.tool
    def meet():
        """Wait for the others."""
        everyone.wait(30)
        return f"{current_context.user_id} {g.mcp_user.id}"

    with ThreadPoolExecutor(8) as pool:
        seen = pool.map(lambda name: wire.as_user(name).call("meet").value, "abcdefgh")
    assert list(seen) == [f"{name} {name}" for name in "abcdefgh"]
    with pytest.raises(RuntimeError, match="no MCP call"):
        current_context.user  # noqa: B018


@pytest.mark.parametrize("stream", [False, True])
def test_a_missing_scope_is_a_403_before_any_stream(mcp, wire, era, stream):
    mcp.tool(
        lambda: "done",
        name="refund",
        description="Refund.",
        scopes=["pay", "orders"],
        stream=stream,
    )
    answer = wire.as_user("ann+pay").call("refund")
    assert (answer.status, answer.is_stream) == (403, False)
    assert (
        answer.headers["WWW-Authenticate"]
        == 'Bearer error="insufficient_scope", scope="orders pay"'
    )
    assert wire.as_user("ann+pay+orders").call("refund").value == "done"


def test_a_hidden_thing_answers_exactly_as_a_missing_one(mcp, serve, era):
    def fail(user):
        return {"root": True}[user.id]

    bare = MCP(name="test", version="1", public=True)
    for server in (mcp, bare):
        server.resource("x://other", description="R.", name="r")(lambda: "")
        server.prompt(lambda: "", name="other", description="P.")
        server.completion(lambda: ["a"])
    mcp.tool(lambda: "t", name="it", description="T.", visible=fail, scopes=["s"], stream=True)
    mcp.prompt(lambda: "p", name="it", description="P.", visible=lambda user: user.id == "root")
    mcp.resource("x://it", description="R.", name="r", visible=lambda user: user.id == "root")(
        lambda: "r"
    )
    hiding, lacking = serve(mcp), serve(bare)
    complete = {"ref": {"type": "ref/prompt", "name": "it"}, "argument": {"name": "a", "value": ""}}
    for method, params in [
        ("tools/call", {"name": "it"}),
        ("prompts/get", {"name": "it"}),
        ("resources/read", {"uri": "x://it"}),
        ("completion/complete", complete),
    ]:
        hidden, missing = hiding.request(method, params), lacking.request(method, params)
        assert (hidden.status, hidden.headers, hidden.body) == (
            missing.status,
            missing.headers,
            missing.body,
        )
        assert "error" in hidden.json and hiding.as_user("root+s").request(method, params).result
    assert (list(hiding.tools()), list(hiding.as_user("root").tools())) == ([], ["it"])


@pytest.mark.parametrize(
    "error",
    [
        redis.TimeoutError(),
        redis.ConnectionError(),
        httpx2.PoolTimeout(""),
        httpx2.ConnectError(""),
    ],
    ids=lambda error: type(error).__name__,
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_loader_whose_service_is_away_lets_the_client_keep_its_token(
    mcp, serve, error, is_wrapped
):
    @mcp.token_loader
    def load(token):
        if is_wrapped:
            raise LookupError from error
        raise error

    assert serve(mcp).request("tools/list").status == 503
