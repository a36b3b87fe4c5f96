"""Tell subscribers, on every worker, that something has changed."""

from functools import partial
from typing import Any

from flask_mcp.call.runtime import Runtime
from flask_mcp.services.database.work import Message, active_work


def topic(runtime: Runtime) -> str:
    return f"changes of {runtime.server.name}"


def announce(runtime: Runtime, change: dict[str, Any]) -> None:
    if not runtime.server.subscriptions:
        runtime.say_once("mcp.announce() does nothing without MCP(..., subscriptions=True).")
        return
    mailbox = runtime.mailbox()
    post = partial(mailbox.post, topic(runtime), change)
    if (work := active_work.get()) is not None and not work.has_committed:
        work.on_commit(Message(partial(mailbox.store, topic(runtime), change, None), post))
    else:
        post()
