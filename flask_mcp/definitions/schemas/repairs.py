"""Mend the ways in which real clients bend a tool's arguments, guided by its schema."""

import difflib
from collections.abc import Container
from contextlib import suppress
from typing import Any

import pydantic_core

from flask_mcp.definitions.schemas.json_schemas import Problem, Schema

MAX_PROBLEMS = 20

# n8n sends its own bookkeeping along with every call.
_CLIENT_EXTRAS = frozenset({"toolCallId", "sessionId", "action", "chatInput"})
_OPENS_AN_OBJECT = {"patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref"}

Path = tuple[str | int, ...]


class Repair:
    """One pass over one call's arguments. What cannot be mended ends up in `problems`."""

    def __init__(self, schema: Schema, *, handwritten: bool, sound: Container[str] = ()) -> None:
        self._root = schema
        self._handwritten = handwritten
        self._sound = sound  # arguments that are known to need no repair
        self.problems: list[Problem] = []

    def arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        schema = self._resolved(self._root)
        declared = schema.get("properties", {})
        kept = {k: v for k, v in arguments.items() if k in declared or k not in _CLIENT_EXTRAS}
        return self._object(kept, schema, ())

    def _value(self, value: Any, schema: Any, path: Path) -> Any:
        if len(path) == 1 and path[0] in self._sound:
            return value
        options = self._options(schema)
        types = _types(options)
        if types is None:
            return value
        if isinstance(value, str) and "string" not in types:
            value = _decoded(value)
        if isinstance(value, bool) and "boolean" not in types and types & {"integer", "number"}:
            self.problems.append((path, "Input should be a number, not a boolean"))
        elif isinstance(value, dict) and (only := _only(options, "object")):
            return self._object(value, only, path)
        elif isinstance(value, list) and (only := _only(options, "array")):
            items = None if "prefixItems" in only else only.get("items")
            return [self._value(item, items, (*path, i)) for i, item in enumerate(value)]
        return value

    def _object(self, value: dict[str, Any], schema: Schema, path: Path) -> dict[str, Any]:
        fields, required = schema.get("properties", {}), schema.get("required", ())
        mended = {}
        for name, item in value.items():
            if name not in fields and self._is_closed(schema, path):
                self._unknown(name, fields, path)
                continue
            field = fields.get(name, schema.get("additionalProperties"))
            item = self._value(item, field, (*path, name))
            if item is not None or name in required or name not in fields or self._nullable(field):
                mended[name] = item
        if not self._handwritten:  # We publish `X | None` as not required.
            absent = (name for name in required if name not in mended)
            mended |= {n: None for n in absent if {"type": "null"} in self._options(fields[n])}
        return mended

    def _is_closed(self, schema: Schema, path: Path) -> bool:
        """Whether an undeclared key is a mistake. Ignoring a misspelt filter gives wrong rows."""
        if "properties" not in schema or _OPENS_AN_OBJECT & schema.keys():
            return False
        return schema.get("additionalProperties", self._handwritten and bool(path)) is False

    def _unknown(self, name: str, fields: Schema, path: Path) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            nearest = difflib.get_close_matches(name[:64], fields, n=1)
            known = ", ".join(fields) or "none"
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Known ones: {known}"
            self.problems.append(((*path, name), f"Unknown argument. {hint}"))

    def _nullable(self, schema: Any) -> bool:
        types = _types(self._options(schema))
        return types is None or "null" in types

    def _options(self, schema: Any) -> list[Schema]:
        schema = self._resolved(schema)
        choices = None if "type" in schema else schema.get("anyOf") or schema.get("oneOf")
        return [o for choice in choices for o in self._options(choice)] if choices else [schema]

    def _resolved(self, schema: Any) -> Schema:
        if not isinstance(schema, dict):
            return {}
        name = schema.get("$ref", "").removeprefix("#/$defs/")
        target: Schema = self._root.get("$defs", {}).get(name, schema)
        return target if isinstance(target, dict) else {}


def _types(options: list[Schema]) -> set[str] | None:
    """The JSON types that a schema allows, or `None` if it does not say."""
    types: set[str] = set()
    for option in options:
        if (kind := option.get("type")) is None:
            return None
        types.update([kind] if isinstance(kind, str) else kind)
    return types


def _only(options: list[Schema], kind: str) -> Schema | None:
    matching = [option for option in options if kind in option["type"]]
    return matching[0] if len(matching) == 1 else None


def _decoded(text: str) -> Any:
    with suppress(ValueError):
        value = pydantic_core.from_json(text, allow_inf_nan=False)
        if not isinstance(value, str):
            return value
    return text
