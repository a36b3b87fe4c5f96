"""A msgspec twin for output types that are plain data, which checks and encodes them faster.

A type is plain if it has no validator, serializer or setting that pydantic would have to apply.
Anything that this module does not know raises `NotPlain`, and is left to pydantic.
"""

import datetime
import sys
import uuid
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec

_SCALARS: dict[str, Any] = {
    "any": Any,
    "bool": bool,
    "bytes": bytes,
    "date": datetime.date,
    "datetime": datetime.datetime,
    "uuid": uuid.UUID,
}
# pydantic reads some of these from text in its own way.
_NEVER_PARSED = (bytes, datetime.date, datetime.datetime, uuid.UUID, Decimal)
_BOUNDS = {"ge", "gt", "le", "lt"}
_LENGTHS = {"min_length", "max_length"}
_WITHOUT_EFFECT = {"type", "ref", "metadata", "microseconds_precision"}
_OF_A_CLASS = {"cls", "schema", "config", "custom_init", "root_model", "frozen"}
_OF_A_DATACLASS = {"post_init", "fields", "slots"}
_OF_ITS_FIELDS = {"fields", "model_name", "dataclass_name", "computed_fields", "collect_init_only"}
_OF_A_FIELD = {"schema", "name", "required", "frozen", "init", "kw_only"}
_HARMLESS_CONFIG = {"title", "from_attributes", "validate_by_name", "validate_by_alias"}

Node = dict[str, Any]


class NotPlain(Exception):
    pass


def plain_type(core_schema: Any) -> Any:
    """The msgspec type that accepts no more than this pydantic core schema does."""
    definitions = {each["ref"]: each for each in core_schema.get("definitions", ())}
    return _twin(core_schema["schema"] if definitions else core_schema, definitions)


def as_plain(value: Any, twin: Any) -> Any:
    """Copy the declared fields of `value` into its twin, or raise `msgspec.ValidationError`."""
    return msgspec.convert(value, twin, from_attributes=True, builtin_types=_NEVER_PARSED)


def _twin(node: Node, definitions: dict[str, Node]) -> Any:
    match kind := node["type"]:
        case "definition-ref" if node["schema_ref"] in definitions:
            _only(node, {"schema_ref"})
            others = {ref: each for ref, each in definitions.items() if ref != node["schema_ref"]}
            return _twin(definitions[node["schema_ref"]], others)
        case "model" | "dataclass" | "typed-dict":
            return _struct(node, definitions)
        case "list":
            item = _twin(node.get("items_schema", {"type": "any"}), definitions)
            return _limited(list[item], node, _LENGTHS, {"items_schema"})  # type: ignore[valid-type]
        case "dict" if node.get("keys_schema", {}).get("type") in (None, "any", "str"):
            _only(node.get("keys_schema", {}), set())
            item = _twin(node.get("values_schema", {"type": "any"}), definitions)
            return _limited(dict[str, item], node, set(), {"keys_schema", "values_schema"})  # type: ignore[valid-type]
        case "nullable":
            _only(node, {"schema"})
            return _twin(node["schema"], definitions) | None
        case "literal" if all(type(each) is str for each in node["expected"]):
            _only(node, {"expected"})
            return Literal[tuple(node["expected"])]
        case "enum" if node.get("sub_type") == "str":
            _only(node, {"cls", "members", "sub_type"})
            return node["cls"]
        case "int" if all(abs(node[bound]) < 2**63 for bound in _BOUNDS & node.keys()):
            return _limited(int, node, _BOUNDS)
        case "float":  # The outer bounds refuse NaN and infinity.
            low = {} if node.keys() & {"ge", "gt"} else {"ge": -sys.float_info.max}
            high = {} if node.keys() & {"le", "lt"} else {"le": sys.float_info.max}
            return _limited(float, {**node, **low, **high}, _BOUNDS)
        case "str":
            return _limited(str, node, _LENGTHS)
        case "decimal":
            return _limited(Decimal, node, set())
        case _ if kind in _SCALARS:
            return _limited(_SCALARS[kind], node, set())
    raise NotPlain


def _struct(node: Node, definitions: dict[str, Node]) -> Any:
    _only(node, _OF_A_CLASS | _OF_A_DATACLASS | {"computed_fields", "extra_behavior"})
    _only(node.get("config", {}), _HARMLESS_CONFIG)
    body = node.get("schema", node)
    if body is not node:
        _only(body, _OF_ITS_FIELDS)
    hooks = ("custom_init", "root_model", "post_init", "computed_fields")
    if "fields" not in body or any(node.get(hook) or body.get(hook) for hook in hooks):
        raise NotPlain
    if node.get("extra_behavior", "ignore") != "ignore":
        raise NotPlain
    fields = body["fields"]
    named = fields if isinstance(fields, dict) else {field["name"]: field for field in fields}
    if not all(name.isidentifier() and not name.startswith("_") for name in named):
        raise NotPlain
    return msgspec.defstruct(
        "Plain",
        [(name, _field(field, definitions)) for name, field in named.items()],
        rename={name: name for name in named},
        gc=False,
    )


def _field(field: Node, definitions: dict[str, Node]) -> Any:
    """Every field of a twin is required. A value that relies on a default goes to pydantic."""
    _only({key: value for key, value in field.items() if value is not False}, _OF_A_FIELD)
    schema = field["schema"]
    if schema["type"] == "default":
        _only(schema, {"schema", "default", "default_factory", "default_factory_takes_data"})
        schema = schema["schema"]
    return _twin(schema, definitions)


def _limited(base: Any, node: Node, limits: set[str], parts: set[str] | None = None) -> Any:
    _only(node, limits | (parts or set()))
    found = {limit: node[limit] for limit in limits & node.keys()}
    return Annotated[base, msgspec.Meta(**found)] if found else base


def _only(node: Node, known: set[str]) -> None:
    # A developer who edits the JSON Schema may have made it stricter than the type.
    edits = node.get("metadata", {}).keys() & {
        "pydantic_js_extra",
        "pydantic_js_annotation_functions",
    }
    if edits or node.keys() - known - _WITHOUT_EFFECT:
        raise NotPlain
