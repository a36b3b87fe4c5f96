"""The way back to a client over HTTP."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, get_args

from mcp_types import LoggingLevel

from flask_mcp import sdk
from flask_mcp.call.asking import MissingCapability
from flask_mcp.call.invocation import Answer
from flask_mcp.definitions.errors import LibraryError, timed_out
from flask_mcp.services.deadline import Cancellation
from flask_mcp.transport import replies
from flask_mcp.transport.channel import Channel
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.parsing import is_concurrent

LEVELS: tuple[str, ...] = get_args(LoggingLevel)


class HTTPClient:
    """The `Client` of one exchange, over all of its attempts."""

    channel: Channel[bytes] | None = None
    """Set while a streaming tool runs for a client that takes its events."""
    cancellation: Cancellation | None = None
    answers: Mapping[str, Answer] = {}
    """Those that it has given so far."""
    levels: Collection[str] = LEVELS
    _progress_made = -math.inf

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.is_on_a_stream = not exchange.accepts.json

    def progress(
        self, done: float, total: float | None, message: str | None, seconds: float
    ) -> None:
        # The protocol wants progress only if it was asked for, and only if it grows.
        if self._progress_token is not None and self._progress_made < done < math.inf:
            self._progress_made = done
            params = {"progressToken": self._progress_token, "progress": float(done)}
            if total is not None and math.isfinite(total):
                params["total"] = float(total)
            if message is not None:
                params["message"] = self._exchange.requester.redactor.text(str(message))
            self._send("notifications/progress", params, seconds)

    def notify(self, level: str, message: Any, seconds: float) -> None:
        if level in self.levels and level in sdk.allowed_log_levels(
            self._exchange.version, self._exchange.meta
        ):
            params = {"level": level, "data": self._exchange.requester.redactor.value(message)}
            self._send("notifications/message", params, seconds)

    def check_can_ask(self, request: dict[str, Any]) -> None:
        if obstacle := self._obstacle_to_asking():
            message = f"This call has to ask the client something, but {obstacle}."
            raise LibraryError(message, code="CANNOT_ASK", data=obstacle)
        feature, params = request["method"].partition("/")[0], request["params"]
        declared = self._exchange.capabilities().get(feature)
        part = (
            params.get("mode", "form")
            if feature == "elicitation"
            else "tools" * ("tools" in params)
        )
        # An empty `elicitation` is older than its modes, and means forms.
        if declared is None or (part and part not in (declared or ["form"])):
            raise MissingCapability({feature: {part: {}} if part else {}})

    def _obstacle_to_asking(self) -> str | None:
        if not self._exchange.seals.has_key:
            return "the app has no SECRET_KEY"
        if self._exchange.is_modern:
            return None
        if not self._exchange.accepts.stream:
            return "the client accepts no event stream"
        if not self._exchange.runtime.mailbox().is_shared:
            return "for a client of the 2025 protocol, that needs a PostgreSQL database"
        if not is_concurrent(self._exchange.request.environ):
            return "a sync worker cannot wait for the answer. Give it gevent or threads"
        return None

    @cached_property
    def _progress_token(self) -> Any:
        return sdk.progress_token_from_params(self._exchange.params)

    def _send(self, method: str, params: dict[str, Any], seconds: float) -> None:
        channel = self.channel
        if channel is None:
            return
        event = replies.frame(replies.notification(method, params))
        if not channel.put(event, seconds) and not channel.is_closed:
            raise timed_out()
