"""A JSON Schema in a form that is quick to follow while walking a value."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from flask_mcp.definitions.schemas.json_schemas import DECIMAL_MARK, Schema


class Shape:
    """What may stand at one place in a value: each option of a union, with `$ref` followed."""

    def __init__(
        self, options: list[Schema], root: Schema, known: dict[tuple[int, ...], "Shape"]
    ) -> None:
        self.options = options
        self._root = root
        self._known = known
        self.types = _types(options)
        """The JSON types that are allowed. Empty if the schema does not say."""
        self.objects = [each for each in options if "object" in _types([each])]
        self.arrays = [each for each in options if "array" in _types([each])]
        self.is_decimal = any(DECIMAL_MARK in each for each in options)

    @classmethod
    def of(cls, schema: Schema) -> "Shape":
        return cls(list(_options(schema, schema)), schema, {})

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        """The declared properties of an object."""
        declared = [each.get("properties", {}) for each in self.objects]
        return {
            name: self._any_of(each[name] for each in declared if name in each)
            for properties in declared
            for name in properties
        }

    @cached_property
    def other_fields(self) -> "Shape":
        return self._any_of(
            schema
            for each in self.objects
            for schema in (
                each.get("additionalProperties"),
                *each.get("patternProperties", {}).values(),
            )
        )

    @cached_property
    def items(self) -> "Shape":
        return self._any_of(
            schema
            for each in self.arrays
            for schema in (each.get("items"), *each.get("prefixItems", ()))
        )

    @cached_property
    def has_parts(self) -> bool:
        return bool(self.objects or self.arrays)

    @cached_property
    def fields_with_parts(self) -> dict[str, "Shape"]:
        return {name: field for name, field in self.fields.items() if field.has_parts}

    @cached_property
    def is_flat(self) -> bool:
        """Whether nothing inside it is declared to be an object or an array."""
        return not (self.fields_with_parts or self.other_fields.has_parts or self.items.has_parts)

    def field(self, name: str) -> "Shape":
        return self.fields.get(name) or self.other_fields

    def _any_of(self, schemas: Iterable[Any]) -> "Shape":
        # Shared, so that a deep value of a recursive type does not make ever more shapes.
        options = {id(each): each for schema in schemas for each in _options(schema, self._root)}
        if (key := tuple(options)) not in self._known:
            self._known[key] = Shape(list(options.values()), self._root, self._known)
        return self._known[key]


def _options(schema: Any, root: Schema) -> Iterator[Schema]:
    if isinstance(schema, dict):
        name = schema.get("$ref", "").removeprefix("#/$defs/")
        schema = root.get("$defs", {}).get(name, schema)
    if not isinstance(schema, dict):
        return
    choices = None if "type" in schema else schema.get("anyOf") or schema.get("oneOf")
    if not choices:
        yield schema
    for choice in choices or ():
        yield from _options(_ANYTHING if choice is True else choice, root)


def _types(options: list[Schema]) -> frozenset[str]:
    types: set[str] = set()
    for option in options:
        if (kind := option.get("type")) is None:
            return frozenset()
        types.update([kind] if isinstance(kind, str) else kind)
    return frozenset(types)


_ANYTHING: Schema = {}
