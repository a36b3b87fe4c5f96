"""pydantic's own description of a type, its core schema, which is no stable interface.

Only this module and `values/plain_types.py` read one, or use a private name of pydantic's.
"""

import base64
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel, EncodedBytes, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticCustomError, SchemaValidator, core_schema

from flask_mcp.definitions.schemas import binary
from flask_mcp.definitions.schemas.json_schemas import DECIMAL_MARK, Schema

Node = dict[str, Any]

adapter_for: Callable[[Any], TypeAdapter[Any]] = lru_cache(maxsize=512)(TypeAdapter)

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "deque", "dict", "frozendict", "ordered-dict")
_HOLD_NODES = {
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "definitions"),
    *("choices", "steps", "fields", "arguments_schema"),
    *("lax_schema", "strict_schema", "json_schema", "python_schema"),
}
_BASE64_MARK = "flask_mcp_base64"


class InputType:
    """The type of a tool's arguments, changed to read bytes as base64, as results write them."""

    def __init__(self, declared: Any) -> None:
        self._core: Any = _with_base64(dict(TypeAdapter(declared).core_schema))
        self.json_schema: Schema = _InputSchemas().generate(self._core)
        self.has_decimals = any(node.get("type") == "decimal" for node in nodes(self._core))

    @cached_property
    def thorough(self) -> SchemaValidator:
        """Names every bad item of a collection, at about 1 kB of memory for each."""
        return _validator(self._core)

    @cached_property
    def hasty(self) -> SchemaValidator:
        """Stops at the first bad item of each collection."""
        return _validator(_failing_fast(self._core))


def output_schema(adapter: TypeAdapter[Any], *, by_alias: bool = True) -> Schema:
    generator = _OutputSchemas if dumps_as_python(adapter) else GenerateJsonSchema
    return adapter.json_schema(mode="serialization", by_alias=by_alias, schema_generator=generator)


def dumps_as_python(adapter: TypeAdapter[Any]) -> bool:
    """Whether values should be dumped as Python objects, and only then as JSON by our encoder.

    pydantic would write bytes as UTF-8 text, which binary columns are not. But a serializer that
    the developer wrote for JSON runs only in pydantic's JSON mode, and may be what masks a field.
    """
    return _dumps_as_python(adapter.core_schema)


@lru_cache(maxsize=1024)
def model_dumps_as_python(model: type[BaseModel]) -> bool:
    return _dumps_as_python(model.__pydantic_core_schema__)


def nodes(schema: Any) -> Iterator[Node]:
    """Each dict in a core schema."""
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for child in schema:
            yield from nodes(child)


def _dumps_as_python(schema: Any) -> bool:
    found = list(nodes(schema))
    may_hold_bytes = any(node.get("type") in ("bytes", "any") for node in found)
    has_own_form = any(_is_custom_json_serializer(node) or _is_encoded(node) for node in found)
    return may_hold_bytes and not has_own_form


def _is_custom_json_serializer(node: Node) -> bool:
    module = getattr(node.get("function"), "__module__", None) or ""
    return str(node.get("when_used")).startswith("json") and not module.startswith("pydantic")


def _is_encoded(node: Node) -> bool:
    """Whether this is a type such as `Base64Bytes`, which decodes and encodes itself."""
    function = node.get("function")
    method = function.get("function") if isinstance(function, dict) else None
    return isinstance(getattr(method, "__self__", None), EncodedBytes)


def _validator(schema: Any) -> SchemaValidator:
    # By default, a validator keeps thousands of the callers' strings in a cache, and for a model
    # it uses the class's own validator, which has none of our changes.
    return SchemaValidator(schema, {"cache_strings": "keys"}, _use_prebuilt=False)


def _with_base64(node: Node) -> Node:
    reads_bytes_itself = node.get("custom_init") or "val_json_bytes" in node.get("config", ())
    if reads_bytes_itself or _is_encoded(node):
        return node
    if node.get("type") != "bytes":
        return _with_children(node, _with_base64)
    inner: Any = {**node, "metadata": {**node.get("metadata", {}), _BASE64_MARK: True}}
    ref = inner.pop("ref", None)
    return dict(core_schema.no_info_before_validator_function(_from_base64, inner, ref=ref))


def _failing_fast(node: Node) -> Node:
    node = _with_children(node, _failing_fast)
    return {**node, "fail_fast": True} if node.get("type") in _COLLECTIONS else node


def _with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    def each(child: Any) -> Any:
        if isinstance(child, list | tuple):
            return type(child)(map(each, child))
        if not isinstance(child, dict):
            return child
        # A dict of fields or of tagged choices has nothing but dicts as its values.
        is_node = isinstance(child.get("type") or child.get("name"), str)
        return change(child) if is_node else {key: each(item) for key, item in child.items()}

    return {key: each(value) if key in _HOLD_NODES else value for key, value in node.items()}


def _from_base64(value: Any) -> Any:
    try:
        return binary.decode(value) if isinstance(value, str) else value
    except ValueError:
        raise PydanticCustomError("base64", "Input should be base64") from None


def _base64_schema(node: Any) -> Schema:
    schema: Schema = {"type": "string", "contentEncoding": "base64"}
    if "max_length" in node:
        schema["maxLength"] = (node["max_length"] + 2) // 3 * 4
    return schema


class _OutputSchemas(GenerateJsonSchema):
    def bytes_schema(self, schema: core_schema.BytesSchema) -> Schema:
        return _base64_schema(schema)


class _InputSchemas(GenerateJsonSchema):
    def bytes_schema(self, schema: core_schema.BytesSchema) -> Schema:
        is_ours = _BASE64_MARK in schema.get("metadata", ())
        return _base64_schema(schema) if is_ours else super().bytes_schema(schema)

    def encode_default(self, dft: Any) -> Any:
        is_binary = isinstance(dft, bytes)
        return base64.b64encode(dft).decode() if is_binary else super().encode_default(dft)

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Schema:
        generated = super().decimal_schema(schema)
        for option in generated.get("anyOf", [generated]):
            option[DECIMAL_MARK] = True
        return generated
