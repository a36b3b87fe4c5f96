"""Python values as strict JSON."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import msgspec
from pydantic import BaseModel

from flask_mcp.definitions.schemas.core_schemas import model_dumps_as_python
from flask_mcp.definitions.schemas.numerals import Numeral
from flask_mcp.definitions.values.foreign import is_used_up_by_reading, simplified

decode: Callable[[bytes | str], Any] = msgspec.json.decode
# JSON may hold these raw, but some SSE readers end a line at them.
_LINE_BREAKS = [(each.encode(), b"\\u%04x" % ord(each)) for each in "\x85\u2028\u2029"]


def encode(value: object) -> bytes:
    """Encode `value`: bytes as base64, decimals and times as text, NaN as null.

    An unknown type raises `TypeError`. A lone surrogate, which is no character and which some
    clients refuse even when escaped, becomes U+FFFD.
    """
    try:
        return _encoder.encode(value)
    except RecursionError:
        raise TypeError("The value holds itself, or has a key such as a tuple.") from None
    except (UnicodeEncodeError, _CanBeReadOnlyOnce):
        plain = msgspec.to_builtins(value, enc_hook=_as_known_type)
    try:
        return _encoder.encode(plain)
    except UnicodeEncodeError:
        return _encoder.encode(map_strings(plain, without_lone_surrogates))


def digest(*parts: Any) -> str:
    """One name for several JSON values. Stored records use it, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Copy a JSON-like value with each of its strings changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def without_lone_surrogates(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _CanBeReadOnlyOnce(Exception):
    """An iterator is copied before it is encoded, or a second attempt would find it empty."""


def _as_known_type(value: object) -> object:
    if isinstance(value, BaseModel):
        if model_dumps_as_python(type(value)):
            return value.model_dump(by_alias=True)
        return value.model_dump(mode="json", by_alias=True, fallback=simplified)
    if value is None or isinstance(value, bool):  # msgspec asks about these only as keys.
        return json.dumps(value)
    return simplified(value)


def _on_the_first_attempt(value: object) -> object:
    if type(value) is Numeral:
        return msgspec.Raw(value.text)
    if is_used_up_by_reading(value):
        raise _CanBeReadOnlyOnce
    return _as_known_type(value)


_encoder = msgspec.json.Encoder(enc_hook=_on_the_first_attempt)


def as_on_a_stream(document: bytes) -> bytes:
    for raw, escaped in () if document.isascii() else _LINE_BREAKS:
        document = document.replace(raw, escaped)
    return document
