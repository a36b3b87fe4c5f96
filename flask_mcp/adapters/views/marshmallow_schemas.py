"""What a marshmallow schema loads, as a JSON Schema."""

import sys
from typing import Any

from flask_mcp.definitions.openapi.schemas import FILE
from flask_mcp.definitions.schemas.json_schemas import Schema

_TYPES: dict[str, Schema] = {
    "Upload": FILE,
    "File": FILE,
    "UUID": {"type": "string", "format": "uuid"},
    "Email": {"type": "string", "format": "email"},
    "String": {"type": "string"},
    "Boolean": {"type": "boolean"},
    "Integer": {"type": "integer"},
    "Decimal": {"anyOf": [{"type": "number"}, {"type": "string"}]},
    "Number": {"type": "number"},
    "Mapping": {"type": "object"},
    "Tuple": {"type": "array"},
}
_TIMES = {"Date": "date", "Time": "time", "DateTime": "date-time"}


def is_schema(value: Any) -> bool:
    base = getattr(sys.modules.get("marshmallow"), "Schema", ())
    return issubclass(value if isinstance(value, type) else type(value), base)


def schema_of(given: Any, inside: tuple[type, ...] = ()) -> Schema:
    schema = given() if isinstance(given, type) else given
    one: Schema = {"type": "object"}
    if inside.count(type(schema)) < 2:  # It may hold itself.
        fields = {each.data_key or name: each for name, each in schema.load_fields.items()}
        optional = schema.partial or ()
        one["properties"] = {k: _field(v, (*inside, type(schema))) for k, v in fields.items()}
        one["required"] = [
            key
            for key, each in fields.items()
            if each.required and optional is not True and each.name not in optional
        ]
        one |= {"additionalProperties": True} if schema.unknown == "include" else {}
    return {"type": "array", "items": one} if schema.many else one


def _field(field: Any, inside: tuple[type, ...]) -> Schema:
    schema = _type(field, inside)
    for validator in field.validators:
        schema |= _limits(validator, schema.get("type"))
    if text := field.metadata.get("description"):
        schema["description"] = str(text)
    if isinstance(field.load_default, str | int | float | list):
        schema["default"] = field.load_default
    return schema | {"nullable": field.allow_none, "writeOnly": field.load_only}


def _type(field: Any, inside: tuple[type, ...]) -> Schema:
    kinds = [each.__name__ for each in type(field).__mro__]
    if "Pluck" in kinds:
        one = _field(field.schema.fields[field.field_name], inside)
        return {"type": "array", "items": one} if field.many else one
    if "Nested" in kinds:
        return schema_of(field.schema, inside)
    if "DelimitedFieldMixin" in kinds:
        return {"type": "string", "description": f"Separated by {field.delimiter!r}."}
    if "List" in kinds:
        return {"type": "array", "items": _field(field.inner, inside)}
    if "Enum" in kinds:
        return {"enum": [each.value if field.by_value else each.name for each in field.enum]}
    if time := next((_TIMES[each] for each in kinds if each in _TIMES), None):
        if field.format in (None, "iso", "iso8601"):
            return {"type": "string", "format": time}
        kind = "number" if field.format.startswith("timestamp") else "string"
        return {"type": kind, "description": f"Written as {field.format}."}
    return dict(next((_TYPES[each] for each in kinds if each in _TYPES), {}))


def _limits(validator: Any, kind: str | None) -> Schema:
    name = type(validator).__name__
    if name == "OneOf":
        return {"enum": list(validator.choices)}
    if name == "Length" and kind in ("string", "array"):
        unit, exact = "Length" if kind == "string" else "Items", validator.equal
        return {f"min{unit}": exact or validator.min, f"max{unit}": exact or validator.max}
    if name == "Range":
        return {
            "minimum" if validator.min_inclusive else "exclusiveMinimum": validator.min,
            "maximum" if validator.max_inclusive else "exclusiveMaximum": validator.max,
        }
    return {}
