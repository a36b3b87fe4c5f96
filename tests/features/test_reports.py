"""Each call's end is told once: to the signal, the metrics, error trackers and the test client."""

import dataclasses
import subprocess
import sys
from contextlib import contextmanager

import pytest
from flask import got_request_exception
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from pydantic import BaseModel, SecretStr

from flask_mcp import MCP, Context, ToolError, User
from flask_mcp.signals import call_finished
from tests.support.processes import environment
from tests.support.users import load_user
from tests.support.wire import HANDSHAKE, Wire


class Sure(BaseModel):
    sure: bool


class Login(BaseModel):
    name: str
    password: SecretStr | None = None


@pytest.fixture
def mcp():
    mcp = MCP(name="test", subscriptions=True)
    mcp.token_loader(load_user)

    @mcp.tool
    @mcp.tool(name="streamed", stream=True)
    @mcp.tool(name="guarded", stream=True, scopes=["admin"])
    @mcp.tool(name="limited", rate_limit="1/hour")
    def divide(by: int = 1) -> float:
        """Divide."""
        if by < 0:
            raise ToolError("No.", code="NEGATIVE")
        return 1 / by

    @mcp.tool(mutating=True, idempotency_key="key")
    def pay(key: str) -> str:
        """Pay."""
        mcp.announce("box://1")
        return "paid"

    @mcp.tool
    def ask(ctx: Context) -> bool:
        """Ask."""
        return ctx.elicit("Sure?", Sure).sure

    @mcp.resource("box://{id}")
    def box(id: int) -> str:
        """A box."""
        return "letters"

    return mcp


@pytest.fixture
def wire(mcp, serve, db):
    return serve(mcp, database_url=db.url, upgrade=True, heartbeat=0.02)


@pytest.fixture
def calls(wire):
    calls = []
    with call_finished.connected_to(lambda app, call: calls.append(call), wire.app):
        yield calls


def test_each_call_sends_one_signal_whatever_comes_of_it(wire, calls, era, log):
    wire = wire.as_user("7@acme")
    for name, arguments in [
        ("divide", {}),
        ("divide", {"by": 0}),
        ("streamed", {"by": -1}),
        ("divide", {"by": "x"}),
        ("guarded", {}),
        ("unknown", {}),
        *[("limited", {})] * 2,
        *[("pay", {"key": "1"})] * 2,
    ]:
        assert wire.call(name, **arguments).json
    wire.request("resources/read", {"uri": "box://1"}), wire.request("tools/list")
    Wire(wire.target, era, token="bad").call("divide")
    assert [(call.name, call.outcome) for call in calls] == [
        ("divide", "ok"),
        ("divide", "INTERNAL_ERROR"),
        ("streamed", "NEGATIVE"),
        ("divide", "INVALID_PARAMS"),
        ("guarded", "INSUFFICIENT_SCOPE"),
        ("unknown", "refused"),
        ("limited", "ok"),
        ("limited", "RATE_LIMITED"),
        ("pay", "ok"),
        ("pay", "replayed"),
        ("box://{id}", "ok"),
        ("divide", "refused"),
    ]
    assert [record.outcome for record in log.records] == [call.outcome for call in calls]
    assert {(call.user_id, call.tenant, call.origin) for call in calls[:-1]} == {
        ("7", "acme", "http")
    }
    with pytest.raises(dataclasses.FrozenInstanceError):
        calls[0].outcome = "forged"


def test_a_hooks_refusal_is_a_call_and_each_interface_has_its_origin(mcp, wire, calls):
    refusals = iter([("Closed.", 403), None, None])
    wire.app.before_request(lambda: next(refusals))
    wire.call("divide")
    mcp.test_client(wire.app, User(1)).call("divide"), wire.cli("call", "divide", "--user", "1")
    told = [(call.outcome, call.origin) for call in calls]
    assert told == [("refused", "http"), ("ok", "test"), ("ok", "cli")]


@pytest.mark.parametrize("era", [HANDSHAKE])
def test_two_attempts_of_a_2025_call_are_one_call(wire, calls, era):
    answer = wire.connect().call("ask")
    wire.send(
        {"id": answer.next()["id"], "result": {"action": "accept", "content": {"sure": True}}}
    )
    assert answer.value == {"result": True}
    with wire.call("ask") as abandoned:
        abandoned.next()
    assert [call.outcome for call in calls] == ["ok", "cancelled"]


def test_a_permission_probe_is_no_call(wire, calls):
    wanted = {"notifications": {"resourceSubscriptions": ["box://1"]}}
    with wire.request("subscriptions/listen", wanted) as stream:
        stream.next(), wire.call("pay", key="1")
        assert stream.next()["params"]["uri"] == "box://1"
    assert [call.name for call in calls] == ["pay"]


