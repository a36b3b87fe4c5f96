"""The batches of the revision 2025-03-26."""

import json

import pytest
from flask import abort, g, request
from hypothesis import given
from hypothesis import strategies as st

from flask_mcp import Context, ToolError
from flask_mcp.signals import call_finished
from flask_mcp.transport.batches import MAX_MESSAGES
from tests.support.strategies import json_values
from tests.support.users import load_user
from tests.support.wire import HANDSHAKE, MODERN

JSON_ONLY = {"Accept": "application/json"}
NOTIFICATION = {"method": "notifications/initialized"}


def call(id, tool, **arguments):
    return {"id": id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


def send(wire, *messages, headers=()):
    body = json.dumps([{"jsonrpc": "2.0", **each} for each in messages]).encode()
    return wire.send(body, {"MCP-Protocol-Version": None, **dict(headers)})


@pytest.fixture
def wire(mcp, serve, db):
    @mcp.tool(mutating=True)
    def keep(ctx: Context, name: str):
        """Keep a thing."""
        ctx.db.execute("INSERT INTO things VALUES (%s)", [name])
        if name == "bad":
            raise ToolError("No.")
        return name

    @mcp.tool(stream=True)
    def work(ctx: Context):
        """Work."""
        ctx.notify("info", "busy")
        return request.path

    wire = serve(mcp, database_url=db.url, upgrade=True)
    wire.finished = []

    def note(app, call):
        wire.finished.append((call.request_id, call.outcome))

    with call_finished.connected_to(note):
        yield wire


@pytest.mark.parametrize("accept", [{}, JSON_ONLY], ids=["stream", "array"])
def test_each_call_has_its_own_hooks_transaction_and_record(wire, db, adapter, accept):
    life = []

    @wire.app.before_request
    def guard():
        life.append((request.json.get("id"), g.pop("left", None)))
        g.left = "by another message"
        if request.json.get("id") == 3:
            abort(403)

    wire.app.teardown_appcontext(lambda error: life.append("end"))
    calls = [call(n, "keep", name=name) for n, name in enumerate(["a", "bad", "b", "c"])]
    answer = send(wire, *calls, NOTIFICATION, headers=accept)
    a, bad, b, c = answer.json if accept else answer.messages
    assert [each["id"] for each in (a, bad, b, c)] == [0, 1, 2, 3]
    assert [each["result"]["isError"] for each in (a, bad, b)] == [False, True, False]
    assert c["error"]["message"] == "The application refused this request."
    assert db("SELECT name FROM things ORDER BY 1") == [("a",), ("b",)]
    assert wire.finished == [(0, "ok"), (1, "TOOL_ERROR"), (2, "ok"), (3, "refused")]
    assert life == ["end", *(x for id in (0, 1, 2, 3, None) for x in ((id, None), "end"))]


def test_a_streaming_tool_sends_its_events_among_the_responses(wire):
    calls = call(1, "work"), {"id": 2, "method": "ping"}
    busy, worked, pong = send(wire, *calls).messages
    assert (busy["params"]["data"], pong["id"]) == ("busy", 2)
    assert worked["result"]["content"][0]["text"] == "/mcp"
    assert send(wire, *calls, headers=JSON_ONLY).json == [worked, pong]


def test_a_batch_without_requests_gets_only_a_status(wire):
    answer = send(wire, NOTIFICATION, NOTIFICATION)
    assert (answer.status, answer.body, answer.headers.get("Content-Type")) == (202, b"", None)
    assert send(wire, NOTIFICATION, {"id": "never asked", "result": {}}).status == 400


def test_a_token_is_checked_for_the_batch_and_for_each_call(mcp, wire):
    calls = call(1, "keep", name="a"), call(2, "keep", name="b")
    refused = send(wire, *calls, headers={"Authorization": None})
    assert refused.status == 401 and "WWW-Authenticate" in refused.headers
    assert [outcome for _, outcome in wire.finished] == ["refused", "refused"]
    wire.finished.clear()
    mcp.token_loader(lambda token: None if wire.finished else load_user(token))
    first, second = send(wire, *calls).messages
    assert "result" in first and (second["id"], "error" in second) == (2, True)


def test_a_page_from_a_hook_does_not_break_the_array(wire):
    wire.app.before_request(lambda: "<h1>Closed</h1>")
    (answer,) = send(wire, call(7, "work"), headers=JSON_ONLY).json
    assert (answer["id"], answer["error"]["code"]) == (7, -32603)


@pytest.mark.parametrize(
    ("others", "revision", "why"),
    [
        ([NOTIFICATION] * MAX_MESSAGES, None, f"from 1 to {MAX_MESSAGES} messages"),
        ([{"id": 2, "method": "initialize"}], None, "initialize"),
        ([{"id": None, "method": "ping"}], None, "The id must be"),
        ([{"jsonrpc": "1.0"}], "2025-03-26", "Each item"),
        ([], HANDSHAKE, "Only the revision 2025-03-26"),
        ([], MODERN, "Only the revision 2025-03-26"),
    ],
)
def test_nothing_of_a_bad_batch_runs(wire, db, others, revision, why):
    headers = {"MCP-Protocol-Version": revision}
    answer = send(wire, call(1, "keep", name="a"), *others, headers=headers)
    assert answer.status == 400 and why in answer.json["error"]["message"]
    assert db("SELECT name FROM things") == []


def test_any_array_is_refused_or_has_a_response_for_each_request(mcp, serve):
    wire = serve(mcp)
    messages = st.fixed_dictionaries(
        {"jsonrpc": st.just("2.0"), "method": st.sampled_from(["ping", "tools/call", "x"])},
        optional={
            "id": st.integers() | st.text(),
            "params": st.dictionaries(st.text(), json_values),
        },
    )

    @given(st.lists(messages, max_size=3) | st.lists(json_values, max_size=2))
    def check(items):
        answer = wire.send(json.dumps(items).encode(), JSON_ONLY | {"MCP-Protocol-Version": None})
        assert answer.status in (200, 202, 400)
        if answer.status == 200:
            assert [each["id"] for each in answer.json] == [x["id"] for x in items if "id" in x]

    check()
