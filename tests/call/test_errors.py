"""What the agent is told of a failure, and what the log is."""

import asyncio
import gc
import json
import logging
import subprocess
import sys
import time
import weakref
from contextlib import contextmanager

import pytest
from flask import abort, request

from flask_mcp import MCP, Context, ToolError
from tests.support.processes import environment


@pytest.fixture
def fail(mcp, serve):
    held = []

    @mcp.tool
    def failing(word: str):
        """Fail."""
        if callable(held[-1]):
            held[-1]()
        raise held[-1]

    wire = serve(mcp).as_user("ann@acme")
    wire.headers["X-Session-Id"] = "s1"

    def fail(error):
        held.append(error)
        return wire.call("failing", word="an argument").error

    return fail


def test_details_go_to_the_agent_and_data_and_cause_to_the_log(fail, log, era):
    error = ToolError(
        "Sold an argument.", code="GONE", retryable=True, details={"n": 1}, data={"row": 9}
    )
    error.__cause__ = KeyError("the cause")
    assert fail(error) == {
        "code": "GONE",
        "message": "Sold an argument.",
        "retryable": True,
        "details": {"n": 1},
    }
    (record,) = log.records
    assert (record.levelname, record.outcome, record.data) == ("INFO", "GONE", {"row": 9})
    assert (record.tool, record.user, record.tenant) == ("failing", "ann", "acme")
    assert (record.session_id, record.request_id) == ("s1", 1) and record.duration_ms >= 0
    assert "the cause" in log.text and "an argument" not in log.text + str(vars(record))


def test_severity_error_logs_at_error(fail, log):
    assert fail(ToolError("Bad.", severity="error")) == {
        "code": "TOOL_ERROR",
        "message": "Bad.",
        "retryable": False,
    }
    assert [record.levelname for record in log.records] == ["ERROR"]


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("private"),
        lambda: abort(500, "private"),
        ToolError("private", details=object()),
    ],
)
def test_anything_else_is_redacted(fail, log, error):
    envelope = fail(error)
    assert envelope["code"] == "INTERNAL_ERROR" and "private" not in str(envelope)
    assert [record.levelname for record in log.records] == ["ERROR"] and "Traceback" in log.text


def test_a_tool_that_exits_ends_only_its_own_call(mcp, serve, log):
    @mcp.tool
    async def later():
        """Exit."""
        sys.exit(2)

    mcp.tool(lambda: sys.exit(2), name="now", description="Exit.")
    wire = serve(mcp)
    assert [wire.call(name).error["code"] for name in ("now", "later")] == ["INTERNAL_ERROR"] * 2
    assert log.text.count("RuntimeError: The tool called sys.exit()") == 2


def test_a_4xx_abort_is_an_envelope(fail):
    assert fail(lambda: abort(404, "No such order.")) == {
        "code": "NOT_FOUND",
        "message": "No such order.",
        "retryable": False,
    }
    assert fail(lambda: abort(429))["retryable"]


def test_handlers_go_from_the_nearest_class_outwards(mcp, fail, log):
    mcp.errorhandler(LookupError)(lambda error: ToolError("Missing.", code="LOOKUP"))
    mcp.errorhandler(KeyError)(lambda error: ToolError("Key.", code="KEY") if error.args else None)
    mcp.errorhandler(ValueError)(lambda error: 1 / 0)
    mcp.errorhandler(Exception)(lambda error: ToolError("Other.", code="OTHER"))
    errors = [KeyError(1), KeyError(), IndexError(), OSError(), lambda: abort(403), ValueError()]
    codes = ["KEY", "LOOKUP", "LOOKUP", "OTHER", "FORBIDDEN", "INTERNAL_ERROR"]
    assert [fail(error)["code"] for error in errors] == codes
    assert "ZeroDivisionError" in log.text


