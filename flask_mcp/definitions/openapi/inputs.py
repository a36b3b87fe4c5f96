"""A tool's arguments, and the place that each has in an HTTP request."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from flask_mcp.definitions.openapi.schemas import is_file, types_of
from flask_mcp.definitions.schemas.json_schemas import Schema

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
BODY = "body"
"""The argument that holds a body which is not an object with named fields."""

Place = Literal["path", "query", "header", "body", "whole body", "filename"]
Style = Literal["json", "spread", "brackets", "dashes", ",", " ", "|", "\t"]
"""How a list or an object is written in a query or a form."""


@dataclass(frozen=True)
class Field:
    name: str
    place: Place | None
    schema: Any
    is_required: bool = False
    style: Style = "json"
    argument: str = ""
    or_else: str | None = None
    """The argument whose value is sent if this one is left out."""


@dataclass
class Inputs:
    media_type: str | None = None
    fields: list[Field] = field(default_factory=list)
    keywords: Schema = field(default_factory=dict)
    """What else the schema says of the arguments as a whole."""
    others_go_to: Place | None = None
    needs_a_body: bool = True
    has_checkboxes: bool = False
    """A browser leaves out a box that is not ticked, and apps take any value for a tick."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """What is sent for an argument that is left out."""
    constants: dict[str, str] = field(default_factory=dict)
    _by_argument: dict[str, Field] = field(default_factory=dict)

    def add(self, new: Field, *, shared: bool = False) -> Field:
        """Name its argument. If `shared`, one argument serves all the fields of its name."""
        name = new.name if shared else re.sub(r"[^\w.-]+", "_", new.name, flags=re.ASCII)
        name = name if name == new.name else name.strip("_") or "value"
        if new.place == "filename":
            name += "_filename"
        if not shared and (first := self._by_argument.get(name[:64])):
            if first.place == "path" and new.is_required:
                new = replace(new, is_required=False, or_else=first.argument)
            name = f"{str(new.place).split()[-1]}_{name}"
            while name[:64] in self._by_argument:
                name = f"_{name}"
        new = replace(new, argument=name if shared else name[:64])
        self.fields.append(new)
        self._by_argument[new.argument] = new
        if new.place == "body" and self.media_type == MULTIPART and is_file(new.schema):
            self.add(Field(new.name, "filename", _filename_of(new)), shared=shared)
        return new

    def add_body(self, schema: Schema, style: Style, *, is_required: bool) -> None:
        if not has_named_fields(schema):
            self.add(Field(BODY, "whole body", schema, is_required, style))
            return
        for name, each in schema["properties"].items():
            is_needed = is_required and name in schema.get("required", ())
            self.add(Field(name, "body", each, is_needed, style))
        if schema.get("additionalProperties") and schema["properties"]:
            self.keywords["additionalProperties"], self.others_go_to = True, "body"

    def add_key(self, argument: str | None) -> None:
        """An idempotency key that is none of the operation's own fields is not sent."""
        if argument and not self.knows(argument):
            self.add(Field(argument, None, {"type": "string"}, True), shared=True)

    def knows(self, argument: str) -> bool:
        return argument in self._by_argument

    def schema(self) -> Schema:
        properties: Schema = {}
        for each in self.fields:
            described = each.schema if isinstance(each.schema, dict) else {}
            properties[each.argument] = properties.get(each.argument, {}) | described
            if note := _note(each, self.media_type):
                told = properties[each.argument].get("description", "")
                properties[each.argument]["description"] = f"{told} {note}".strip()
        required = list(dict.fromkeys(each.argument for each in self.fields if each.is_required))
        schema = {**self.keywords, "type": "object", "properties": properties}
        return schema | {"required": required} if required else schema


def has_named_fields(schema: Schema) -> bool:
    if "properties" not in schema or types_of(schema)[:1] not in ([], ["object"]):
        return False
    is_open = schema.get("additionalProperties") and not schema["properties"]
    return not is_open and not any("properties" in each for each in schema.get("anyOf", ()))


def is_json(media_type: str | None) -> bool:
    return media_type is not None and media_type.endswith(("/json", "+json"))


def _filename_of(file: Field) -> Schema:
    description = f"The file name of {file.argument}, with its extension."
    if "items" in file.schema:
        return {"type": "array", "items": {"type": "string"}, "description": description}
    return {"type": "string", "description": description}


def _note(each: Field, media_type: str | None) -> str | None:
    if each.or_else:
        return f"If left out, the same as {each.or_else}."
    return (
        "A file's content, in base64." if is_file(each.schema) and not is_json(media_type) else None
    )
