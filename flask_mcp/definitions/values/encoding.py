"""Python values as strict JSON."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import pydantic_core
from pydantic import BaseModel

from flask_mcp.definitions.schemas.core_schemas import serializes_best_as_python

decode: Callable[[bytes | str], Any] = msgspec.json.decode


def encode(value: object) -> bytes:
    """Encode `value`: bytes as base64, decimals and times as text, NaN as null.

    An unknown type raises `TypeError`. A lone surrogate, which is no character and which some
    clients refuse even when escaped, becomes U+FFFD.
    """
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        plain = msgspec.to_builtins(value, enc_hook=_as_known_type)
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


def _as_known_type(value: object) -> object:
    if isinstance(value, BaseModel):
        mode = "python" if serializes_best_as_python(type(value)) else "json"
        return value.model_dump(mode=mode, by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(type(value), "_asdict"):  # SQLAlchemy's rows
        return value._asdict()  # type: ignore[attr-defined]
    try:
        return pydantic_core.to_jsonable_python(value)
    except pydantic_core.PydanticSerializationError:
        raise TypeError(f"A value of type {type(value).__qualname__} has no JSON form.") from None


def without_lone_surrogates(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


_encoder = msgspec.json.Encoder(enc_hook=_as_known_type)
