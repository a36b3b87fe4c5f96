"""A declared output type: its published schema, and encoding that enforces it."""

import copy
from itertools import islice
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from flask_mcp.definitions.schemas import json_schemas
from flask_mcp.definitions.schemas.arguments import problems_in
from flask_mcp.definitions.schemas.core_schemas import needs_our_encoder
from flask_mcp.definitions.schemas.json_schemas import Problem, Schema
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.definitions.values.plain_types import NotPlain, Plain


class Output:
    """Encodes values of one type, or of one raw JSON Schema, as a JSON object."""

    def __init__(self, declared: Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        self._plain: Plain | None = None
        schema = copy.deepcopy(declared) if isinstance(declared, dict) else self._compile(declared)
        self._is_wrapped = schema.get("type") != "object"
        self.schema: Schema = json_schemas.wrapped(schema) if self._is_wrapped else schema
        # A handwritten schema is compiled now, so that a mistake in it fails at decoration.
        self._checker = None if self._adapter else json_schemas.checker(self.schema)

    def encode(self, value: Any) -> bytes:
        """The value as JSON that passes `schema`. Raises if it cannot be made so."""
        if self._plain is not None:
            try:
                return self._wrap(encode(self._plain.copy(value)))
            except msgspec.ValidationError:
                pass  # pydantic may yet coerce it, and words the failure if not
        encoded = self._wrap(self._dump(self._adapter, value) if self._adapter else encode(value))
        # pydantic trusts a model instance, though it may have been changed since it was made.
        self.check(encoded)
        return encoded

    def check(self, encoded: bytes) -> None:
        if self._checker is None:
            self._checker = json_schemas.checker(self.schema)
        if problems := list(islice(self._checker(decode(encoded)), 5)):
            raise _mismatch(problems)

    def _compile(self, declared: Any) -> Schema:
        self._adapter = TypeAdapter(declared)
        schema = json_schemas.for_output(self._adapter.json_schema(mode="serialization"))
        self._dumps_as_python = needs_our_encoder(self._adapter.core_schema)
        try:
            self._plain = Plain(self._adapter.core_schema)
        except NotPlain:
            self._plain = None
        return schema

    def _dump(self, adapter: TypeAdapter[Any], value: Any) -> bytes:
        try:
            valid = adapter.validate_python(
                _with_bytes(value) if self._dumps_as_python else value,
                from_attributes=True,
                by_name=True,
            )
        except ValidationError as error:
            raise _mismatch(problems_in(error)) from None
        if not self._dumps_as_python:
            try:
                return adapter.dump_json(valid, by_alias=True, warnings=False)
            except PydanticSerializationError:
                return encode(adapter.dump_python(valid, mode="json", by_alias=True))
        return encode(adapter.dump_python(valid, by_alias=True, warnings=False))

    def _wrap(self, encoded: bytes) -> bytes:
        return b'{"result":%b}' % encoded if self._is_wrapped else encoded


def _with_bytes(value: Any) -> Any:
    """psycopg2 reads `bytea` as a memoryview, which pydantic does not take for bytes."""
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, dict):
        return {key: _with_bytes(item) for key, item in value.items()}
    return [_with_bytes(item) for item in value] if type(value) is list else value


def _mismatch(problems: list[Problem]) -> TypeError:
    found = "; ".join(f"{'.'.join(map(str, at)) or 'result'}: {what}" for at, what in problems)
    return TypeError(f"The result does not match the tool's output schema. {found}")
