"""Questions about a type that only pydantic's own description of it can answer."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, TypeAdapter

adapter_for: Callable[[Any], TypeAdapter[Any]] = lru_cache(maxsize=512)(TypeAdapter)


@lru_cache(maxsize=1024)
def serializes_best_as_python(model: type[BaseModel]) -> bool:
    return needs_our_encoder(model.__pydantic_core_schema__)


def needs_our_encoder(schema: Any) -> bool:
    """Whether values should be dumped as Python objects, and only then as JSON.

    pydantic reads bytes as UTF-8 text, which binary columns are not. A serializer that the
    developer wrote for JSON must still run, as it may be what masks a field.
    """
    found = list(nodes(schema))
    may_hold_bytes = any(node.get("type") in ("bytes", "any") for node in found)
    return may_hold_bytes and not any(map(_is_custom_json_serializer, found))


def _is_custom_json_serializer(node: dict[str, Any]) -> bool:
    module = getattr(node.get("function"), "__module__", None) or ""
    return str(node.get("when_used")).startswith("json") and not module.startswith("pydantic")


def nodes(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for child in schema:
            yield from nodes(child)
