"""Tell subscribers, on every worker, that something has changed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from flask_mcp.call.feature import Feature
from flask_mcp.services.database.work import Message, active_work


class Announcements(Feature):
    name = "announcements"

    @property
    def topic(self) -> str:
        return f"changes of {self.runtime.server.name}"

    def announce(self, change: dict[str, Any]) -> None:
        runtime = self.runtime
        if not runtime.server.subscriptions:
            runtime.say_once("mcp.announce() does nothing without MCP(..., subscriptions=True).")
            return
        mailbox = runtime.mailbox()
        post = partial(mailbox.post, self.topic, change)
        if (work := active_work.get()) is not None and not work.has_committed:
            work.on_commit(Message(partial(mailbox.store, self.topic, change, None), post))
        else:
            post()

    def warnings(self) -> Iterator[str]:
        if self.runtime.server.subscriptions and not self.runtime.database.is_home_postgres:
            yield "Without PostgreSQL, an announcement reaches only its own worker's listeners."
