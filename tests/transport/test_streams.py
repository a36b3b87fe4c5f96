"""Streams within one process. `test_workers.py` has them on real servers."""

import gc
import threading

import pytest
from flask import g, has_request_context, request

from flask_mcp import Context, ToolError, current_context
from flask_mcp.transport.channel import CAPACITY
from tests.support.processes import eventually
from tests.support.wire import HANDSHAKE, MODERN, Wire

LOG_LEVEL = "io.modelcontextprotocol/logLevel"


@pytest.fixture
def wire(mcp, serve, adapter):
    def deep_inside():
        current_context.progress(1, 2, "half")
        current_context.progress(1, 2, "no further")
        current_context.notify("debug", "small")
        current_context.notify("error", {"big": True})

    @mcp.tool(stream=True)
    def work(fail: bool = False):
        """Work."""
        deep_inside()
        if fail:
            raise ToolError("No.")
        return "done"

    mcp.tool(deep_inside, name="plain", description="Plain.")
    return serve(mcp, heartbeat=0.02)


def test_a_stream_has_its_status_before_the_server_asks_for_a_chunk(wire):
    """WSGI would allow it later, but Granian does not."""
    app, started = wire.target, []

    def server(environ, start_response):
        body = app(environ, lambda *head: started.append(head))
        start_response(*started[0])
        return body

    assert wire.at(server).call("work").value == "done"


def params(answer):
    return [message["params"] for message in answer.messages[:-1]]


def test_events_come_before_the_result(wire, era):
    answer = wire.request("tools/call", {"name": "work"}, meta={LOG_LEVEL: "debug"})
    assert params(answer) == [
        {"progressToken": "p", "progress": 1, "total": 2, "message": "half"},
        {"level": "debug", "data": "small"},
        {"level": "error", "data": {"big": True}},
    ]
    assert answer.value == "done" and wire.call("work", fail=True).error["message"] == "No."


def test_only_what_the_client_asked_for_is_sent(wire):
    message, routing = wire.message("tools/call", {"name": "work"})
    del message["params"]["_meta"]["progressToken"]
    assert params(wire.send(message, routing)) == []
    errors = wire.request("tools/call", {"name": "work"}, meta={LOG_LEVEL: "warning"})
    assert [each.get("level") for each in params(errors)] == [None, "error"]
    old = Wire(wire.target, HANDSHAKE).connect()
    assert old.request("logging/setLevel", {"level": "warning"}).result == {}
    assert [each.get("level") for each in params(old.call("work"))] == [None, "error"]


def test_a_json_client_gets_the_result_alone(wire, era):
    answer = wire.request("tools/call", {"name": "work"}, {"Accept": "application/json"})
    assert not answer.is_stream and answer.value == "done"


def test_progress_in_a_plain_tool_logs_the_fix_once(wire, log):
    assert not any(wire.call("plain").is_stream for _ in range(2))
    assert (
        log.text.count("ctx.progress() does nothing in plain. It needs @mcp.tool(stream=True)") == 1
    )


@pytest.fixture
def gated(mcp, wire):
    """A tool that waits to be let on, and a record of its request's life."""
    wire.life, wire.go_on = [], threading.Event()
    wire.app.before_request(
        lambda: wire.life.append(g.pop("left", "begin")) or (g.setdefault("left", "stale") and None)
    )
    wire.app.teardown_request(lambda error: wire.life.append("request ends"))
    wire.app.teardown_appcontext(lambda error: wire.life.append("app ends"))

    @mcp.tool(stream=True)
    def gate(ctx: Context):
        """Wait."""
        ctx.progress(1)
        wire.go_on.wait(30)
        wire.life.append(f"{g.mcp_user.id} at {request.path}")

    return wire


WHOLE_LIFE = ["begin", "ann at /mcp", "request ends", "app ends"]


def test_teardown_runs_once_after_the_tool(gated, era):
    stream = gated.call("gate")
    assert stream.next() and stream.next(heartbeats=True) == {}
    assert gated.life == ["begin"] and not has_request_context()
    gated.go_on.set()
    assert stream.value == "null" and gated.life == WHOLE_LIFE


def test_a_response_that_is_never_closed_still_ends_and_leaks_nothing(gated, era):
    stream = gated.call("gate")
    stream.next()
    gated.call("plain")
    assert gated.life == ["begin", "begin", "request ends", "app ends"]
    del stream, gated.life[1:]
    gc.collect()
    gated.go_on.set()
    eventually(lambda: gated.life == WHOLE_LIFE)


@pytest.mark.parametrize("era", [MODERN])
def test_a_slow_reader_holds_the_tool_back_and_a_hang_up_stops_it(mcp, wire, era):
    sent = []

    @mcp.tool(stream=True)
    def flood(ctx: Context):
        """Send without end."""
        while True:
            try:
                sent.append(ctx.progress(len(sent)))
            except Exception:
                sent.append("swallowed")

    with wire.call("flood") as stream:
        stream.next()
        eventually(lambda: len(sent) >= CAPACITY)
        wire.call("work").messages  # noqa: B018
        assert len(sent) <= 2 * CAPACITY + 1
    assert "swallowed" not in sent
