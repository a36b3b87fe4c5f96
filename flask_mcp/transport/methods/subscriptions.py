"""Change notifications: 2026's `subscriptions/listen`, and 2025's subscriptions and GET stream."""

from collections.abc import Generator, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any

from mcp_types import INTERNAL_ERROR, INVALID_PARAMS

from flask_mcp import concurrency, sdk
from flask_mcp.call import access, pipeline
from flask_mcp.definitions.settings import Settings
from flask_mcp.features.announcements import Announcements
from flask_mcp.transport import replies
from flask_mcp.transport.bridge.dispatch import Dispatch
from flask_mcp.transport.channel import Channel
from flask_mcp.transport.client import HTTPClient
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.parsing import is_concurrent
from flask_mcp.transport.replies import Events, Refusal
from flask_mcp.transport.shutdown import Shutdown

MAX_URIS = 1000
MAX_URI_LENGTH = 2048

_LISTS = ("tools", "prompts", "resources")
_LISTENERS_ON_GREENLETS = 1000
_LISTENERS_ON_THREADS = 2  # Each takes one of the few threads that also serve the app's pages.

Params = dict[str, Any]


def listen(dispatch: Dispatch, params: Params) -> Params:
    asked = params["notifications"]
    uris = _checked(asked.get("resourceSubscriptions") or ())
    dispatch.listening = Interests(
        [name for name in _LISTS if asked.get(f"{name}ListChanged")], uris
    )
    return _closing_result(dispatch.exchange)


def subscribe(dispatch: Dispatch, params: Params, wanted: bool = True) -> Params:
    """Any URI is accepted. Whether its reader may know of it is decided when it changes."""
    exchange, (uri,) = dispatch.exchange, _checked([params["uri"]])
    if exchange.conversation_id is None:
        raise sdk.MCPError(INVALID_PARAMS, "A subscription needs the Mcp-Session-Id of initialize")
    exchange.runtime.mailbox().post(exchange.topic("uris"), {"watch": uri, "on": wanted}, note=uri)
    return {}


def unsubscribe(dispatch: Dispatch, params: Params) -> Params:
    return subscribe(dispatch, params, wanted=False)


def max_listeners(settings: Settings) -> int:
    usual = _LISTENERS_ON_GREENLETS if concurrency.under_gevent() else _LISTENERS_ON_THREADS
    return settings.max_listeners or usual


class Interests:
    """The lists and the resources whose changes one listener wants to hear of."""

    def __init__(self, lists: Iterable[str] = _LISTS, uris: Iterable[str] = ()) -> None:
        self.lists = list(lists)
        self.uris = set(uris)

    def acknowledged(self) -> Params:
        uris = {"resourceSubscriptions": sorted(self.uris)} if self.uris else {}
        return {**{f"{name}ListChanged": True for name in self.lists}, **uris}

    def update(self, note: Params) -> None:
        if not note["on"]:
            self.uris.discard(note["watch"])
        elif len(self.uris) < MAX_URIS:
            self.uris.add(note["watch"])

    def cover(self, change: Params) -> bool:
        return change["uri"] in self.uris or any(name in self.lists for name in change["lists"])


