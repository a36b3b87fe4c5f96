"""`ctx`: all that a tool may know and use."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, Unpack, cast, get_args, overload

import httpx2
import mcp_types as types
from pydantic import BaseModel
from typing_extensions import TypeVar
from werkzeug.local import LocalProxy

from flask_mcp.call.asking import Asker, Form, Question
from flask_mcp.call.state import Call
from flask_mcp.concurrency import on_the_hub
from flask_mcp.definitions.schemas.signatures import Injected
from flask_mcp.services.egress import replies
from flask_mcp.services.egress.fetcher import FetchOptions

if TYPE_CHECKING:
    from psycopg2.extensions import connection

    from flask_mcp.features.knowledge.access import Knowledge

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)
UserType = TypeVar("UserType", default=Any)


class Context(Injected, Generic[UserType]):
    """The call in progress: who makes it, its transaction, and the way back to the client.

    A tool gets it through any parameter of this type, by custom named `ctx`. Helpers reach it as
    `current_context`. `Context[MyUser]` gives `user` that type.
    """

    __slots__ = ("_call",)

    def __init__(self, call: Call) -> None:
        self._call = call

    @property
    def name(self) -> str:
        """The name of the tool or prompt, or the URI pattern of the resource."""
        return self._call.operation.name

    @property
    def arguments(self) -> dict[str, Any]:
        """The validated arguments, by name. If they are not valid, this fails the call."""
        keywords, schema = self._call.keywords, self._call.operation.arguments.schema
        if len(keywords) == 1 and not keywords.keys() & schema.get("properties", {}).keys():
            (whole,) = keywords.values()  # The function takes all of `input=` as one value.
            return dict(whole if isinstance(whole, BaseModel | Mapping) else keywords)
        return dict(keywords)

    @property
    def user(self) -> UserType:
        """What the token loader returned. `None` for an anonymous caller of a public server."""
        return cast(UserType, self._call.requester.caller.user)

    @property
    def user_id(self) -> str | None:
        """The user's `id` as a string. `None` for an anonymous caller."""
        return self._call.requester.caller.user_id

    @property
    def tenant(self) -> str | None:
        """The user's `tenant` as a string, or `None` if they have none."""
        return self._call.requester.caller.tenant

    @property
    def session_id(self) -> str | None:
        """The client's `X-Session-Id` header. The client chooses it, so it proves nothing."""
        return self._call.requester.session_id

    @property
    def meta(self) -> dict[str, Any]:
        """The request's `_meta`. The client writes it, so it proves nothing."""
        return dict(self._call.invocation.params.get("_meta") or {})

    @property
    def db(self) -> "connection":
        """The connection of this call's transaction. In an atomic tool, `commit()` waits."""
        transaction = self._call.work.main
        transaction.begin()
        return cast("connection", transaction.guard)

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Run `callback` after the real commit, and not at all if the call fails."""
        if self._call.work.has_committed:
            on_the_hub(callback)
        else:
            self._call.work.on_commit(callback)

    @property
    def logger(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that adds the call's fields to each record, and redacts its secrets."""
        return self._call.requester.logger

    def log(self, *values: object, **fields: Any) -> None:
        """Log the values at INFO, joined as `print` would, with the fields and the call's own."""
        self.logger.info(" ".join(map(str, values)), extra=fields, stacklevel=2)

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the client how far the tool has come. The tool needs `stream=True` or `task=`."""
        seconds = self._call.deadline.check()
        if self._streams("progress"):
            on_the_hub(self._call.client.progress, done, total, message, seconds)

    def notify(self, level: types.LoggingLevel, message: Any) -> None:
        """Send the client a log message, if it wants those of this level."""
        if level not in _LEVELS:
            raise ValueError(f"{level!r} is not a level. Use one of: {', '.join(_LEVELS)}.")
        seconds = self._call.deadline.check()
        if self._streams("notify"):
            on_the_hub(self._call.client.notify, level, message, seconds)

    @overload
    def elicit(
        self, message: str, model: type[Model], key: str | None = None, *, upfront: bool = False
    ) -> Model: ...
    @overload
    def elicit(
        self, message: str, model: dict[str, Any], key: str | None = None, *, upfront: bool = False
    ) -> dict[str, Any]: ...
    def elicit(
        self, message: str, model: Form, key: str | None = None, *, upfront: bool = False
    ) -> Any:
        """Ask the user to fill in a form. The code before this call runs again with the answer.

        With `upfront`, a client may send the answer under `key` without having been asked.
        """
        return self._asker.ask_one(Question.of((message, model), upfront=upfront), key)

    def sample(
        self,
        messages: str | Sequence[types.SamplingMessage | dict[str, Any]],
        *,
        max_tokens: int = 1024,
        key: str | None = None,
        **params: Any,
    ) -> types.CreateMessageResult:
        """Ask the client's model. `params` are further request fields, such as `temperature`."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": {"type": "text", "text": messages}}]
        fields = {"messages": messages, "max_tokens": max_tokens, **params}
        request = types.CreateMessageRequest.model_validate({"params": fields})
        return cast(types.CreateMessageResult, self._asker.ask_one(Question.of(request), key))

    def roots(self, key: str | None = None) -> list[types.Root]:
        """Ask the client for the folders that it works in."""
        return list(self._asker.ask_one(Question.of({"method": "roots/list"}), key).roots)

    def ask(self, requests: Mapping[str, Any]) -> dict[str, Any]:
        """Ask several things at once: each a `(message, Model)` pair or an `mcp_types` request."""
        return self._asker.ask({key: Question.of(each) for key, each in requests.items()})

    def secret(self, name: str) -> str | None:
        """A declared secret's value for this caller, or `None` if it is unset."""
        return self._call.secrets.get(self._call, name)

    def require_secret(self, name: str) -> str:
        """Like `secret`, but fails the call, with the way to set it, if it is unset or empty."""
        return self._call.secrets.require(self._call, name)

    def fetch(
        self, url: str, method: str = "GET", **options: Unpack[FetchOptions]
    ) -> httpx2.Response:
        """Make an HTTP request to a host that the toolkit declares."""
        call = self._call
        allowed = options.get("timeout") or call.runtime.settings.fetch_timeout
        seconds = min(allowed, call.deadline.check())
        return on_the_hub(lambda: call.fetcher.fetch(method, url, seconds, options))

    @overload
    def fetch_json(
        self,
        url: str,
        schema: type[T],
        error_map: replies.ErrorMap | None = None,
        *,
        method: str = "GET",
        **options: Unpack[FetchOptions],
    ) -> T: ...
    @overload
    def fetch_json(
        self,
        url: str,
        schema: Any = None,
        error_map: replies.ErrorMap | None = None,
        *,
        method: str = "GET",
        **options: Unpack[FetchOptions],
    ) -> Any: ...
    def fetch_json(
        self,
        url: str,
        schema: Any = None,
        error_map: replies.ErrorMap | None = None,
        *,
        method: str = "GET",
        **options: Unpack[FetchOptions],
    ) -> Any:
        """Like `fetch`, but gives the JSON body, and turns any failure into a `ToolError`.

        The body is validated if `schema` is a pydantic type. For a failed status,
        `error_map(response, body_text)` may return a `ToolError` of its own, or `None`.
        """
        headers = httpx2.Headers(options.get("headers"))
        headers.setdefault("accept", "application/json")
        options["headers"] = headers
        return replies.json_of(self.fetch(url, method, **options), schema, error_map)

    @property
    def knowledge(self) -> "Knowledge | None":
        """The caller's knowledge base, or `None` if the toolkit declares no scope for it."""
        call = self._call
        if not call.operation.powers.permits:
            return None
        feature: Any = call.runtime.features["knowledge"]
        return cast("Knowledge", feature.access(call))

    @property
    def _asker(self) -> Asker:
        if self._call.operation.kind == "completion":
            raise RuntimeError("The protocol lets no completion ask the client anything.")
        self._call.asker = self._call.asker or Asker(
            self._call.invocation.answers, self._call.client
        )
        return self._call.asker

    def _streams(self, method: str) -> bool:
        if not self._call.operation.stream:
            fix = f"ctx.{method}() does nothing in {self.name}. It needs @mcp.tool(stream=True)."
            self._call.runtime.say_once(fix)
        return self._call.operation.stream


_LEVELS = get_args(types.LoggingLevel)

active_context: ContextVar[Context] = ContextVar("flask_mcp.context")
current_context = cast(
    Context, LocalProxy(active_context, unbound_message="There is no MCP call in progress.")
)
"""The `Context` of the call in progress, for code that is not handed it."""
