"""The way back to a client over HTTP."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, get_args

from mcp_types import LoggingLevel

from flask_mcp import sdk
from flask_mcp.call.asking import cannot_ask, check_supports
from flask_mcp.call.invocation import Answer
from flask_mcp.definitions.errors import timed_out
from flask_mcp.services.deadline import Cancellation
from flask_mcp.transport import replies
from flask_mcp.transport.channel import Channel
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.parsing import is_concurrent

LEVELS: tuple[str, ...] = get_args(LoggingLevel)


class HTTPClient:
    """Sends a call's progress and messages, and knows which questions its client can take."""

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
        if (event := self.progress_event(done, total, message)) is not None:
            self._put(event, seconds)

    def progress_event(self, done: float, total: float | None, message: str | None) -> bytes | None:
        # The protocol wants progress only if it was asked for, and only if it grows.
        if (
            self._progress_token is None
            or done is None
            or not self._progress_made < done < math.inf
        ):
            return None
        self._progress_made = done
        params = {"progressToken": self._progress_token, "progress": float(done)}
        if total is not None and math.isfinite(total):
            params["total"] = float(total)
        if message is not None:
            params["message"] = self._exchange.requester.redactor.text(str(message))
        return replies.frame(replies.notification("notifications/progress", params))

    def notify(self, level: str, message: Any, seconds: float) -> None:
        if level in self.levels and level in sdk.allowed_log_levels(
            self._exchange.version, self._exchange.meta
        ):
            params = {"level": level, "data": self._exchange.requester.redactor.value(message)}
            self._put(replies.frame(replies.notification("notifications/message", params)), seconds)

    def check_can_ask(self, request: dict[str, Any]) -> None:
        if obstacle := self._obstacle_to_asking():
            raise cannot_ask(obstacle)
        check_supports(request, self._exchange.capabilities())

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

    def _put(self, event: bytes, seconds: float) -> None:
        channel = self.channel
        if channel is not None and not channel.put(event, seconds) and not channel.is_closed:
            raise timed_out()
