"""A declared output type: its published schema, and encoding that enforces it."""

from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from flask_mcp.definitions.schemas import core_schemas, json_schemas
from flask_mcp.definitions.schemas.arguments import problems_in
from flask_mcp.definitions.schemas.json_schemas import Problem, Schema
from flask_mcp.definitions.schemas.shapes import Shape
from flask_mcp.definitions.values import fitting
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.definitions.values.foreign import simplified
from flask_mcp.definitions.values.plain_types import NotPlain, Plain


class Output:
    """Encodes values of one type, or of one raw JSON Schema, as a JSON object."""

    def __init__(self, declared: Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        self._plain: Plain | None = None
        is_handwritten = isinstance(declared, dict)
        schema = json_schemas.kept(declared) if is_handwritten else self._compile(declared)
        self._unwrapped = schema
        self._is_wrapped = schema.get("type") != "object"
        self.schema: Schema = json_schemas.wrapped(schema) if self._is_wrapped else schema
        if is_handwritten:
            json_schemas.verify(self.schema)

    def encode(self, value: Any) -> bytes:
        """The value as JSON that passes `schema`. Raises if it cannot be made so."""
        if self._plain is not None:
            if fitting.starts_with_unreadable_rows(value, self._shape):
                value = fitting.with_readable_rows(value, self._shape)
            try:
                return self._wrap(encode(self._plain.copy(value)))
            except msgspec.ValidationError:
                pass  # pydantic converts more, and explains a failure better.
        value = fitting.with_readable_rows(value, self._shape)
        encoded = self._wrap(self._dump(self._adapter, value) if self._adapter else encode(value))
        # pydantic trusts a model instance, though it may have been changed since it was made.
        self.check(encoded)
        return encoded

    def check(self, encoded: bytes) -> None:
        if problems := list(islice(self._checker(decode(encoded)), 5)):
            raise _mismatch(problems)

    @cached_property
    def _checker(self) -> json_schemas.Checker:
        return json_schemas.checker(self.schema)

    @cached_property
    def _shape(self) -> Shape:
        """With the names that fields have in Python."""
        if self._adapter is None:
            return Shape.of(self._unwrapped)
        return Shape.of(core_schemas.output_schema(self._adapter, by_alias=False))

    def _compile(self, declared: Any) -> Schema:
        self._adapter = TypeAdapter(declared)
        schema = json_schemas.for_output(core_schemas.output_schema(self._adapter))
        self._dumps_as_python = core_schemas.dumps_as_python(self._adapter)
        try:
            self._plain = Plain(self._adapter)
        except NotPlain:
            self._plain = None
        return schema

    def _dump(self, adapter: TypeAdapter[Any], value: Any) -> bytes:
        with suppress(ValidationError, PydanticSerializationError):
            return self._dump_as_it_is(adapter, value)
        try:
            return self._dump_as_it_is(adapter, fitting.with_plain_values(value, self._shape))
        except ValidationError as error:
            raise _mismatch(problems_in(error)) from None

    def _dump_as_it_is(self, adapter: TypeAdapter[Any], value: Any) -> bytes:
        valid = adapter.validate_python(value, from_attributes=True, by_name=True)
        if self._dumps_as_python:
            return encode(adapter.dump_python(valid, by_alias=True, warnings=False))
        options: dict[str, Any] = {"by_alias": True, "warnings": False, "fallback": simplified}
        try:
            return adapter.dump_json(valid, **options)
        except PydanticSerializationError as error:
            if "surrogate" in str(error):  # which our encoder replaces
                return encode(adapter.dump_python(valid, mode="json", **options))
            raise

    def _wrap(self, encoded: bytes) -> bytes:
        return b'{"result":%b}' % encoded if self._is_wrapped else encoded


def _mismatch(problems: list[Problem]) -> TypeError:
    found = "; ".join(f"{'.'.join(map(str, at)) or 'result'}: {what}" for at, what in problems)
    return TypeError(f"The result does not match the tool's output schema. {found}")
