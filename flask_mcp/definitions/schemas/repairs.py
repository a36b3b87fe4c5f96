"""Mend the ways in which real clients bend a tool's arguments, guided by its schema."""

import difflib
import sys
from collections.abc import Container
from typing import Any

import msgspec
import pydantic_core

from flask_mcp.definitions.schemas.json_schemas import MAX_PROBLEMS, Problem, Schema
from flask_mcp.definitions.schemas.numerals import decode_exactly
from flask_mcp.definitions.schemas.shapes import Shape

# n8n sends its own bookkeeping along with every call.
_CLIENT_EXTRAS = frozenset({"toolCallId", "sessionId", "action", "chatInput"})
_OPENS_AN_OBJECT = {"patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref"}
_NEVER_MENDED = frozenset({int, float, type(None)})

Path = tuple[str | int, ...]


class Repair:
    """One pass over one call's arguments. What cannot be mended ends up in `problems`.

    The pass leaves alone the arguments named in `sound`, and each list's items past the first
    `reach`. With `exact`, numbers in JSON text keep all their digits. With `fills_nulls`, an
    `X | None` that is left out and has no default becomes null, as we publish it as not required.
    """

    def __init__(
        self,
        shape: Shape,
        *,
        handwritten: bool,
        fills_nulls: bool,
        exact: bool = False,
        sound: Container[str] = (),
        reach: int = sys.maxsize,
    ) -> None:
        self._shape = shape
        self._handwritten = handwritten
        self._fills_nulls = fills_nulls
        self._exact = exact
        self._sound = sound
        self._reach = reach
        self.problems: list[Problem] = []
        self.has_skipped_items = False

    @property
    def has_given_up(self) -> bool:
        """Whether there are as many problems as an error shows, so that the pass has stopped."""
        return len(self.problems) >= MAX_PROBLEMS

    def arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        kept, objects = dict(arguments), self._shape.objects
        # A tool that takes any key may well be sent an `action` that is meant for it.
        if "toolCallId" in kept or all(self._is_closed(each, ()) for each in objects):
            for name in _CLIENT_EXTRAS - self._shape.fields.keys():
                kept.pop(name, None)
        return self._object(kept, self._shape, ()) if len(objects) == 1 else kept

    def _value(self, value: Any, shape: Shape, path: Path) -> Any:
        types = shape.types
        if not types:
            return value
        if isinstance(value, str) and "string" not in types:
            value = self._decoded(value)
        if isinstance(value, dict):
            return self._object(value, shape, path) if len(shape.objects) == 1 else value
        if isinstance(value, list):
            is_uniform = len(shape.arrays) == 1 and "prefixItems" not in shape.arrays[0]
            return self._list(value, shape.items, path) if is_uniform else value
        if isinstance(value, bool) and "boolean" not in types and types & {"integer", "number"}:
            self.problems.append((path, "Input should be a number, not a boolean"))
        return value

    def _list(self, value: list[Any], shape: Shape, path: Path) -> list[Any]:
        mended = list(value)
        self.has_skipped_items |= len(value) > self._reach
        for index, item in enumerate(value[: self._reach]):
            if type(item) not in _NEVER_MENDED:
                mended[index] = self._value(item, shape, (*path, index))
                if self.has_given_up:
                    break
        return mended

    def _object(self, value: dict[str, Any], shape: Shape, path: Path) -> dict[str, Any]:
        (schema,), fields = shape.objects, shape.fields
        required = schema.get("required", ())
        mended = {}
        for name, item in value.items():
            if self.problems and self.has_given_up:
                break
            if name not in fields and self._is_closed(schema, path):
                self.problems.append(((*path, name), _unknown(name, fields)))
                continue
            has_known_shape = name in fields or "patternProperties" not in schema
            is_sound = type(item) in _NEVER_MENDED or (not path and name in self._sound)
            if has_known_shape and not is_sound:
                item = self._value(item, shape.field(name), (*path, name))
            if (
                item is not None
                or name in required
                or name not in fields
                or _takes_null(fields[name])
            ):
                mended[name] = item
        if self._fills_nulls:
            for name in required:
                if name not in mended and "null" in shape.field(name).types:
                    mended[name] = None
        return mended

    def _is_closed(self, schema: Schema, path: Path) -> bool:
        """Whether an undeclared key is a mistake. Ignoring a misspelt filter gives wrong rows."""
        if "properties" not in schema or _OPENS_AN_OBJECT & schema.keys():
            return False
        is_open_by_default = self._handwritten and bool(path)
        return schema.get("additionalProperties", is_open_by_default) is False

    def _decoded(self, text: str) -> Any:
        try:
            value = pydantic_core.from_json(text, allow_inf_nan=False)  # It limits the nesting.
            if isinstance(value, str):
                return text
            return decode_exactly(text) if self._exact else value
        except (ValueError, msgspec.DecodeError):
            return text


def _takes_null(shape: Shape) -> bool:
    return not shape.types or "null" in shape.types


def _unknown(name: str, fields: dict[str, Shape]) -> str:
    if nearest := difflib.get_close_matches(name[:64], fields, n=1):
        return f"Unknown argument. Did you mean {nearest[0]!r}?"
    return f"Unknown argument. Known ones: {', '.join(fields) or 'none'}"
