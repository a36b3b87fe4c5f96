"""What a tool returns, as the JSON of an MCP result."""

import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mcp_types import ContentBlock
from pydantic import PydanticUserError

from flask_mcp.definitions.metadata import Meta, with_meta
from flask_mcp.definitions.schemas.core_schemas import adapter_for
from flask_mcp.definitions.schemas.signatures import Signature
from flask_mcp.definitions.values.encoding import decode, encode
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
    def __init__(self, signature: Signature, declared: Any = None) -> None:
        if declared is None and not _says_nothing_of_structure(signature.returns):
            declared = signature.returns
        try:
            self.output = None if declared is None else Output(declared)
        except PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise signature.unusable(f"{cause}. Return a model, or name one in output=") from None

    def __call__(self, value: Any, scrub: Scrub, params: dict[str, Any], /) -> bytes:
        if isinstance(value, ToolResult):
            return with_meta(self._worded(value, scrub), value.meta, scrub)
        if self.output is not None:
            structured = self._structured(value, scrub)
            return _result([_text(structured.decode())], structured)
        if isinstance(value, str):
            return _result([scrub(_text(value))])
        blocks = value if isinstance(value, list) else [value]
        if blocks and isinstance(blocks[0], CONTENT_TYPES):
            return self._worded(ToolResult(content=blocks), scrub)
        encoded = scrub(encode(value))
        return _result([_text(encoded.decode())], encoded if encoded.startswith(b"{") else None)

    def _worded(self, result: ToolResult, scrub: Scrub) -> bytes:
        blocks = [] if result.text is None else [{"type": "text", "text": result.text}]
        content = [
            scrub(encode(content_block(each))) for each in (*blocks, *(result.content or ()))
        ]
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


def _text(text: str) -> bytes:
    return b'{"type":"text","text":%b}' % encode(text)


def _result(content: list[bytes], structured: bytes | None = None) -> bytes:
    if structured is None:
        return b'{"content":[%b]}' % b",".join(content)
    return b'{"content":[%b],"structuredContent":%b}' % (b",".join(content), structured)


def _says_nothing_of_structure(annotation: Any) -> bool:
    def words_its_own(kind: Any) -> bool:
        return kind in (ToolResult, *CONTENT_TYPES) or any(
            map(words_its_own, typing.get_args(kind))
        )

    unstructured = (inspect.Signature.empty, None, type(None), Any, object, str, str | None)
    return annotation in (*unstructured, typing.NoReturn, typing.Never) or words_its_own(annotation)
