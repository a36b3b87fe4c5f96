"""A pydantic type as `input=`. It checks the arguments, and the view gets them as they came."""

import typing
import uuid
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, RootModel, SecretBytes, SecretStr, create_model
from pydantic import Field as ModelField
from pydantic.fields import FieldInfo

from flask_mcp.definitions.openapi.inputs import BODY, Field
from flask_mcp.definitions.openapi.schemas import FILE
from flask_mcp.definitions.schemas.json_schemas import Schema
from flask_mcp.definitions.schemas.numerals import Numeral
from flask_mcp.definitions.values.encoding import decode, encode


def is_whole_body(declared: Any) -> bool:
    is_root = isinstance(declared, type) and issubclass(declared, RootModel)
    return is_root or typing.get_origin(declared) is list


def is_model(declared: Any) -> bool:
    return is_whole_body(declared) or (
        isinstance(declared, type) and issubclass(declared, BaseModel)
    )


def keys_of(model: Any) -> dict[str, FieldInfo]:
    return {_key(name, each): each for name, each in model.model_fields.items()}


def base_of(declared: Any) -> Any:
    fields: dict[str, Any] = {BODY: (declared, ...)}
    return create_model("Body", **fields) if is_whole_body(declared) else declared


def with_fields(base: Any, added: list[Field]) -> Any:
    """By alias, as a variable may have a name that no field can, such as `_id` or `json`."""
    own = keys_of(base)
    fields: dict[str, Any] = {
        f"flask_mcp_{n}": (
            _type_of(each.schema),
            ModelField(
                ... if each.is_required else None,
                alias=each.name,
                description=each.schema.get("description"),
            ),
        )
        for n, each in enumerate(added)
        if each.name not in own
    }
    return create_model("Arguments", __base__=base, **fields) if fields else base


def file_schema(annotation: Any) -> Schema:
    """Empty, unless this is bytes or a list of them."""
    if annotation is bytes:
        return FILE
    inner = next(filter(None, map(file_schema, typing.get_args(annotation))), {})
    return {"items": inner} if inner and typing.get_origin(annotation) is list else inner


def as_sent(sent: Any, valid: Any, *, with_defaults: bool) -> Any:
    """`sent`, with its integers and booleans as pydantic read them.

    The published schema promises the model's defaults, and the view may not know them.
    """
    if isinstance(valid, RootModel):
        valid = valid.root
    if isinstance(valid, BaseModel) and isinstance(sent, dict):
        sent = dict(sent)
        for name, field in type(valid).model_fields.items():
            key, value = _key(name, field), getattr(valid, name)
            if key in sent:
                sent[key] = as_sent(sent[key], value, with_defaults=with_defaults)
            elif with_defaults and value is not None and name not in valid.model_fields_set:
                is_secret = isinstance(value, SecretStr | SecretBytes)
                sent[key] = decode(encode(value.get_secret_value() if is_secret else value))
    elif isinstance(valid, list) and isinstance(sent, list) and len(valid) == len(sent):
        return [
            as_sent(*pair, with_defaults=with_defaults) for pair in zip(sent, valid, strict=True)
        ]
    elif isinstance(valid, Decimal) and type(sent) is Numeral:
        # The view reads a JSON number as a float, so one that would lose digits goes as text.
        return sent if Decimal(repr(sent)) == Decimal(sent.text) else sent.text
    elif type(valid) in (bool, int) and type(sent) is not type(valid):
        return valid
    return sent


def _key(name: str, field: FieldInfo) -> str:
    choices = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((each for each in choices if isinstance(each, str)), name)


def _type_of(schema: Schema) -> Any:
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    if schema["type"] == "array":
        return list[str]
    if schema["type"] == "string":
        return uuid.UUID if "format" in schema else str
    kind = int if schema["type"] == "integer" else float
    return Annotated[kind, ModelField(ge=schema.get("minimum"), le=schema.get("maximum"))]
