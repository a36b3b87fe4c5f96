"""Binds a server's handlers to the SDK's kernel, which dispatches and validates for them."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import cached_property
from typing import Any, cast

from mcp_types import INVALID_PARAMS, SERVER_INFO_META_KEY
from mcp_types.methods import validate_client_request
from pydantic import BaseModel, ValidationError

from flask_mcp import sdk
from flask_mcp.concurrency import on_the_hub
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.transport import replies
from flask_mcp.transport.bridge.dispatch import Dispatch
from flask_mcp.transport.bridge.runner import Runner
from flask_mcp.transport.methods import calls, greeting, listings, subscriptions, tasks
from flask_mcp.transport.replies import Refusal, Reply

Handler = Callable[[Dispatch, dict[str, Any]], dict[str, Any]]

_RESOURCES: dict[str, Handler] = {
    "resources/list": listings.resources,
    "resources/templates/list": listings.templates,
    "resources/read": calls.read_resource,
}
# The SDK advertises what has a handler, so each is added with the first operation of its kind.
_HANDLERS: dict[str, dict[str, Handler]] = {
    "tool": {"tools/list": listings.tools, "tools/call": calls.call_tool},
    "resource": _RESOURCES,
    "template": _RESOURCES,
    "prompt": {"prompts/list": listings.prompts, "prompts/get": calls.get_prompt},
    "completion": {"completion/complete": calls.complete},
}
_SUBSCRIPTIONS: dict[str, Handler] = {
    "subscriptions/listen": subscriptions.listen,
    "resources/subscribe": subscriptions.subscribe,
    "resources/unsubscribe": subscriptions.unsubscribe,
}
# Empty fields that a handler gives the kernel to validate. The spliced bytes have the real ones.
_PLACEHOLDERS = {"content", "contents", "messages", "completion", *listings.FIELDS.values()}


class _NoModel(BaseModel):
    """Our handlers read the params as a dict, which the kernel has validated for its revision."""


class Dispatcher:
    """Turns a request into its reply, through the handler that the SDK's kernel picks for it."""

    def __init__(self, server: ServerDefinition, version: str, instructions: str | None) -> None:
        self.sdk_server = sdk.Server(server.name, version=version, instructions=instructions)
        self._runner = Runner(self.sdk_server)
        self.notify = self._runner.notify
        self._serve(_HANDLERS["tool"] | (_SUBSCRIPTIONS if server.subscriptions else {}))
        server.catalog.watch(self._serve_kind)

    def respond(self, dispatch: Dispatch, method: str) -> Reply:
        """Serve one request. Raises a `Refusal` for a JSON-RPC error."""
        exchange = dispatch.exchange
        try:
            if method == "tools/call" and self._runner.is_unobserved(method):
                fields = self._call_a_tool(dispatch)
            else:
                fields = self._runner.request(dispatch, method)
        except sdk.MCPError as error:
            # A handler's INVALID_PARAMS is an ordinary answer, not a malformed request.
            is_mapped = exchange.is_modern and error.code != INVALID_PARAMS
            status = sdk.ERROR_CODE_HTTP_STATUS.get(error.code, 200) if is_mapped else 200
            raise Refusal(status, error.message, code=error.code, data=error.data) from None
        except ValidationError as error:
            where = ".".join(str(part)[:64] for part in error.errors()[0]["loc"][:3])
            status = 400 if exchange.is_modern else 200
            raise Refusal(
                status, f"Invalid request parameters: {where}", code=INVALID_PARAMS
            ) from None
        if dispatch.encoded is not None:
            for name in _PLACEHOLDERS.intersection(fields):
                del fields[name]
        elif method in greeting.METHODS:
            greeting.introduce(exchange.runtime.server, fields)
        return replies.result(exchange.request_id, fields, dispatch.encoded)

    def _call_a_tool(self, dispatch: Dispatch) -> dict[str, Any]:
        """Spare a successful call the kernel's context and models: a fifth of a small call's time.

        The SDK still validates the request. A test holds the reply equal to the kernel's own.
        """
        exchange = dispatch.exchange
        validate_client_request("tools/call", exchange.version, exchange.message.get("params"))
        dispatch.may_splice = True
        fields = calls.call_tool(dispatch, exchange.params)
        if dispatch.encoded is None:  # An error, a question or a task.
            dispatch.result = fields
            return self._runner.request(dispatch, "tools/call")
        if exchange.is_modern:
            meta = fields.setdefault("_meta", {})
            meta[SERVER_INFO_META_KEY] = self._stamp
        else:
            del fields["resultType"]
        return fields

    @cached_property
    def _stamp(self) -> dict[str, Any]:
        """The SDK makes a deep copy each time, and we only encode it."""
        return self.sdk_server.server_info_stamp

    def _serve_kind(self, operation: Operation) -> None:
        self._serve(_HANDLERS[operation.kind])
        if operation.task:
            self.sdk_server.extensions[tasks.EXTENSION] = {}
            self._serve(tasks.HANDLERS)
        if operation.stream:
            self._serve({"logging/setLevel": calls.set_level})

    def _serve(self, methods: Mapping[str, Handler]) -> None:
        for method, handler in methods.items():
            if self.sdk_server.get_request_handler(method) is None:
                self.sdk_server.add_request_handler(method, _NoModel, _as_async(handler))
                self._runner.trust(method)


def _as_async(handler: Handler) -> Any:
    async def handle(context: sdk.ServerRequestContext[Any, Any], _: Any) -> dict[str, Any]:
        dispatch = cast(Dispatch, context.request)
        params: Any = context.params or {}
        if dispatch.result is not None:
            return dispatch.result
        if dispatch.may_splice:
            return handler(dispatch, params)
        # Under the developer's async middleware, a plain tool still runs on the request's greenlet.
        return on_the_hub(copy_context().run, handler, dispatch, params)

    return handle
