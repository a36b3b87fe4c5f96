"""Bring what a tool returned into the shape of its declared output, where pydantic would not."""

import datetime
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from flask_mcp.definitions.schemas.shapes import Shape
from flask_mcp.definitions.values import rows
from flask_mcp.definitions.values.foreign import simplified

_KNOWN_TO_PYDANTIC = {
    *(str, int, float, bool, type(None), bytes, Decimal, UUID),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta),
}


def starts_with_unreadable_rows(value: Any, shape: Shape) -> bool:
    """A quick guess at whether `with_readable_rows` is needed, from the first item of each list."""
    kind: type = type(value)
    if kind is list:
        return bool(value) and starts_with_unreadable_rows(value[0], shape.items)
    if kind is dict:
        fields = shape.fields_with_parts.items()
        return any(starts_with_unreadable_rows(value.get(name), field) for name, field in fields)
    return bool(shape.objects) and rows.is_row(kind) and _readable(value, shape) is not value


def with_readable_rows(value: Any, shape: Shape) -> Any:
    """Turn rows into dicts where an object is declared, unless they have attributes to read.

    pydantic would look for attributes all the same, and fill a model with its defaults.
    """
    kind: type = type(value)
    if not shape.has_parts:
        return value
    if shape.objects and rows.is_row(kind):
        value = _readable(value, shape)
    if isinstance(value, dict):
        names = value if shape.other_fields.has_parts else shape.fields_with_parts.keys() & value
        changed = {name: with_readable_rows(value[name], shape.field(name)) for name in names}
        return {**value, **changed} if changed else value
    if kind is list and shape.items.is_flat and not any(map(rows.is_row, set(map(type, value)))):
        return value
    if shape.arrays and (kind in (list, tuple) or isinstance(value, Iterator)):
        return _like(value, [with_readable_rows(item, shape.items) for item in value])
    return value


def with_plain_values(value: Any, shape: Shape) -> Any:
    """Turn all that is foreign into Python's own types.

    This is for a value that pydantic has refused, as a validator may want the foreign one.
    """
    kind: type = type(value)
    if kind in _KNOWN_TO_PYDANTIC or isinstance(value, BaseModel):
        return value
    if isinstance(value, memoryview):  # psycopg2's `bytea`
        return bytes(value)
    if isinstance(value, dict):
        return {name: with_plain_values(item, shape.field(name)) for name, item in value.items()}
    if shape.objects and rows.is_row(kind):
        return with_plain_values(rows.as_dict(value, shape.fields or None), shape)
    if kind in (list, tuple) or (shape.arrays and rows.is_row(kind)):
        return _like(value, [with_plain_values(item, shape.items) for item in value])
    if not shape.types or any(hasattr(value, name) for name in shape.fields):
        return value  # Our encoder takes the first kind, and pydantic reads the second.
    try:
        return with_plain_values(simplified(value), shape)
    except TypeError:
        return value  # Validation will say where it is.


def _readable(row: Any, shape: Shape) -> Any:
    columns = rows.as_dict(row, shape.fields or None)  # This also refuses a repeated column.
    is_fine = shape.arrays or (shape.fields and rows.has_attributes(type(row)))
    return row if is_fine else columns


def _like(original: Any, items: list[Any]) -> Any:
    return tuple(items) if type(original) is tuple else items
