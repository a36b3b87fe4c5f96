"""What goes back over HTTP: a JSON-RPC message, or a stream of them."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

from mcp_types import INVALID_REQUEST

from flask_mcp.definitions.metadata import join_meta
from flask_mcp.definitions.values.encoding import as_on_a_stream, encode

HEARTBEAT = b": alive\n\n"

Headers = Sequence[tuple[str, str]]

JSON_HEADERS: Headers = (("Content-Type", "application/json"),)
STREAM_HEADERS: Headers = (
    ("Content-Type", "text/event-stream"),
    ("Cache-Control", "no-cache, no-transform"),
    ("X-Accel-Buffering", "no"),  # or nginx holds the events back
)


@dataclass(slots=True)
class Reply:
    """A whole HTTP response, in no framework's form."""

    body: bytes
    status: int = 200
    headers: Headers = JSON_HEADERS


class Whole(Reply):
    """Ends a generator of events with a plain response, unless a stream has begun already."""


Events = Generator[bytes | Reply, None, None]
"""SSE frames, and last a `Reply`. An HTTP error that comes first replaces the stream."""


class Refusal(Exception):
    """A request that is answered with a JSON-RPC error instead of being served."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: int = INVALID_REQUEST,
        data: Any = None,
        headers: Headers = (),
        for_the_log: str = "",
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.data = data
        self.headers = headers
        self.for_the_log = for_the_log

    def reply(self, request_id: Any = None) -> Reply:
        error = {"code": self.code, "message": self.message}
        if self.data is not None:
            error["data"] = self.data
        body = encode({"jsonrpc": "2.0", "id": request_id, "error": error})
        return Reply(body, self.status, (*JSON_HEADERS, *self.headers))


def only_for_reading() -> Refusal:
    return Refusal(403, "This token is for reading only.")


def accepted() -> Reply:
    return Reply(b"", 202, ())


def result(request_id: Any, fields: dict[str, Any], encoded: bytes | None = None) -> Reply:
    """A response whose result has `fields`, and those of the `encoded` JSON object as well.

    The two are joined as bytes. Sending a large result through the SDK's models again would take
    several times as long as encoding it did.
    """
    encoded = encoded and join_meta(fields, encoded)
    head = encode({"jsonrpc": "2.0", "id": request_id, "result": fields})
    if encoded is None:
        return Reply(head)
    return Reply(b"".join((head[:-2], b"," if fields else b"", memoryview(encoded)[1:], b"}")))


def failed_call(error: dict[str, Any]) -> dict[str, Any]:
    """The result of a tool, with an error's envelope as its text."""
    content = [{"type": "text", "text": encode(error).decode()}]
    return {"content": content, "isError": True, "resultType": "complete"}


def notification(method: str, params: dict[str, Any]) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method, "params": params})


def frame(message: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % as_on_a_stream(message)
