"""Runs the SDK's async kernel for one sync request."""

import math
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from time import monotonic
from typing import Any, TypeVar

from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY
from mcp_types.methods import SPEC_CLIENT_METHODS, SPEC_CLIENT_NOTIFICATION_METHODS
from opentelemetry import trace

from flask_mcp import sdk
from flask_mcp.concurrency import NativeThreads
from flask_mcp.transport.bridge.dispatch import BackChannel, Dispatch
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.replies import only_for_reading

T = TypeVar("T")

_THE_KERNELS_OWN = ("initialize", "ping", "server/discover")
_ONLY_READ = {*SPEC_CLIENT_METHODS, *SPEC_CLIENT_NOTIFICATION_METHODS} - {"tools/call"}

# Apart from the threads of async tools, which a handler on one of these may be waiting for.
_handler_threads = NativeThreads()


class Runner:
    """Takes a request through the SDK's kernel, on the request's own thread if it can.

    Our handlers never suspend, so their coroutine is simply stepped to its end.
    Only the developer's raw handlers and middleware get an event loop, for their request alone.
    """

    def __init__(self, server: sdk.Server[Any]) -> None:
        self._server = server
        # Tracing costs time even with no tracer, so it is put back only once the app has one.
        self._tracing = sdk.take_tracing(server)
        self._next_look = 0.0
        self._trusted = {method: server.get_request_handler(method) for method in _THE_KERNELS_OWN}
        self._shared: dict[str, sdk.ServerRunner[Any]] = {}

    def trust(self, method: str) -> None:
        """Note that the present handler of `method` is ours, and never suspends."""
        self._trusted[method] = self._server.get_request_handler(method)

    def is_unobserved(self, method: str) -> bool:
        """Whether our handler is all that the kernel would run: no middleware and no tracing."""
        if monotonic() > self._next_look:
            self._look_for_a_tracer()
        return not self._server.middleware and self._is_all_ours(method)

    def request(self, dispatch: Dispatch, method: str) -> dict[str, Any]:
        exchange = dispatch.exchange
        if monotonic() > self._next_look:
            self._look_for_a_tracer()
        channel: Any = BackChannel(dispatch)
        params = exchange.message.get("params")
        if not self._is_all_ours(method):
            if self._server.get_request_handler(method) not in (None, self._trusted.get(method)):
                _check_may_reach_a_raw_handler(exchange, method)
            return self._on_a_loop(
                exchange, lambda kernel: kernel.on_request(channel, method, params)
            )
        dispatch.may_splice = True
        # Making a kernel would add a sixth to a small call. Only the handshake writes to the
        # kernel's connection, so all other requests of a revision share one.
        if method == "initialize":
            kernel = self._kernel(exchange, None, None)
        elif (kernel := self._shared.get(exchange.version)) is None:  # type: ignore[assignment]
            kernel = self._shared[exchange.version] = self._kernel(exchange, None, None)
        return _step(kernel.on_request(channel, method, params))  # type: ignore[arg-type]

    def notify(self, dispatch: Dispatch, method: str) -> None:
        exchange = dispatch.exchange
        if self._server.get_notification_handler(method) is not None:
            _check_may_reach_a_raw_handler(exchange, method)
            channel: Any = BackChannel(dispatch)
            self._on_a_loop(
                exchange, lambda kernel: kernel.on_notify(channel, method, exchange.params)
            )

    def _is_all_ours(self, method: str) -> bool:
        server = self._server
        if server.middleware and server.middleware != self._tracing:
            return False
        return server.get_request_handler(method) is self._trusted.get(method)

    def _look_for_a_tracer(self) -> None:
        """An app may set its provider at any time, so look once a second until it has."""
        if type(trace.get_tracer_provider()) is trace.ProxyTracerProvider:
            self._next_look = monotonic() + 1
        else:
            self._next_look = math.inf
            others = [each for each in self._server.middleware if each not in self._tracing]
            self._server.middleware[:] = [*self._tracing, *others]

    def _kernel(self, exchange: Exchange, client: Any, capabilities: Any) -> sdk.ServerRunner[Any]:
        connection = sdk.Connection.from_envelope(exchange.version, client, capabilities)
        changes = exchange.runtime.server.subscriptions
        options = None
        if exchange.method == "initialize":
            notifications = sdk.NotificationOptions(changes, changes, changes)
            options = self._server.create_initialization_options(notifications)
        return sdk.ServerRunner(self._server, connection, {}, init_options=options)

    def _on_a_loop(
        self, exchange: Exchange, start: Callable[[sdk.ServerRunner[Any]], Awaitable[T]]
    ) -> T:
        meta = (
            exchange.params["_meta"]
            if exchange.is_modern and exchange.request_id is not None
            else {}
        )
        client, capabilities = (
            meta.get(CLIENT_INFO_META_KEY),
            meta.get(CLIENT_CAPABILITIES_META_KEY),
        )
        context = copy_context()
        if (caller := exchange.requester.caller).user_id is not None:
            token = sdk.AccessToken(
                token=caller.token or "",
                client_id=caller.user_id,
                subject=caller.user_id,
                scopes=sorted(caller.scopes),
            )
            context.run(sdk.auth_context_var.set, sdk.AuthenticatedUser(token))
        return context.run(
            _handler_threads.run_async,
            lambda: start(self._kernel(exchange, client, capabilities)),
            caller.identity,
        )


def _check_may_reach_a_raw_handler(exchange: Exchange, method: str) -> None:
    """Nothing says whether one writes, so read-only access has only the protocol's word for it."""
    if exchange.requester.caller.read_only and method not in _ONLY_READ:
        raise only_for_reading()


def _step(coroutine: Coroutine[Any, Any, dict[str, Any]]) -> dict[str, Any]:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: dict[str, Any] = finished.value
        return result
    coroutine.close()
    raise RuntimeError("The SDK's kernel suspended without an event loop.")
