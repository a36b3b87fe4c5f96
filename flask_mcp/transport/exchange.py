"""One admitted request, and the way back to its client."""

import math
import secrets
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, Protocol, TypeVar, get_args

from mcp_types import CLIENT_CAPABILITIES_META_KEY, LoggingLevel
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from werkzeug.datastructures import Headers
from werkzeug.wrappers import Request

from flask_mcp import sdk
from flask_mcp.call.asking import MissingCapability
from flask_mcp.call.runtime import Runtime
from flask_mcp.call.scope import Scope
from flask_mcp.definitions.errors import LibraryError, timed_out
from flask_mcp.definitions.users import Caller
from flask_mcp.definitions.values.encoding import digest
from flask_mcp.transport import replies
from flask_mcp.transport.auth.seals import Seals
from flask_mcp.transport.channel import Channel
from flask_mcp.transport.parsing import Accepts, is_concurrent

T = TypeVar("T")

LEVELS: tuple[str, ...] = get_args(LoggingLevel)

_CONVERSATION_LIFETIME = 90 * 24 * 3600
_FEATURES = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ()}


class Passage(Protocol):
    """A request's way through the host app: its token loader, its hooks and its teardown."""

    def end(self) -> None:
        """Tear the request down now, so that it holds nothing while we wait for the client."""

    def again(self, exchange: "Exchange", work: Callable[[], T]) -> T:
        """Run `work` as the view of a new request like this one. Raises the app's `Refusal`."""


class Exchange(Scope):
    channel: Channel[bytes] | None = None
    """Set while a streaming tool runs for a client that takes its events."""
    encoded: bytes | None = None
    """The result of one of our own handlers, to be spliced into the response."""
    listening: Any = None
    """What a `subscriptions/listen` asked for, once the kernel has validated it."""
    passage: "Passage"
    may_splice = False
    levels: Collection[str] = LEVELS
    _progress_made = -math.inf

    def __init__(
        self,
        runtime: Runtime,
        seals: Seals,
        request: Request,
        caller: Caller,
        message: dict[str, Any],
        version: str,
        accepts: Accepts,
    ) -> None:
        session_id = request.environ.get("HTTP_X_SESSION_ID") or None
        super().__init__(caller, session_id, message.get("id"), runtime.logger)
        self.runtime = runtime
        self.seals = seals
        self.request = request
        self.message = message
        self.method: str | None = message.get("method")
        self.params: dict[str, Any] = message.get("params") or {}
        self.version = version
        self.is_modern = version in MODERN_PROTOCOL_VERSIONS
        self.accepts = accepts

    @property
    def headers(self) -> Headers:
        return self.request.headers

    @property
    def conversation_id(self) -> str | None:
        """A 2025 client's `Mcp-Session-Id`."""
        session: str | None = self.request.environ.get("HTTP_MCP_SESSION_ID")
        return None if self.is_modern else session

    def topic(self, *parts: Any) -> str:
        """A mailbox topic that only this user, in this session, can name."""
        return digest(*self.caller.identity, self.conversation_id, *parts)

    def new_conversation(self) -> str:
        """A session id that holds what `initialize` declared, so that no worker has to."""
        if not self.seals.has_key:
            return secrets.token_urlsafe(24)
        declared = self.params["capabilities"]
        kept: dict[str, Any] = {
            name: {part: {} for part in parts if part in declared[name]}
            for name, parts in _FEATURES.items()
            if isinstance(declared.get(name), dict)
        }
        return self.seals.seal(kept, ["session", *self.caller.identity], _CONVERSATION_LIFETIME)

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
                params["message"] = self.redactor.text(str(message))
            self._send("notifications/progress", params, seconds)

    def notify(self, level: str, message: Any, seconds: float) -> None:
        if level in self.levels and level in sdk.allowed_log_levels(self.version, self._meta):
            params = {"level": level, "data": self.redactor.value(message)}
            self._send("notifications/message", params, seconds)

    def check_can_ask(self, request: dict[str, Any]) -> None:
        if obstacle := self._obstacle_to_asking():
            message = f"This call has to ask the client something, but {obstacle}."
            raise LibraryError(message, code="CANNOT_ASK", data=obstacle)
        feature, params = request["method"].partition("/")[0], request["params"]
        declared = self._capabilities().get(feature)
        part = (
            params.get("mode", "form")
            if feature == "elicitation"
            else "tools" * ("tools" in params)
        )
        # An empty `elicitation` is older than its modes, and means forms.
        if declared is None or (part and part not in (declared or ["form"])):
            raise MissingCapability({feature: {part: {}} if part else {}})

    def _obstacle_to_asking(self) -> str | None:
        if not self.seals.has_key:
            return "the app has no SECRET_KEY"
        if self.is_modern:
            return None
        if not self.accepts.stream:
            return "the client accepts no event stream"
        if not self.runtime.mailbox().is_shared:
            return "for a client of the 2025 protocol, that needs a PostgreSQL database"
        if not is_concurrent(self.request.environ):
            return "a sync worker cannot wait for the answer. Give it gevent or threads"
        return None

    def _capabilities(self) -> dict[str, Any]:
        if self.is_modern:
            return dict(self._meta[CLIENT_CAPABILITIES_META_KEY])
        return self.seals.open(self.conversation_id or "", ["session", *self.caller.identity]) or {}

    @property
    def _meta(self) -> dict[str, Any]:
        return self.params.get("_meta") or {}

    @cached_property
    def _progress_token(self) -> Any:
        return sdk.progress_token_from_params(self.params)

    def _send(self, method: str, params: dict[str, Any], seconds: float) -> None:
        channel = self.channel
        if channel is None:
            return
        event = replies.frame(replies.notification(method, params))
        if not channel.put(event, seconds) and not channel.is_closed:
            raise timed_out()
