"""One admitted request."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

from mcp_types import CLIENT_CAPABILITIES_META_KEY
from mcp_types.version import (
    HANDSHAKE_PROTOCOL_VERSIONS,
    LATEST_HANDSHAKE_VERSION,
    MODERN_PROTOCOL_VERSIONS,
)
from werkzeug.wrappers import Request

from flask_mcp.call import records
from flask_mcp.call.invocation import Answer, Invocation, Outcome
from flask_mcp.call.requester import Requester
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.operations import Kind
from flask_mcp.definitions.values.encoding import digest
from flask_mcp.transport.auth.seals import Seals
from flask_mcp.transport.parsing import Accepts

T = TypeVar("T")

ON_OUTCOME = "flask_mcp.on_outcome"
"""A key of the WSGI environ, where the test client leaves a function to be given the outcome."""

_CONVERSATION_LIFETIME = 90 * 24 * 3600
_FEATURES = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ()}


class ConversationLost(LibraryError):
    """The call needs what a 2025 client declared, but its session id no longer opens.

    Over HTTP this is a 404, which tells the client to initialize again.
    """

    def __init__(self) -> None:
        super().__init__("This session has ended. Start a new one.", code="SESSION_EXPIRED")


class Passage(Protocol):
    """A request's way through the host app: its token loader, its hooks and its teardown."""

    def end(self) -> None:
        """Tear the request down now, so that it holds nothing while we wait for the client."""

    def again(self, exchange: "Exchange", work: Callable[[], T]) -> T:
        """Run `work` as the view of a new request like this one. Raises the app's `Refusal`."""


class Exchange:
    """A message, the HTTP request that brought it, and who sent it."""

    passage: Passage
    is_finished = False
    """Whether the end of its call has been reported."""

    def __init__(
        self,
        runtime: Runtime,
        seals: Seals,
        request: Request,
        requester: Requester,
        message: dict[str, Any],
        version: str,
        accepts: Accepts,
    ) -> None:
        self.runtime = runtime
        self.seals = seals
        self.request = request
        self.requester = requester
        self.message = message
        self.request_id = requester.request_id
        self.method: str | None = message.get("method")
        self.params: dict[str, Any] = message.get("params") or {}
        self.version = version
        self.is_modern = version in MODERN_PROTOCOL_VERSIONS
        self.accepts = accepts

    @property
    def meta(self) -> dict[str, Any]:
        return self.params.get("_meta") or {}

    @property
    def conversation_id(self) -> str | None:
        """What ties a 2025 client's requests together: its `Mcp-Session-Id`."""
        given: str | None = self.request.environ.get("HTTP_MCP_SESSION_ID")
        return None if self.is_modern else given

    def topic(self, *parts: Any) -> str:
        """A mailbox topic that only this user, in this conversation, can name."""
        return digest(*self.requester.caller.identity, self.conversation_id, *parts)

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
        asked = self.params["protocolVersion"]
        kept["revision"] = (
            asked if asked in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
        )
        return self.seals.seal(kept, self._this_user(), _CONVERSATION_LIFETIME)

    def capabilities(self) -> dict[str, Any]:
        if self.is_modern:
            declared = self.meta[CLIENT_CAPABILITIES_META_KEY]  # The SDK checks none for `tasks/`.
            return dict(declared) if isinstance(declared, dict) else {}
        if self.has_lost_its_conversation():
            raise ConversationLost
        return self._declared() or {}

    def has_lost_its_conversation(self) -> bool:
        """Whether it has a session id that has expired, or is of another key or another user."""
        return bool(self.conversation_id) and self.seals.has_key and self._declared() is None

    def agreed_revision(self) -> str:
        """For a client that leaves out the version header, its session id still tells."""
        if self.request.environ.get("HTTP_MCP_PROTOCOL_VERSION"):
            return self.version
        revision: str = (self._declared() or {}).get("revision", self.version)
        return revision

    def _declared(self) -> dict[str, Any] | None:
        sealed = self.conversation_id or ""
        declared: dict[str, Any] | None = self.seals.open(sealed, self._this_user())
        return declared

    def _this_user(self) -> list[str]:
        return ["session", *self.requester.caller.identity]

    def invocation(
        self, kind: Kind, name: str, arguments: dict[str, Any], answers: Mapping[str, Answer]
    ) -> Invocation:
        caller = self.requester.caller
        return Invocation(
            kind, name, arguments, self.params, answers, caller.user_id, caller.tenant
        )

    def finish(self, invocation: Invocation, outcome: Outcome) -> None:
        """Report the end of the call, once, however many attempts it took."""
        if not self.is_finished:
            self.is_finished = True
            records.finish(
                records.Ending(self.runtime, invocation, self.requester, outcome, self.version)
            )
            if on_outcome := self.request.environ.get(ON_OUTCOME):
                on_outcome(outcome)