def test_a_receiver_that_fails_harms_neither_the_call_nor_the_others(wire, calls, log):
    with call_finished.connected_to(lambda app, call: 1 / 0):
        assert wire.call("divide").value == {"result": 1.0}
    assert len(calls) == 1 and "ZeroDivisionError" in log.text


def test_arguments_are_kept_only_when_asked_and_without_secrets(mcp, wire, calls):
    @mcp.tool(log_arguments=True)
    @mcp.tool(name="discreet")
    def log_in(logins: list[Login], note: str = "") -> None:
        """Log in."""

    login = {"name": "ann", "password": "private"}
    wire.call("discreet", logins=[login]), wire.call("log_in", logins=[login], note="token-of-ann")
    wire.call("log_in", logins='[{"name": "ann", "password": "private"}]')
    hidden = [{"name": "ann", "password": "[redacted]"}]
    expected = [None, {"logins": hidden, "note": "[redacted]"}, {"logins": hidden}]
    assert [call.arguments for call in calls] == expected


def test_a_secret_in_a_tuple_or_a_dict_is_not_kept(mcp, wire, calls):
    @mcp.tool(log_arguments=True)
    def log_in(login: tuple[str, SecretStr], keys: dict[str, SecretStr]) -> None:
        """Log in."""

    wire.call("log_in", login=["ann", "private"], keys={"a": "private"})
    wire.call("log_in", login='["ann", "private"]', keys='{"a": "private"}')
    hidden = {"login": ["ann", "[redacted]"], "keys": {"a": "[redacted]"}}
    assert [call.arguments for call in calls] == [hidden] * 2


def test_hooks_get_the_validated_arguments(mcp, wire):
    seen = []

    @mcp.around_call
    @contextmanager
    def look(ctx):
        seen.append(ctx.arguments)
        yield

    mcp.tool(lambda login: None, name="whole", description="T.", input=Login)
    wire.call("divide", by="2"), wire.call("whole", name="ann")
    assert wire.call("divide", by="x").error["code"] == "INVALID_PARAMS"
    assert seen == [{"by": 2}, {"name": "ann", "password": None}]


def test_metrics_follow_the_conventions(wire, monkeypatch, era):
    provider = MeterProvider([reader := InMemoryMetricReader()])
    wire.call("divide")  # before there is a provider
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)
    wire.call("divide"), wire.call("divide"), wire.call("divide", by=0), wire.call("made up")
    (metric,) = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert (metric.name, metric.unit) == ("mcp.server.operation.duration", "s")
    points = [(each.attributes, each.count) for each in metric.data.data_points]
    assert {(a["mcp.method.name"], a["mcp.protocol.version"]) for a, _ in points[:2]} == {
        ("tools/call", era)
    }
    assert [(a.get("gen_ai.tool.name"), a.get("error.type"), count) for a, count in points] == [
        ("divide", None, 2),
        ("divide", "tool_error", 1),
        (None, "-32602", 1),
    ]


@pytest.mark.parametrize("name", ["divide", "streamed"])
def test_only_an_unexpected_exception_reaches_error_trackers(mcp, wire, name):
    mcp.tool(lambda: {}["token-of-ann"], name="leaky", description="T.")
    seen = []
    with got_request_exception.connected_to(lambda app, exception, **_: seen.append(exception)):
        assert wire.call(name, by=-1).error and wire.call(name, by=0).error
        assert wire.call("leaky").error
    assert [type(each) for each in seen] == [ZeroDivisionError]


def test_the_test_client_has_the_exception(mcp, wire):
    client = mcp.test_client(wire.app, User(1))
    assert client.call("divide").exception is None
    assert isinstance(client.call("streamed", by=0).exception, ZeroDivisionError)
    assert client.call("divide", by=-1).exception.code == "NEGATIVE"


IN_DEBUG = """
import flask, flask_mcp
app = flask.Flask("x")
app.debug = True
mcp = flask_mcp.MCP(app)

@mcp.tool
def crash(text: str):
    "Crash."
    raise ValueError(text)

mcp.test_client(app, flask_mcp.User("a\\nb")).call("crash", text="\\x1b[2J\\nERROR forged")
"""


def test_in_debug_mode_a_traceback_is_readable_and_forges_nothing():
    command = [sys.executable, "-c", IN_DEBUG]
    output = subprocess.run(command, env=environment(), capture_output=True, text=True).stderr
    first, *trace = output.splitlines()
    assert "ERROR tool crash: INTERNAL_ERROR" in first and r"user='a\nb'" in first
    assert trace[0] == "  Traceback (most recent call last):"
    assert trace[-2:] == [r"  ValueError: \x1b[2J", "  ERROR forged"]
