"""What a tool returns, as the JSON of an MCP result."""

import inspect
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
from mcp_types import CallToolResult, ContentBlock, TextContent
from pydantic import PydanticUserError, ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from flask_mcp.definitions.errors import ToolError
from flask_mcp.definitions.metadata import Meta, with_meta
from flask_mcp.definitions.schemas.core_schemas import adapter_for
from flask_mcp.definitions.schemas.signatures import Signature
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.definitions.values.foreign import body_of
from flask_mcp.definitions.values.outputs import Output

CONTENT_TYPES: tuple[type, ...] = typing.get_args(ContentBlock)

Scrub = Callable[[bytes], bytes]
"""Takes secrets out of the strings of a JSON document. Returns the same object if it has none."""


class Encoder(Protocol):
    def __call__(self, value: Any, scrub: Scrub, params: dict[str, Any], /) -> bytes:
        """Encode what a function returned for a request with these `params`."""


@dataclass(frozen=True)
class ToolResult:
    """A reply that the tool words itself.

    `structured` becomes `structuredContent`, and the text too if there is no other content.
    `content` holds further blocks: the content models of `mcp_types`, or dicts of their shape.
    `meta` is for the client's program, or the tool's page, and not for the model.
    """

    text: str | None = None
    structured: Any = None
    content: Sequence[ContentBlock | dict[str, Any]] | None = None
    meta: Meta | None = None


class ToolEncoder:
    """Encodes a tool's results, and holds them to its declared output if it has one."""

    def __init__(self, signature: Signature, declared: Any = None) -> None:
        declared = signature.resolve(declared)
        if declared is None and not _says_nothing_of_structure(signature.returns):
            declared = signature.returns
        try:
            self.output = None if declared is None else Output(declared)
        except PydanticUserError as error:
            cause = error.message.split(". ")[0].rstrip(".")
            raise signature.unusable(f"{cause}. Return a model, or name one in output=") from None

    def __call__(self, value: Any, scrub: Scrub, params: dict[str, Any], /) -> bytes:
        if type(value) not in (dict, list, str, int):
            value = _unpacked(value)
        if isinstance(value, ToolResult):
            return with_meta(self._worded(value, scrub), value.meta, scrub)
        if isinstance(value, list | tuple) and _has_blocks(value):
            data = [each for each in value if not isinstance(each, CONTENT_TYPES)]
            return self._worded(ToolResult(None, self.output and data, _blocks(value)), scrub)
        if self.output is not None:
            structured = self._structured(value, scrub)
            return _result([_text(structured.decode())], structured)
        if isinstance(value, str):
            return _result([scrub(_text(value))])
        if isinstance(value, CONTENT_TYPES):
            return self._worded(ToolResult(content=_blocks([value])), scrub)
        encoded = scrub(encode(value))
        return _result([_text(encoded.decode())], encoded if encoded.startswith(b"{") else None)

    def _worded(self, result: ToolResult, scrub: Scrub) -> bytes:
        blocks: list[Any] = [] if result.text is None else [{"type": "text", "text": result.text}]
        given: Any = result.content or ()
        blocks += [given] if isinstance(given, (str, dict, *CONTENT_TYPES)) else given
        content = [scrub(encode(content_block(each))) for each in blocks]
        if result.structured is None and self.output is None:
            return _result(content or [_text("")])
        structured = self._structured(result.structured, scrub)
        return _result(content or [_text(structured.decode())], structured)

    def _structured(self, value: Any, scrub: Scrub) -> bytes:
        if self.output is None:
            encoded = scrub(encode(value))
            return encoded if encoded.startswith(b"{") else b'{"result":%b}' % encoded
        encoded = self.output.encode(value)
        if (scrubbed := scrub(encoded)) is not encoded:
            self.output.check(scrubbed)
        return scrubbed


def content_block(block: Any) -> dict[str, Any]:
    """Validate one block of content and give its wire form."""
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if isinstance(block, dict):
        block = decode(encode(block))  # bytes become the base64 that the protocol wants
    return dict(
        adapter_for(ContentBlock)
        .validate_python(block)
        .model_dump(by_alias=True, exclude_none=True)
    )


def block_for(value: Any) -> dict[str, Any]:
    """A block of content as it is, and any other value as a block of JSON text."""
    if isinstance(value, (str, *CONTENT_TYPES)):
        return content_block(value)
    if isinstance(value, dict) and "type" in value:
        with suppress(ValidationError):
            return content_block(value)
    return content_block(encode(value).decode())


def _blocks(values: Iterable[Any]) -> list[dict[str, Any]]:
    return [block_for(each) for each in values]


def _has_blocks(values: Sequence[Any]) -> bool:
    return any(issubclass(kind, CONTENT_TYPES) for kind in set(map(type, values)))


def _unpacked(value: Any) -> Any:
    """What is inside a result of the SDK's, or a view's response. Raises if that is a failure."""
    if isinstance(value, CallToolResult):
        if value.is_error:
            raise _failure(value)
        return ToolResult(None, value.structured_content, value.content, value.meta)
    if isinstance(value, Response):
        return _body(value, value.status_code)
    if isinstance(value, tuple) and value and isinstance(value[0], Response):
        response, *rest = value  # As a view returns it: with a status, headers or both.
        given = next((each for each in rest if isinstance(each, int | str)), response.status_code)
        return _body(response, Response(status=given).status_code)
    return value


def _body(response: Response, status: int) -> Any:
    if status < 300:
        return body_of(response)
    error = HTTPException(body_of(response) or None)  # It is then treated as `abort()` is.
    error.code = status
    raise error


def _failure(result: CallToolResult) -> ToolError:
    text = "\n".join(block.text for block in result.content if isinstance(block, TextContent))
    try:
        sent = msgspec.json.decode(text, type=_Envelope)  # from `ToolError.to_result()`
    except (msgspec.DecodeError, UnicodeError):
        return ToolError(text or "The tool failed.", details=result.structured_content)
    return ToolError(sent.message, code=sent.code, retryable=sent.retryable, details=sent.details)


class _Envelope(msgspec.Struct):
    code: str
    message: str
    retryable: bool
    details: Any = None


def _text(text: str) -> bytes:
    return b'{"type":"text","text":%b}' % encode(text)


def _result(content: list[bytes], structured: bytes | None = None) -> bytes:
    if structured is None:
        return b'{"content":[%b]}' % b",".join(content)
    return b'{"content":[%b],"structuredContent":%b}' % (b",".join(content), structured)


def _says_nothing_of_structure(annotation: Any) -> bool:
    unstructured = (inspect.Signature.empty, None, type(None), Any, object, str, str | None)
    return annotation in (*unstructured, typing.NoReturn, typing.Never) or _is_a_reply(annotation)


def _is_a_reply(kind: Any) -> bool:
    """Whether an annotation mentions a type that is a whole reply or a part of one, not data."""
    replies = (ToolResult, CallToolResult, Response, *CONTENT_TYPES)
    is_one = isinstance(kind, type) and issubclass(kind, replies)
    return is_one or any(map(_is_a_reply, typing.get_args(kind)))
