"""Tell subscribers, on every worker, that something has changed."""

from functools import partial
from typing import Any

from flask_mcp.call.context import active_context
from flask_mcp.call.runtime import Runtime


def topic(runtime: Runtime) -> str:
    return f"changes of {runtime.server.name}"


def announce(runtime: Runtime, change: dict[str, Any]) -> None:
    if not runtime.server.subscriptions:
        runtime.say_once("mcp.announce() does nothing without MCP(..., subscriptions=True).")
        return
    post = partial(runtime.mailbox().post, topic(runtime), change)
    if (context := active_context.get(None)) is not None:
        context.on_commit(post)
    else:
        post()
