"""The HTTP endpoint, over both adapters."""

import asyncio
import io
import json
import uuid
from typing import Annotated

import mcp_types as types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.server.auth.middleware.auth_context import get_access_token
from pydantic import Field
from werkzeug.test import Client

from flask_mcp import INTERNAL_ERROR, MCP, Context, ToolError, ToolResult
from tests.support.strategies import json_values
from tests.support.wire import HANDSHAKE, MODERN, Wire

PING = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
OLD = {"MCP-Protocol-Version": HANDSHAKE}


@pytest.fixture
def wire(mcp, serve, adapter):
    @mcp.tool
    def add(a: int = 1, b: int = 2) -> int:
        """Add."""
        return a + b

    return serve(mcp, allowed_origins=["https://App.example/"], max_body_size=300_000)


def test_lists_and_calls(wire, era):
    assert list(wire.tools()) == ["add"]
    answer = wire.call("add", a=2, b=3)
    assert answer.value == {"result": 5}
    assert ("resultType" in answer.result) == (era == MODERN)


@pytest.mark.parametrize("revision", ["2025-03-26", "2025-06-18", "2025-11-25"])
def test_handshake_revisions_are_negotiated(wire, revision):
    old = Wire(wire.target, revision)
    params = {
        "protocolVersion": revision,
        "capabilities": {},
        "clientInfo": {"name": "x", "version": "1"},
    }
    result = old.request("initialize", params, {"MCP-Protocol-Version": None}).result
    assert result["protocolVersion"] == revision
    assert result["capabilities"].keys() - {"experimental"} == {"tools"}
    assert old.call("add").value == {"result": 3}


def test_a_deleted_or_unknown_session_still_works(wire):
    old = Wire(wire.target, HANDSHAKE).connect()
    assert old.send(method="DELETE").status == 405
    assert old.call("add").value == {"result": 3}
    old.headers["Mcp-Session-Id"] = "from-another-deployment"
    assert old.call("add").value == {"result": 3}


@pytest.mark.parametrize("params", [{"name": "add"}, {"name": "add", "arguments": None}])
def test_absent_arguments_are_empty(wire, era, params):
    assert wire.request("tools/call", params).value == {"result": 3}


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        (None, "application/json"),
        ("*/*", "application/json"),
        ("Application/JSON; charset=utf-8", "application/json"),
        ("text/event-stream", "text/event-stream"),
        ("application/json;q=0, text/*", "text/event-stream"),
    ],
)
def test_answers_in_a_form_that_the_client_accepts(wire, era, accept, kind):
    answer = wire.request("tools/call", {"name": "add"}, {"Accept": accept})
    assert answer.headers["Content-Type"] == kind
    assert answer.value == {"result": 3}


