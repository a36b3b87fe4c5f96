"""A view's arguments: its route's variables, and what `input=` or the app's OpenAPI adds."""

from dataclasses import dataclass, replace
from typing import Any

from flask_mcp.adapters.views import forms, marshmallow_schemas, models
from flask_mcp.definitions.openapi import schemas
from flask_mcp.definitions.openapi.documents import Document
from flask_mcp.definitions.openapi.inputs import (
    BODY,
    FORM,
    JSON,
    MULTIPART,
    Field,
    Inputs,
    Place,
    Style,
)
from flask_mcp.definitions.openapi.operations import Documented
from flask_mcp.definitions.schemas import json_schemas
from flask_mcp.definitions.schemas.json_schemas import Schema

_NO_DOCUMENT = Document({"openapi": "3.1"})
_ABOUT_FIELDS = ("type", "properties", "required")


@dataclass
class ViewArguments:
    method: str
    as_form: bool | None
    variables: list[Field]
    key: str | None
    """The idempotency key, which need not be anything that the view knows."""

    def __post_init__(self) -> None:
        self.inputs = Inputs()
        self.checked: Any = None
        """A pydantic model or a JSON Schema."""
        self.published: Schema | None = None

    def read(self, declared: Any, documented: Documented | None) -> None:
        if declared is None:
            self._read_document(documented)
        elif models.is_model(declared):
            self._read_model(declared)
        elif isinstance(declared, dict):
            self._read_schema(declared)
        elif forms.is_form_class(declared):
            self.as_form = self.as_form is not False
            self.inputs.constants = forms.only_button(declared)
            self._read_schema(forms.schema_of(declared), "dashes")
        elif marshmallow_schemas.is_schema(declared):
            schema = schemas.convert(_NO_DOCUMENT, marshmallow_schemas.schema_of(declared))
            self._lay_out(schema, "json")
            self._publish_loosely()
        else:
            raise TypeError(
                "input= must be a pydantic model, a list of them, a marshmallow schema, a WTForms "
                "form class or a JSON Schema."
            )

    def _read_document(self, documented: Documented | None) -> None:
        for each in self.variables:
            self.inputs.add(each)
        if documented is not None:
            # An optional header is seldom more than a switch for a proxy or a cache.
            documented.add_to(self.inputs, lambda each: each.place != "header" or each.is_required)
        if self.method == "GET":
            self.inputs.needs_a_body = False
        elif self.inputs.media_type is None and self.method != "DELETE":
            self.inputs.media_type = FORM if self.as_form else JSON
        self._publish_loosely()

    def _publish_loosely(self) -> None:
        self.inputs.add_key(self.key)
        schema = self.inputs.schema()
        self.checked, self.published = schemas.to_check(schema), schemas.to_publish(schema)

    def _read_schema(self, schema: Schema, style: Style = "json") -> None:
        json_schemas.verify(schema)  # so that a mistake in it is named as such
        self._lay_out(schema, style)
        self.inputs.add_key(self.key)
        if self.method != "PATCH":  # It changes only what it names.
            self.inputs.defaults = {
                each.argument: each.schema["default"]
                for each in self.inputs.fields
                if isinstance(each.schema, dict) and each.schema.get("default") is not None
            }
        self.checked = self.published = self.inputs.schema()

    def _read_model(self, declared: Any) -> None:
        base = models.base_of(declared)
        fields = {
            key: models.file_schema(each.annotation) if self.as_form else {}
            for key, each in models.keys_of(base).items()
        }
        is_open = base.model_config.get("extra") == "allow"
        schema = {"type": "object", "properties": fields, "additionalProperties": is_open}
        self._lay_out({} if models.is_whole_body(declared) else schema, "json")
        self.inputs.add_key(self.key)
        added = [each for each in self.inputs.fields if each.place in ("path", "filename", None)]
        self.checked = models.with_fields(base, [replace(f, name=f.argument) for f in added])

    def _lay_out(self, schema: Schema, style: Style) -> None:
        inputs, fields = self.inputs, schema.get("properties", {})
        is_whole = schema["type"] != "object" if "type" in schema else "properties" not in schema
        has_files = any(map(schemas.is_file, fields.values())) and self.as_form is not False
        if self.method != "GET":
            inputs.media_type = MULTIPART if has_files else FORM if self.as_form else JSON
        inputs.has_checkboxes = bool(self.as_form)
        for each in self.variables:
            inputs.add(each, shared=True)
        if is_whole:
            if inputs.media_type != JSON:
                raise TypeError("input= must be an object, as a query or a form has named fields.")
            inputs.keywords = {k: v for k, v in schema.items() if k in ("$defs", "definitions")}
            whole = {k: v for k, v in schema.items() if k not in inputs.keywords}
            inputs.add(Field(BODY, "whole body", whole, True))
            return
        inputs.keywords = {k: v for k, v in schema.items() if k not in _ABOUT_FIELDS}
        in_path, places = {each.name for each in self.variables}, self._places()
        for name, each in fields.items():
            for place in places:
                place = "path" if place == "query" and name in in_path else place
                field = Field(name, place, each, name in schema.get("required", ()), style)
                inputs.add(field, shared=True)
        if "properties" not in schema:
            inputs.keywords.setdefault("additionalProperties", True)
        inputs.others_go_to = places[-1]

    def _places(self) -> list[Place]:
        """Apps read the input of a DELETE from either place, and nothing says from which."""
        if self.method == "DELETE" and self.inputs.media_type == JSON:
            return ["query", "body"]
        return ["query" if self.method == "GET" else "body"]
