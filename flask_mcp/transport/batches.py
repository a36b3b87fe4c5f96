"""JSON-RPC batches, which only the revision 2025-03-26 has.

Each message is served as an HTTP request of its own, one after the other. So it gets the app's
hooks, a transaction and a record exactly as it would alone, and a hook never sees a list.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import msgspec
from mcp_types import INTERNAL_ERROR
from werkzeug.wrappers import Response

from flask_mcp.transport import replies
from flask_mcp.transport.replies import Events, Headers, Refusal, Reply

REVISION = "2025-03-26"
MAX_MESSAGES = 50

Serve = Callable[[bytes], Response]
"""Serves a request like the batch's own, with another body."""


class Batch:
    """The messages of one request, each with the bytes that the client sent for it."""

    is_streamed = False
    """Whether the answer is an event stream, or else a JSON array."""

    def __init__(self, messages: list[Any], body: bytes) -> None:
        if not 0 < len(messages) <= MAX_MESSAGES:
            raise Refusal(400, f"A batch has from 1 to {MAX_MESSAGES} messages.")
        if not all(isinstance(each, dict) and each.get("jsonrpc") == "2.0" for each in messages):
            raise Refusal(400, "Each item of a batch must be one JSON-RPC 2.0 message.")
        self.messages: list[dict[str, Any]] = messages
        self._bodies = msgspec.json.decode(body, type=list[msgspec.Raw])

    @property
    def headers(self) -> Headers:
        return replies.STREAM_HEADERS if self.is_streamed else replies.JSON_HEADERS

    def answer(self, serve: Serve) -> Events:
        """Each part goes out as it is ready, so that only one result is in memory."""
        if not any(map(_is_request, self.messages)):
            yield self._acknowledge(serve)
            return
        separator = b"["
        with closing(self._responses(serve)) as responses:
            for message, response in responses:
                if not _is_request(message):
                    continue
                if response.mimetype == "text/event-stream":
                    yield from response.iter_encoded()
                elif self.is_streamed:
                    yield replies.frame(_reply_in(response, message["id"]))
                else:
                    yield separator + _reply_in(response, message["id"])
                    separator = b","
        if not self.is_streamed:
            yield b"]"

    def _acknowledge(self, serve: Serve) -> Reply:
        """Notifications and answers get no response, so only the status can tell of a refusal."""
        refusals = [
            Reply(_reply_in(response, None), response.status_code)
            for _, response in self._responses(serve)
            if response.status_code >= 400
        ]
        return refusals[0] if refusals else replies.accepted()

    def _responses(self, serve: Serve) -> Generator[tuple[dict[str, Any], Response], None, None]:
        for message, body in zip(self.messages, self._bodies, strict=True):
            with closing(serve(bytes(body))) as response:
                yield message, response


class _Envelope(msgspec.Struct, omit_defaults=True):
    jsonrpc: str
    id: Any
    result: msgspec.Raw = msgspec.Raw()
    error: msgspec.Raw = msgspec.Raw()


def _is_request(message: dict[str, Any]) -> bool:
    return "id" in message and "method" in message


def _reply_in(response: Response, request_id: Any) -> bytes:
    """With the request's id, which an early refusal lacks. A hook may even have sent a page."""
    try:
        envelope = msgspec.json.decode(response.get_data(), type=_Envelope)
    except msgspec.DecodeError:
        refusal = Refusal(200, "This request got no answer.", code=INTERNAL_ERROR)
        return refusal.reply(request_id).body
    envelope.id = request_id
    return msgspec.json.encode(envelope)