@pytest.mark.parametrize(
    ("body", "headers", "status", "code"),
    [
        (b"{nope", {}, 400, -32700),
        (b"", {}, 400, -32700),
        (b"\xff\xfe", {}, 400, -32700),
        (b'{"jsonrpc":"2.0","id":NaN,"method":"ping"}', {}, 400, -32700),
        (b"[" * 100_000, {}, 400, -32700),
        (b"[" + PING + b"]", {}, 400, -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', {}, 400, -32600),
        (b'{"jsonrpc":"2.0","id":true,"method":"ping"}', {}, 400, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', {}, 400, -32600),
        (b'{"jsonrpc":"2.0","id":1}', {}, 400, -32600),
        (b" " * 300_001, {}, 413, -32600),
        (PING, {"Content-Type": "text/plain"}, 415, -32600),
        (PING, {"Accept": "text/html"}, 406, -32600),
        (PING, {"X-Session-Id": "x" * 600}, 400, -32600),
        (PING, {"Origin": "https://evil.example"}, 403, -32600),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_get_a_json_rpc_error(wire, body, headers, status, code):
    answer = wire.send(body, OLD | headers)
    assert (answer.status, answer.json["error"]["code"]) == (status, code)


def test_a_body_of_unknown_length_is_capped_too(wire):
    def post(body):
        headers = {k: v for k, v in (wire.headers | OLD).items() if v}
        chunked = {
            "wsgi.input": io.BytesIO(body),
            "wsgi.input_terminated": True,
            "CONTENT_LENGTH": "",
        }
        return Client(wire.target).post("/mcp", headers=headers, environ_overrides=chunked)

    assert post(PING).status_code == 200
    assert post(b" " * 400_000).status_code == 413


def test_a_byte_order_mark_and_a_charset_are_fine(wire):
    headers = OLD | {"Content-Type": "Application/JSON; charset=UTF-8"}
    assert wire.send(b"\xef\xbb\xbf" + PING, headers).result == {}


def test_a_trailing_slash_is_served_without_a_redirect(wire):
    assert wire.send(PING, OLD, path="/mcp/").status == 200


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT"])
def test_other_methods_are_refused_at_once(wire, method):
    answer = wire.send(method=method, headers={"Authorization": None})
    assert (answer.status, answer.headers["Allow"]) == (405, "POST, OPTIONS")
    assert "error" in answer.json


def test_a_notification_gets_an_empty_202(wire, era):
    answer = wire.send({"method": "notifications/initialized"})
    assert (answer.status, answer.body) == (202, b"")


def test_unknown_things_get_the_status_of_their_era(wire, era):
    assert wire.call("nope").json["error"] == {"code": -32602, "message": "Unknown tool: nope"}
    answer = wire.request("subscriptions/listen", {"notifications": {}})
    assert (answer.status, answer.json["error"]["code"]) == (404 if era == MODERN else 200, -32601)


def test_routing_headers_must_agree_with_the_body(wire):
    for headers in ({"Mcp-Name": "other"}, {"Mcp-Method": "ping"}, OLD):
        answer = wire.request("tools/call", {"name": "add"}, headers)
        assert (answer.status, answer.json["error"]["code"]) == (400, -32020)


def test_a_preflight_needs_no_token_and_a_401_is_readable(wire):
    page = {"Origin": "https://app.example", "Authorization": None}
    preflight = wire.send(
        method="OPTIONS", headers=page | {"Access-Control-Request-Headers": "mcp-name"}
    )
    assert preflight.status == 204
    assert preflight.headers["Access-Control-Allow-Headers"] == "mcp-name"
    refused = wire.send(PING, page)
    assert refused.status == 401
    assert refused.headers["Access-Control-Allow-Origin"] == "https://app.example"
    assert "WWW-Authenticate" in refused.headers["Access-Control-Expose-Headers"]


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("shop.example", None, 200),
        ("localhost:5000", "http://localhost:6274", 200),
        ("shop.example", "http://localhost:6274", 403),
        ("evil.example", "http://evil.example", 403),
        ("localhost", "http://localhost.evil.example", 403),
        ("localhost", "null", 403),
    ],
)
def test_origins(wire, log, host, origin, status):
    assert wire.send(PING, OLD | {"Host": host, "Origin": origin}).status == status
    assert ("MCP_ALLOWED_ORIGINS" in log.text) == (status == 403)


def test_a_raw_handler_has_a_loop_and_the_token(mcp, wire, era):
    async def whoami(context, params):
        await asyncio.sleep(0)
        return {"subject": get_access_token().subject, "user": mcp.authenticate().id}

    mcp.sdk_server.add_request_handler("acme/whoami", types.RequestParams, whoami)
    result = wire.request("acme/whoami").result
    assert (result["subject"], result["user"]) == ("ann", "ann")


def test_a_raw_handler_may_replace_ours_and_use_the_envelope(mcp, wire, era):
    async def call(context, params):
        if params.name == "crash":
            raise RuntimeError("private")
        return (INTERNAL_ERROR if params.name == "add" else ToolError("No.")).to_result()

    mcp.sdk_server.add_request_handler("tools/call", types.CallToolRequestParams, call)
    assert wire.call("add").error["code"] == "INTERNAL_ERROR"
    assert wire.call("other").error == {"code": "TOOL_ERROR", "message": "No.", "retryable": False}
    assert wire.call("crash").json["error"] == {"code": -32603, "message": "Internal error"}


def test_sdk_middleware_sees_whole_results_of_sync_and_async_tools(mcp, wire, era):
    @mcp.tool
    async def later(ctx: Context) -> str:
        """Wait."""
        await asyncio.sleep(0)
        return ctx.user_id

    async def shout(context, call_next):
        await asyncio.sleep(0)
        result = await call_next(context)
        return {
            **result,
            "content": [{"type": "text", "text": result["content"][0]["text"].upper()}],
        }

    mcp.sdk_server.middleware.append(shout)
    assert wire.call("add").text == '{"RESULT":3}'
    assert wire.call("later").text == "ANN"


def test_the_splice_gives_what_the_sdk_would(serve, era, tmp_path):
    async def passing(context, call_next):
        return await call_next(context)

    def keyed(key: str):
        """Do it once."""

    held, wires = [None], []
    for middleware in ([], [passing]):
        mcp = MCP(public=True)
        mcp.tool(lambda: held[0], name="give", description="Give.")
        mcp.tool(keyed, mutating=True, idempotency_key="key")
        mcp.sdk_server.middleware += middleware
        wires.append(serve(mcp, database_url=f"sqlite:///{tmp_path}/{len(wires)}.db", upgrade=True))

    @given(json_values | st.dictionaries(st.text(), json_values))
    def check(value):
        held[0] = value
        spliced, through_sdk = (wire.call("give").json for wire in wires)
        assert spliced == through_sdk
        if not isinstance(value, str):
            assert json.loads(spliced["result"]["content"][0]["text"]) == value

    check()
    once = {"name": "keyed", "arguments": {"key": str(uuid.uuid4())}}
    for params in (
        once,
        once,
        {"name": "keyed"},
        {"name": "x"},
        {"name": "give", "arguments": 2},
        {},
    ):
        spliced, through_sdk = (wire.request("tools/call", params).json for wire in wires)
        assert spliced == through_sdk
    assert wires[0].request("tools/list").json == wires[1].request("tools/list").json


@pytest.mark.parametrize("header", ["2031-01-01", "nonsense", MODERN])
@pytest.mark.parametrize(("asked", "agreed"), [("2031-01-01", HANDSHAKE), ("2025-06-18",) * 2])
def test_initialize_negotiates_whatever_its_version_header_says(mcp, serve, header, asked, agreed):
    client = {"name": "x", "version": "1"}
    params = {"protocolVersion": asked, "capabilities": {}, "clientInfo": client}
    old = Wire(serve(mcp).target, HANDSHAKE)
    answer = old.request("initialize", params, {"MCP-Protocol-Version": header})
    assert answer.result["protocolVersion"] == agreed and answer.headers["Mcp-Session-Id"]


def test_any_other_message_with_an_unknown_version_is_told_the_known_ones(wire):
    answer = wire.send(PING, {"MCP-Protocol-Version": "2031-01-01"})
    assert answer.status == 400
    assert {MODERN, HANDSHAKE} < set(answer.json["error"]["data"]["supported"])


@pytest.mark.parametrize("sends_the_header", [True, False])
@pytest.mark.parametrize(
    ("revision", "kinds"),
    [
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["text", "audio"]),
        ("2025-06-18", ["resource_link", "audio"]),
    ],
)
def test_a_client_gets_only_blocks_of_its_revision(mcp, serve, revision, kinds, sends_the_header):
    link = types.ResourceLink(name="Plan", uri="shop://plan", description="For May.")
    blocks = [link, types.AudioContent(data="AA==", mime_type="audio/wav")]
    structured = {"type": "resource_link"}
    mcp.tool(lambda: ToolResult(None, structured, blocks), name="give", description="Give.")
    messages = [{"role": "user", "content": each} for each in blocks]
    mcp.prompt(lambda: messages, name="say", description="Say.")
    old = Wire(serve(mcp).target, revision).connect()
    if not sends_the_header:
        del old.headers["MCP-Protocol-Version"]
    result = old.call("give").result
    assert [each["type"] for each in result["content"]] == kinds
    assert result["structuredContent"] == structured
    said = old.request("prompts/get", {"name": "say"}).result["messages"]
    assert [each["content"] for each in said] == result["content"]
    if kinds[0] == "text":
        assert result["content"][0]["text"] == "Plan: shop://plan\nFor May."


@pytest.mark.parametrize("stream", [False, True])
def test_a_session_that_no_longer_opens_is_a_404_where_it_is_needed(mcp, serve, db, stream):
    @mcp.tool(stream=stream, mutating=True)
    def ask(ctx: Context):
        """Ask."""
        ctx.db.execute("INSERT INTO things VALUES ('a')")
        return ctx.roots()

    wire = serve(mcp, database_url=db.url, upgrade=True)
    old = Wire(wire.target, HANDSHAKE, capabilities={}).connect()
    wire.app.secret_key = "a new key, with no fallback"
    assert list(old.tools()) == ["ask"]
    assert old.call("ask").status == old.send({"id": "q", "result": {}}).status == 404
    assert db("SELECT name FROM things") == []
    assert old.connect().call("ask").error["code"] == "CLIENT_UNSUPPORTED"


@pytest.mark.parametrize("name", ["Tenant_Id", "Tenant.Id"])
def test_a_header_parameter_that_servers_would_drop_fails_at_decoration(mcp, name):
    def route(tenant: Annotated[str, Field(json_schema_extra={"x-mcp-header": name})]):
        """Route."""

    with pytest.raises(TypeError, match="Use 'Tenant-Id'"):
        mcp.tool(route)
