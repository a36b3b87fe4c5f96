"""A call's arguments as the parts of an HTTP request."""

import mimetypes
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from flask_mcp.definitions.openapi.inputs import FORM, MULTIPART, Field, Inputs, Style, is_json
from flask_mcp.definitions.openapi.schemas import is_file
from flask_mcp.definitions.schemas import binary
from flask_mcp.definitions.schemas.arguments import invalid
from flask_mcp.definitions.values.encoding import encode

Pairs = list[tuple[str, str]]
Given = list[tuple[Field, Any]]

_HEADER_VALUE = re.compile(r"[\x20-\x7e]*")
_AS_A_BROWSER_QUOTES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


@dataclass(slots=True)
class Request:
    path: dict[str, Any] = field(default_factory=dict)
    query: Pairs = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    content_type: str = ""
    body: bytes = b""


def build(inputs: Inputs, arguments: dict[str, Any]) -> Request:
    request, arguments = Request(), inputs.defaults | arguments
    in_body: Given = []
    for each, value in _given(inputs, arguments):
        if each.place == "path":
            request.path |= {} if value is None else {each.name: value}
        elif each.place == "query":
            request.query += _pairs(each.name, value, each.style, inputs.has_checkboxes)
        elif each.place == "header":
            request.headers |= {} if value is None else {each.name: _header(each, value)}
        elif each.place is not None:
            in_body.append((each, value))
    if inputs.media_type and (in_body or inputs.needs_a_body):
        request.content_type, request.body = _body(inputs, inputs.media_type, in_body)
    return request


def as_text(value: Any, separator: str = ",") -> str:
    if isinstance(value, list):
        return separator.join(_scalar(each) for each in value if each is not None)
    return _scalar(value)


def _given(inputs: Inputs, arguments: dict[str, Any]) -> Iterator[tuple[Field, Any]]:
    for each in inputs.fields:
        if each.argument in arguments:
            yield each, arguments[each.argument]
        elif each.or_else is not None and each.or_else in arguments:
            yield each, arguments[each.or_else]
    if inputs.others_go_to is not None:
        for name, value in arguments.items():
            if not inputs.knows(name):
                yield Field(name, inputs.others_go_to, {}), value


def _body(inputs: Inputs, media_type: str, given: Given) -> tuple[str, bytes]:
    whole = next((pair for pair in given if pair[0].place == "whole body"), None)
    if is_json(media_type):
        return media_type, encode(whole[1] if whole else {f.name: value for f, value in given})
    if media_type not in (FORM, MULTIPART):
        if whole and is_file(whole[0].schema):
            return media_type, _file_content(*whole)
        return media_type, as_text(whole[1]).encode() if whole else b""
    if whole is not None:
        if not isinstance(whole[1], dict):
            raise invalid("arguments", [((whole[0].argument,), "A form takes an object")])
        given = [(Field(k, "body", {}, style=whole[0].style), v) for k, v in whole[1].items()]
    pairs = list(inputs.constants.items())
    for each, value in given:
        if each.place == "body" and not (media_type == MULTIPART and is_file(each.schema)):
            pairs += _pairs(each.name, value, each.style, inputs.has_checkboxes)
    return (FORM, urlencode(pairs).encode()) if media_type == FORM else _multipart(pairs, given)


def _multipart(pairs: Pairs, given: Given) -> tuple[str, bytes]:
    parts = [(f'name="{_quoted(name)}"', text.encode()) for name, text in pairs]
    names = {each.name: _listed(value) for each, value in given if each.place == "filename"}
    for each, value in given:
        chosen = iter(names.get(each.name, ()))
        for content in _listed(value) if is_file(each.schema) else ():
            filename = next(chosen, None) or each.name
            kind = mimetypes.guess_type(f"/{filename}")[0] or "application/octet-stream"
            head = f'name="{_quoted(each.name)}"; filename="{_quoted(filename)}"'
            parts.append((f"{head}\r\nContent-Type: {kind}", _file_content(each, content)))
    boundary = secrets.token_hex(16)
    chunks = [
        f"--{boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + data + b"\r\n"
        for head, data in parts
    ]
    return f"{MULTIPART}; boundary={boundary}", b"".join([*chunks, f"--{boundary}--\r\n".encode()])


def _pairs(name: str, value: Any, style: Style, checkboxes: bool) -> Pairs:
    if value is None or (value is False and checkboxes):
        return []
    if not isinstance(value, list | dict):
        return [(name, _scalar(value))]
    if style in ("brackets", "dashes") or (style == "spread" and isinstance(value, dict)):
        key_of = {"brackets": "{}[{}]", "dashes": "{}-{}", "spread": "{1}"}[style].format
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [p for k, item in items for p in _pairs(key_of(name, k), item, style, checkboxes)]
    if isinstance(value, dict):
        return [(name, _scalar(value))]
    if style in ("json", "spread"):
        return [(name, _scalar(each)) for each in value if each is not None]
    return [(name, as_text(value, style))]


def _scalar(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def _listed(value: Any) -> list[Any]:
    return [each for each in (value if isinstance(value, list) else [value]) if each is not None]


def _quoted(name: str) -> str:
    return name.translate(_AS_A_BROWSER_QUOTES)


def _header(each: Field, value: Any) -> str:
    if not _HEADER_VALUE.fullmatch(text := as_text(value)):
        raise invalid("arguments", [((each.argument,), "A header takes one line of ASCII")])
    return text.strip()


def _file_content(each: Field, text: Any) -> bytes:
    try:
        return binary.decode(str(text))
    except ValueError:
        raise invalid("arguments", [((each.argument,), "Not valid base64")]) from None
