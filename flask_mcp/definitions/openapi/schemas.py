"""The schemas of any OpenAPI version, as plain JSON Schemas of a size that a model can read."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from flask_mcp.definitions.openapi.documents import Document, is_node
from flask_mcp.definitions.schemas.json_schemas import Schema

FILE: Schema = {"type": "string", "contentEncoding": "base64"}

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_ONLY_PYTHON_KNOWS = re.compile(r"\(\?[PaiLmsux#]|\\[AZz]")
_PARTS = frozenset(
    ("properties", "required", "additionalProperties", "items", "anyOf", "oneOf", "allOf")
)
_DEPTHS = (12, 6, 4, 3, 2)
_MAX_NODES = 1500


class _TooLarge(Exception):
    pass


class _Leaf(NamedTuple):
    """A schema with no other inside it, which is the same at any depth."""

    given: Any  # Held, so that no other object gets its id.
    schema: Schema
    nodes: int


def convert(document: Document, schema: Any, *, is_input: bool = True) -> Schema:
    """With each `$ref` inlined. What holds itself, or lies too deep, is only given a type.

    Its parts are shared with other schemas, so only its top level may be changed.
    """
    if not (is_node(schema) and len(schema) == 1 and isinstance(schema.get("$ref"), str)):
        return dict(_as_deep_as_fits(document, schema, is_input))
    if (key := (schema["$ref"], is_input)) not in document.converted:
        document.converted[key] = _as_deep_as_fits(document, schema, is_input)
    return dict(document.converted[key])


def _as_deep_as_fits(document: Document, schema: Any, is_input: bool) -> Schema:
    for depth in _DEPTHS:
        with suppress(_TooLarge):
            return _Conversion(document, is_input, _MAX_NODES).of(schema, depth, ())
    try:
        return _Conversion(document, is_input, 20 * _MAX_NODES).of(schema, 1, ())
    except _TooLarge:
        raise ValueError("Its schema is too large.") from None


def is_file(schema: Any) -> bool:
    """Whether this is one file, or a list of files."""
    if not isinstance(schema, dict):
        return False
    return schema.get("contentEncoding") == "base64" or is_file(schema.get("items"))


def types_of(schema: Schema) -> list[str]:
    kind = schema.get("type", [])
    return [kind] if isinstance(kind, str) else list(kind)


def to_check(schema: Schema) -> Schema:
    """Formats and patterns mean something else to each library, so they are left to the API."""

    def loosen(node: Schema) -> Schema:
        if node.get("format") == "password":  # It is no rule, and keeps the value out of logs.
            return _without(node, "pattern")
        return _without(node, "format", "pattern")

    return _rewrite(schema, loosen)


def to_publish(schema: Schema) -> Schema:
    """Several clients refuse a list of types. A null is taken all the same."""

    def without_null(node: Schema) -> Schema:
        node = _without(node, "writeOnly")
        if isinstance(node.get("type"), str) and None not in node.get("enum", ()):
            return node
        if len(kinds := [each for each in types_of(node) if each != "null"]) == 1:
            node = {**node, "type": kinds[0]}
            if "enum" in node:
                node["enum"] = [each for each in node["enum"] if each is not None] or [None]
        return node

    return _rewrite(schema, without_null)


def outline(schema: Schema) -> Schema:
    """Names, types and descriptions. A serializer keeps to those, but not to its other rules."""

    def loosen(node: Schema) -> Schema:
        kept = {k: v for k, v in node.items() if k in ("description", "properties", "items")}
        kinds = types_of(node)
        return {"type": list(dict.fromkeys([*kinds, "null"])), **kept} if kinds else kept

    return _rewrite(schema, loosen)


class _Conversion:
    def __init__(self, document: Document, is_input: bool, nodes: int) -> None:
        self._document = document
        self._hidden = "readOnly" if is_input else "writeOnly"
        self._nodes_left = nodes

    def of(self, given: Any, depth: int, inside: tuple[Any, ...]) -> Schema:
        if known := self._document.converted.get(id(given)):
            self._count(known.nodes)
            return known.schema  # type: ignore[no-any-return]
        nodes_before = self._nodes_left
        self._count()
        node = self._document.resolve(given)
        if not is_node(node):
            return {}
        schema = self._own_keywords(node)
        identity = given["$ref"] if isinstance(given.get("$ref"), str) else id(given)
        if identity not in inside:
            self._add_parts(schema, node, depth, (*inside, identity))
        if "array" in types_of(schema):
            schema.setdefault("items", {})
        if node.get("nullable") is True or node.get("x-nullable") is True:
            _allow_null(schema)
        if _PARTS.isdisjoint(node):
            leaf = _Leaf(given, schema, nodes_before - self._nodes_left)
            self._document.converted[id(given)] = leaf
        return schema

    def _own_keywords(self, node: Any) -> Schema:
        schema: Schema = {}
        if text := node.get("description"):
            schema["description"] = str(text).strip()
        if node.get("writeOnly") is True:
            schema["writeOnly"] = True
        kinds = node.get("type") or ("object" if "properties" in node else [])
        kinds = [str(each).lower() for each in (kinds if isinstance(kinds, list) else [kinds])]
        if _means_a_file(node, kinds):
            return {**FILE, **schema}
        if kinds and all(each in _TYPES for each in kinds):
            schema["type"] = kinds[0] if len(kinds) == 1 else list(dict.fromkeys(kinds))
        choices = [node["const"]] if "const" in node else node.get("enum")
        if choices and isinstance(choices, list | tuple) and "array" not in kinds:
            schema["enum"] = self._value(choices)
            if kinds == ["string"]:  # YAML reads an unquoted 1 as a number.
                schema["enum"] = [str(v) if _is_number(v) else v for v in schema["enum"]]
        if node.get("default") is not None:
            schema["default"] = self._value(node["default"])
        if isinstance(node.get("format"), str):
            schema["format"] = node["format"]
        if isinstance(pattern := node.get("pattern"), str) and not _ONLY_PYTHON_KNOWS.search(
            pattern
        ):
            schema["pattern"] = pattern
        return schema | _limits(node)

    def _add_parts(self, schema: Schema, node: Any, depth: int, inside: tuple[Any, ...]) -> None:
        if depth and is_node(node.get("properties")):
            fields = {str(name): each for name, each in node["properties"].items()}
            hidden = {name for name, each in fields.items() if self._is_hidden(each)}
            schema["properties"] = {
                name: self.of(each, depth - 1, inside)
                for name, each in fields.items()
                if name not in hidden
            }
        if depth and isinstance(node.get("required"), list):
            schema["required"] = [str(name) for name in node["required"]]
        others = node.get("additionalProperties")
        if depth and (others is True or is_node(others)):
            schema["additionalProperties"] = self.of(others, depth - 1, inside) or True
        if depth and is_node(node.get("items")):
            schema["items"] = self.of(node["items"], depth - 1, inside)
        # Never oneOf: choices that were cut short may no longer exclude each other.
        if depth and (choices := node.get("anyOf") or node.get("oneOf")):
            _add_choices(schema, [self.of(each, depth - 1, inside) for each in choices])
        for part in node.get("allOf") or ():
            _merge(schema, self.of(part, depth, inside))
        if names := schema.pop("required", None):
            known: Any = schema.get("properties", names)
            schema["required"] = list(dict.fromkeys(name for name in names if name in known))

    def _is_hidden(self, field: Any) -> bool:
        field = self._document.resolve(field)
        return is_node(field) and field.get(self._hidden) is True

    def _value(self, value: Any) -> Any:
        """As JSON. A generated document may hold any object, and YAML may repeat one endlessly."""
        if is_node(value):
            self._count()
            return {str(key): self._value(each) for key, each in value.items()}
        if isinstance(value, list | tuple | set):
            self._count()
            return [self._value(each) for each in value]
        return (
            value if value is None or isinstance(value, bool) or _is_number(value) else str(value)
        )

    def _count(self, nodes: int = 1) -> None:
        self._nodes_left -= nodes
        if self._nodes_left < 0:
            raise _TooLarge


def _means_a_file(node: Any, kinds: list[str]) -> bool:
    is_raw = "contentMediaType" in node and "contentEncoding" not in node
    is_binary = is_raw and not re.search("json|^text/", str(node["contentMediaType"]))
    return "file" in kinds or node.get("format") == "binary" or is_binary


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _limits(node: Any) -> Schema:
    limits = {key: node[key] for key in _BOUNDS if _is_number(node.get(key))}
    for inclusive, exclusive in zip(_BOUNDS[:2], _BOUNDS[2:], strict=True):
        if node.get(exclusive) is True and inclusive in limits:  # before OpenAPI 3.1
            limits[exclusive] = limits.pop(inclusive)
    return limits | {k: node[k] for k in _COUNTS if type(node.get(k)) is int and node[k] >= 0}


def _allow_null(schema: Schema) -> None:
    if kinds := types_of(schema):
        schema["type"] = list(dict.fromkeys([*kinds, "null"]))
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" in schema:
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]


def _add_choices(schema: Schema, choices: list[Schema]) -> None:
    others = [each for each in choices if each.get("type") != "null"]
    if len(others) == 1:
        _merge(schema, others[0])
        if len(choices) > 1:
            _allow_null(schema)
    elif all(choices):
        schema["anyOf"] = choices


def _merge(schema: Schema, part: Schema) -> None:
    for key, value in part.items():
        if key == "properties":
            fields = schema.setdefault(key, {})
            for name, field in value.items():
                fields[name] = dict(fields.get(name, ()))
                _merge(fields[name], field)
        elif key == "required":
            schema[key] = [*schema.get(key, ()), *value]
        else:
            schema.setdefault(key, value)


def _without(node: Schema, *keywords: str) -> Schema:
    if node.keys().isdisjoint(keywords):
        return node
    return {key: value for key, value in node.items() if key not in keywords}


def _rewrite(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """What `change` returns as it is, and has nothing changed inside it, is not copied."""
    if _PARTS.isdisjoint(node):
        return change(node)
    copy = dict(node)
    if "properties" in node:
        copy["properties"] = {k: _rewrite(v, change) for k, v in node["properties"].items()}
    if "anyOf" in node:
        copy["anyOf"] = [_rewrite(each, change) for each in node["anyOf"]]
    for keyword in ("items", "additionalProperties"):
        if isinstance(node.get(keyword), dict):
            copy[keyword] = _rewrite(node[keyword], change)
    return change(node if copy == node else copy)
