"""Read one HTTP request as a JSON-RPC message, or refuse it."""

import codecs
from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple

import pydantic_core
from mcp_types import PARSE_ERROR
from werkzeug.datastructures import MIMEAccept
from werkzeug.exceptions import HTTPException
from werkzeug.http import parse_accept_header
from werkzeug.wrappers import Request

from flask_mcp import concurrency
from flask_mcp.definitions.schemas.numerals import decode_exactly
from flask_mcp.transport.batches import Batch
from flask_mcp.transport.replies import Refusal

MAX_ID_LENGTH = 512

Environ = dict[str, Any]


class Accepts(NamedTuple):
    """The forms of answer that a request's `Accept` header allows."""

    json: bool
    stream: bool


@lru_cache(maxsize=64)
def accepts(header: str | None) -> Accepts:
    """A client that names no type is sent JSON, which is the safer guess."""
    if not header:
        return Accepts(json=True, stream=False)
    ranges = [
        (kind.partition(";")[0].strip(), q) for kind, q in parse_accept_header(header.lower())
    ]
    allowed = MIMEAccept(ranges)
    json, stream = allowed["application/json"] > 0, allowed["text/event-stream"] > 0
    if not (json or stream):
        raise Refusal(406, "Accept must allow application/json or text/event-stream.")
    return Accepts(json, stream and (not json or "text/" in header.lower()))


def is_concurrent(environ: Environ) -> bool:
    """Whether this worker can take other requests while one waits."""
    return bool(environ.get("wsgi.multithread")) or concurrency.under_gevent()


def read_message(
    request: Request, limit: int, takes_decimals: Callable[[dict[str, Any]], bool]
) -> dict[str, Any] | Batch:
    kind = request.environ.get("CONTENT_TYPE", "")
    if kind != "application/json" and kind.partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "Content-Type must be application/json.")
    body = _read_body(request, limit).removeprefix(codecs.BOM_UTF8)
    try:
        message = pydantic_core.from_json(body, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:  # also for nesting past 200 levels
        raise Refusal(400, f"Parse error: {error}", code=PARSE_ERROR) from None
    if isinstance(message, list):
        return Batch(message, body)
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise Refusal(400, "The body must be one JSON-RPC 2.0 message.")
    if takes_decimals(message):  # A float would round them, and only such a call pays for this.
        message["params"] = decode_exactly(body)["params"]
    return message


def message_id(message: dict[str, Any]) -> str | int | None:
    if "id" not in message:
        return None
    found = message["id"]
    if type(found) is int or (type(found) is str and len(found) <= MAX_ID_LENGTH):
        return found
    raise Refusal(
        400, f"The id must be an integer, or a string of at most {MAX_ID_LENGTH} characters."
    )


def check_shape(message: dict[str, Any]) -> None:
    if "method" not in message and "id" in message and ("result" in message or "error" in message):
        return  # a 2025 client's answer to a question
    if not isinstance(message.get("method"), str):
        raise Refusal(400, "The message has no method.")
    if not isinstance(message.get("params"), dict | None):
        raise Refusal(400, "params must be an object.")


def check_batch(batch: Batch) -> None:
    """Before any of it runs."""
    for message in batch.messages:
        message_id(message)
        check_shape(message)
        if message.get("method") == "initialize":
            raise Refusal(400, "initialize cannot be part of a batch.")


def _read_body(request: Request, limit: int) -> bytes:
    environ = request.environ
    declared = environ.get("CONTENT_LENGTH") or ""
    length = int(declared) if declared.isdecimal() and len(declared) < 19 else None
    if length is not None and length > limit:
        raise _too_large(limit)
    try:
        if "stream" in vars(request):  # One of the app's own hooks has read it already.
            body = request.get_data()
            environ["wsgi.input"] = BytesIO(body)
        elif length is not None or environ.get("wsgi.input_terminated"):
            body = _read_at_most(environ["wsgi.input"], limit + 1 if length is None else length)
            environ["wsgi.input"] = BytesIO(body)  # for the hooks that come after us
        elif "HTTP_TRANSFER_ENCODING" in environ:
            raise Refusal(411, "This server needs a Content-Length.")
        else:
            body = b""
    except (OSError, HTTPException):
        raise Refusal(400, "The body could not be read.", code=PARSE_ERROR) from None
    if len(body) > limit:
        raise _too_large(limit)
    return body


def _read_at_most(stream: Any, size: int) -> bytes:
    body: bytes = stream.read(size)
    if len(body) == size:
        return body
    rest = bytearray(body)
    while len(rest) < size and (chunk := stream.read(size - len(rest))):
        rest += chunk
    return bytes(rest)


def _too_large(limit: int) -> Refusal:
    return Refusal(
        413, f"The body is larger than {limit} bytes.", for_the_log="See MCP_MAX_BODY_SIZE."
    )