def test_a_tool_logs_with_the_fields_of_its_call(serve, log):
    mcp = MCP(public=True, logger=logging.getLogger("own"))

    @mcp.tool
    def chatty(ctx: Context):
        """Log."""
        ctx.log("found", 3, "100%", name="x", user="forged")
        ctx.logger.warning("%s left", 2, extra={"shelf": 4})

    serve(mcp).call("chatty")
    first, second, last = log.records
    assert (first.message, first.name_, first.user, first.funcName) == (
        "found 3 100%",
        "x",
        None,
        "chatty",
    )
    assert (second.message, second.shelf, second.funcName) == ("2 left", 4, "chatty")
    assert {(each.name, each.tool) for each in log.records} == {
        ("own", "chatty")
    } and last.outcome == "ok"


def test_refused_calls_are_logged_once_each(mcp, serve, log):
    mcp.tool(lambda: "", name="guarded", description="T.", scopes=["a"])
    wire = serve(mcp)
    wire.call("guarded"), wire.call("unknown")
    assert [(each.tool, each.user, each.outcome) for each in log.records] == [
        ("guarded", "ann", "INSUFFICIENT_SCOPE"),
        ("unknown", "ann", "refused"),
    ]


SCRIPT = """
import logging, flask, flask_mcp
app = flask.Flask("x")
mcp = flask_mcp.MCP(app)
mcp.tool(lambda: 1 / 0, name="t", description="T.")
{}
mcp.test_client(app, flask_mcp.User("a\\nb")).call("t")
"""


def run(setup):
    command = [sys.executable, "-c", SCRIPT.format(setup)]
    return subprocess.run(
        command, env=environment(), capture_output=True, text=True, check=True
    ).stderr


def test_output_is_json_unless_the_app_has_set_up_logging():
    record = json.loads(run(""))
    assert (record["level"], record["user"], record["outcome"]) == (
        "ERROR",
        "a\nb",
        "INTERNAL_ERROR",
    )
    assert "ZeroDivisionError" in record["exc_info"]
    assert run("logging.basicConfig()").startswith(
        "ERROR:flask_mcp:tool t: INTERNAL_ERROR\nTraceback"
    )


def test_around_call_sees_the_outcome_but_cannot_change_it(mcp, serve, log):
    seen = []

    @mcp.around_call
    @contextmanager
    def audit(ctx):
        try:
            yield
        except Exception as error:
            seen.append((ctx.name, type(error).__name__))
        else:
            raise RuntimeError("the audit failed")

    @mcp.tool
    def divide(by: int) -> float:
        """Divide."""
        return 1 / by

    wire = serve(mcp)
    assert wire.call("divide", by=0).error["code"] == "INTERNAL_ERROR"
    assert wire.call("divide", by=2).value == {"result": 0.5}
    assert seen == [("divide", "ZeroDivisionError")] and "the audit failed" in log.text


def test_tools_that_overrun_time_out(mcp, serve):
    @mcp.tool(timeout=0.05)
    async def waits():
        """Wait."""
        await asyncio.sleep(600)

    mcp.tool(lambda: time.sleep(0.2), name="sleeps", description="Sleep.")
    wire = serve(mcp, timeout=0.05)
    for name in ("waits", "sleeps"):
        assert wire.call(name).error.items() >= {"code": "TIMEOUT", "retryable": True}.items()


@pytest.mark.parametrize("arguments", [{"by": 1}, {"by": 0}, {"by": "x"}])
def test_a_request_is_freed_without_the_garbage_collector(mcp, serve, arguments, monkeypatch):
    requests = []
    monkeypatch.setattr(logging.getLogger("flask_mcp"), "disabled", True)  # pytest keeps records

    @mcp.around_call
    @contextmanager
    def watch(ctx):
        requests.append(weakref.ref(request._get_current_object()))
        yield

    @mcp.tool
    def divide(ctx: Context, by: int) -> float:
        """Divide."""
        return 1 / by

    wire = serve(mcp)
    gc.disable()
    try:
        wire.call("divide", **arguments)
        assert [each() for each in requests] == [None]
    finally:
        gc.enable()