class Listeners:
    """The open notification streams of one worker."""

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._numbers = count()
        self._shutdown = Shutdown()

    def stream(self, exchange: Exchange, interests: Interests) -> Events:
        number = next(self._numbers)
        self._open.add(number)
        try:
            if refusal := self._refusal(exchange):
                exchange.requester.logger.warning(f"Refused a listener. {refusal.for_the_log}")
                yield refusal.reply(exchange.request_id)
            else:
                yield from self._relay(exchange, interests)
        finally:
            self._open.discard(number)

    def _refusal(self, exchange: Exchange) -> Refusal | None:
        limit = max_listeners(exchange.runtime.settings)
        if not exchange.accepts.stream:
            return Refusal(406, "Listening needs Accept: text/event-stream.")
        if not is_concurrent(exchange.request.environ):
            return _unavailable("A sync worker would be held for ever. Use gevent or gthread.")
        if self._shutdown.has_begun(exchange.request.environ):
            return _unavailable("This worker is stopping.")
        return _unavailable("See MCP_MAX_LISTENERS.") if len(self._open) > limit else None

    def _relay(self, exchange: Exchange, interests: Interests) -> Events:
        runtime, mailbox = exchange.runtime, exchange.runtime.mailbox()
        inbox: Channel[Params] = Channel()

        def receive(change: Params) -> None:
            is_for_this_tenant = change["tenant"] in (None, exchange.requester.caller.tenant)
            if is_for_this_tenant and interests.cover(change) and not inbox.put(change, 0):
                inbox.close()  # It is full.

        exchange.passage.end()
        with ExitStack() as topics:
            topics.enter_context(mailbox.receiving(runtime.feature(Announcements).topic, receive))
            if not mailbox.is_working():
                yield _unavailable("").reply(exchange.request_id)
                return
            if exchange.is_modern:
                fields = {"notifications": interests.acknowledged()}
                yield _event(exchange, "subscriptions/acknowledged", fields)
            else:
                topics.enter_context(mailbox.receiving(exchange.topic("uris"), interests.update))
                for note in mailbox.notes(exchange.topic("uris")):
                    interests.update(note)
                yield replies.HEARTBEAT
            reason = yield from _until_it_ends(exchange, interests, inbox, self._shutdown)
        if exchange.is_modern:  # A 2025 client's GET stream just closes.
            yield _event(
                exchange, "cancelled", {"requestId": exchange.request_id, "reason": reason}
            )
            yield replies.result(exchange.request_id, _closing_result(exchange))


def _until_it_ends(
    exchange: Exchange, interests: Interests, inbox: Channel[Params], shutdown: Shutdown
) -> Generator[bytes, None, str]:
    """Send the changes as they come. Returns why the server has ended the subscription."""
    while not shutdown.has_begun(exchange.request.environ):
        if not (changes := inbox.take(exchange.runtime.settings.heartbeat)) and inbox.is_closed:
            return "The client fell too far behind, and has missed changes. Listen again."
        try:
            events = b"".join(_events(exchange, interests, changes))
        except Refusal as refusal:  # A listener may outlive its token, or its user's rights.
            return refusal.message
        yield events or replies.HEARTBEAT
    return "This worker is stopping. Listen again."


def _closing_result(exchange: Exchange) -> Params:
    return {"resultType": "complete", "_meta": {sdk.SUBSCRIPTION_ID_META_KEY: exchange.request_id}}


def _events(exchange: Exchange, interests: Interests, changes: list[Params]) -> Iterable[bytes]:
    """Each question of access is a request of its own, which passes through the app's hooks."""
    again = partial(exchange.passage.again, exchange)
    lists = [name for name in interests.lists if any(name in each["lists"] for each in changes)]
    for name in again(lambda: lists) if lists else ():
        yield _event(exchange, f"{name}/list_changed", {})
    for uri in dict.fromkeys(change["uri"] for change in changes):
        if uri in interests.uris and again(partial(_may_read, exchange, uri)):
            yield _event(exchange, "resources/updated", {"uri": uri})


def _may_read(exchange: Exchange, uri: str) -> bool:
    """Only the resource's function knows, so read it as this user, without recording a call."""
    runtime, requester = exchange.runtime, exchange.requester
    if (found := access.find_resource(runtime.server.catalog, uri, requester)) is None:
        return False
    resource, arguments = found
    probe = exchange.invocation(resource.kind, resource.name, arguments, {})
    probe = probe._replace(params={"uri": uri})
    return pipeline.run(runtime, probe, requester, HTTPClient(exchange)).result is not None


def _event(exchange: Exchange, what: str, params: Params) -> bytes:
    if exchange.is_modern:
        params["_meta"] = {sdk.SUBSCRIPTION_ID_META_KEY: exchange.request_id}
    return replies.frame(replies.notification(f"notifications/{what}", params))


def _checked(uris: Iterable[str]) -> list[str]:
    uris = list(uris)
    if len(uris) > MAX_URIS or any(len(uri) > MAX_URI_LENGTH or "\0" in uri for uri in uris):
        limits = f"at most {MAX_URIS} URIs, of at most {MAX_URI_LENGTH} characters"
        raise sdk.MCPError(INVALID_PARAMS, f"Subscribe to {limits}")
    return uris


def _unavailable(cause: str) -> Refusal:
    return Refusal(
        503, "This server takes no more listeners now.", code=INTERNAL_ERROR, for_the_log=cause
    )
