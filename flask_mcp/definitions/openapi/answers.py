"""An HTTP response as a tool's result, or as the error that the agent should see."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec
from werkzeug.http import parse_options_header

from flask_mcp.definitions.errors import LibraryError, http_error
from flask_mcp.definitions.openapi import schemas
from flask_mcp.definitions.openapi.inputs import is_json
from flask_mcp.definitions.schemas import json_schemas
from flask_mcp.definitions.schemas.json_schemas import Schema
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.definitions.values.results import ToolResult

_MAX_REASON = 2000
_MAX_DETAILS = 20_000
_REASON_KEYS = ("message", "detail", "description", "error_description", "msg", "error", "title")
_ABOUT_PAGES = ("x-pagination", "x-total-count", "x-next-page")
_ESCAPE = re.compile(rb"\\[u/]")
_HTML = ("text/html", "application/xhtml+xml")


@dataclass(slots=True)
class Answer:
    status: int
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes
    url: Callable[[], str]
    messages: Sequence[str] = ()
    """What the app had to say beside the response."""

    def result(self, *, as_it_is: bool = False) -> Any:
        """Of a 2xx or a 3xx. With `as_it_is`, JSON may stay encoded."""
        location = self.headers.get("location")
        told = {"messages": list(self.messages)} if self.messages else {}
        if self.status >= 300 and location is not None:
            return {"redirected_to": location, **told}
        if not self.body.strip():
            return (
                {"location": location, **told} if location else " ".join(self.messages) or "Done."
            )
        notes = [*self.messages, *self._notes()]
        if is_json(self.media_type):
            with suppress(ValueError, RecursionError):
                return _with_notes(self._json(as_it_is), notes)
        if (text := self._text()) is not None:
            return "\n\n".join([*(each for each in notes if each not in text), text])
        return ToolResult(content=[self._block(), *({"type": "text", "text": n} for n in notes)])

    def error(self, reason: str | None = None) -> LibraryError:
        """Of a 4xx. `reason` is the app's own, where that is known."""
        details = None
        if is_json(self.media_type) and len(self.body) <= _MAX_DETAILS:
            with suppress(ValueError, RecursionError):
                details = self._json(False)
        reason = reason or " ".join(self.messages)
        reason = reason or (self._text() if details is None else _reason_in(details))
        return http_error(self.status, reason and reason.strip()[:_MAX_REASON], details)

    @property
    def media_type(self) -> str:
        kind = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        return kind or "application/octet-stream"

    def _json(self, as_it_is: bool) -> Any:
        with suppress(msgspec.DecodeError, ValueError):
            # Escapes cost a model many tokens, and could hide a secret from redaction.
            if as_it_is and self.body.isascii() and not _ESCAPE.search(self.body):
                return msgspec.Raw(msgspec.json.format(self.body, indent=-1))
            return decode(self.body)
        return json.loads(self.body, parse_constant=lambda name: None)  # NaN, or a BOM

    def _text(self) -> str | None:
        kind = self.media_type
        if not (kind.startswith("text/") or kind.endswith(("xml", "json", "yaml", "javascript"))):
            return None
        charset = parse_options_header(self.headers["content-type"])[1].get("charset", "utf-8")
        try:
            text = self.body.decode(charset, "replace")
        except LookupError:
            text = self.body.decode("utf-8", "replace")
        if kind in _HTML and _is_a_page(text):
            from flask_mcp.definitions.openapi import pages

            return pages.as_text(text)
        return text

    def _block(self) -> dict[str, Any]:
        kind = self.media_type
        if kind.startswith(("image/", "audio/")):
            return {"type": kind.partition("/")[0], "data": self.body, "mimeType": kind}
        resource = {"uri": self.url(), "mimeType": kind, "blob": self.body}
        return {"type": "resource", "resource": resource}

    def _notes(self) -> list[str]:
        """Without these, one page of a list would look like all of it."""
        notes = [f"{name}: {self.headers[name]}" for name in _ABOUT_PAGES if name in self.headers]
        link = self.headers.get("link", "")
        return [*notes, f"link: {link}"] if re.search(r'rel="?next', link) else notes


class Outline:
    """A documented answer as an output schema that every result fits.

    The view's commit is real by the time that its answer is seen. So one that departs from its
    documentation must not fail, and is given under `answer`.
    """

    def __init__(self, documented: Schema) -> None:
        schema = schemas.outline(documented)
        self._is_wrapped = "properties" not in schema
        fields = {"result": schema} if self._is_wrapped else schema["properties"]
        self.schema: Schema = json_schemas.Settled(type="object", properties=fields)
        self._spare_key = "answer"
        while self._spare_key in fields:
            self._spare_key += "_"
        self._problems: Any = None

    def fit(self, result: Any) -> ToolResult:
        if isinstance(result, str):
            return ToolResult(result, {self._spare_key: result})
        if not isinstance(result, ToolResult):
            return ToolResult(structured=self._fitted(result))
        structured = {} if result.structured is None else self._fitted(result.structured)
        return ToolResult(result.text, structured, result.content)

    def _fitted(self, value: Any) -> Any:
        self._problems = self._problems or json_schemas.checker(self.schema)
        whole = {"result": value} if self._is_wrapped else value
        return {self._spare_key: value} if any(self._problems(whole)) else whole


def is_a_login_page(location: str) -> bool:
    words = re.sub(r"[-_]", "", urlsplit(location).path.lower()).split("/")
    return not {"login", "signin"}.isdisjoint(words)


def _is_a_page(text: str) -> bool:
    """Flask calls any string HTML, also plain text and the result of `json.dumps`."""
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return False
    return bool(re.search(r"</[a-zA-Z]|<(!doctype|html|p|br)\b", text, re.IGNORECASE))


def _with_notes(value: Any, notes: list[str]) -> Any:
    if not notes:
        return value
    blocks = [{"type": "text", "text": each} for each in notes]
    return ToolResult(encode(value).decode(), value, blocks)


def _reason_in(details: Any) -> str | None:
    if not isinstance(details, dict):
        return details if isinstance(details, str) else None
    return next(filter(None, (_reason_in(details.get(key)) for key in _REASON_KEYS)), None)
