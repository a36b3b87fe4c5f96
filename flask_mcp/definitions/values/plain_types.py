"""A msgspec twin for output types that are plain data, which checks and encodes them faster.

A type is plain if it has no validator, serializer or setting that pydantic would have to apply.
The twin is built from pydantic's core schema. A node with any key that is not listed here raises
`NotPlain`, and the type is left to pydantic, so a new version can cost speed but never a check.
"""

import datetime
import sys
import uuid
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from pydantic import TypeAdapter

from flask_mcp.definitions.schemas.core_schemas import Node, nodes

_SCALARS: dict[str, Any] = {
    "any": Any,
    "bool": bool,
    "bytes": bytes,
    "date": datetime.date,
    "datetime": datetime.datetime,
    "uuid": uuid.UUID,
}
# msgspec and pydantic parse these from text differently, so text for one is left to pydantic.
_NEVER_PARSED = (bytes, datetime.date, datetime.datetime, uuid.UUID, Decimal)
_BOUNDS = {"ge", "gt", "le", "lt"}
_LENGTHS = {"min_length", "max_length"}

# The keys that each kind of node may have.
_WITHOUT_EFFECT = {"type", "ref", "metadata", "microseconds_precision"}
_OF_A_CLASS = {"cls", "schema", "config", "custom_init", "root_model", "frozen"}
_OF_A_DATACLASS = {"post_init", "fields", "slots"}
_OF_ITS_FIELDS = {"fields", "model_name", "dataclass_name", "computed_fields", "collect_init_only"}
_OF_A_FIELD = {"schema", "name", "required", "frozen", "init", "kw_only"} | {
    "validation_alias",
    "serialization_alias",
}
_HARMLESS_CONFIG = {"title", "from_attributes", "validate_by_name", "validate_by_alias"}


class NotPlain(Exception):
    """The type needs something that only pydantic does."""


class Plain:
    """Accepts only values that pydantic would accept for the type, and gives the same JSON."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        core_schema: Any = adapter.core_schema
        definitions = {each["ref"]: each for each in core_schema.get("definitions", ())}
        root = core_schema["schema"] if definitions else core_schema
        self._twins = [_twin(root, definitions, by_alias=False)]
        # A twin with aliases would also read by them, so it copies from the twin without.
        if any("serialization_alias" in node for node in nodes(core_schema)):
            self._twins.append(_twin(root, definitions, by_alias=True))

    def copy(self, value: Any) -> Any:
        """The declared fields of `value`, checked. Raises `msgspec.ValidationError`."""
        for twin in self._twins:
            value = msgspec.convert(value, twin, from_attributes=True, builtin_types=_NEVER_PARSED)
        return value


def _twin(node: Node, definitions: dict[str, Node], by_alias: bool) -> Any:
    match kind := node["type"]:
        case "definition-ref" if node["schema_ref"] in definitions:
            _only(node, {"schema_ref"})
            # Without its own definition in reach, a recursive type ends as `NotPlain`.
            others = {ref: each for ref, each in definitions.items() if ref != node["schema_ref"]}
            return _twin(definitions[node["schema_ref"]], others, by_alias)
        case "model" | "dataclass" | "typed-dict":
            return _struct(node, definitions, by_alias)
        case "list":
            item = _twin(node.get("items_schema", {"type": "any"}), definitions, by_alias)
            return _limited(list[item], node, _LENGTHS, {"items_schema"})  # type: ignore[valid-type]
        case "dict" if node.get("keys_schema", {}).get("type") in (None, "any", "str"):
            _only(node.get("keys_schema", {}), set())
            item = _twin(node.get("values_schema", {"type": "any"}), definitions, by_alias)
            return _limited(dict[str, item], node, set(), {"keys_schema", "values_schema"})  # type: ignore[valid-type]
        case "nullable":
            _only(node, {"schema"})
            return _twin(node["schema"], definitions, by_alias) | None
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


def _struct(node: Node, definitions: dict[str, Node], by_alias: bool) -> Any:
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
    aliases = {name: _alias(name, field) for name, field in named.items()}
    return msgspec.defstruct(
        "Plain",
        [(name, _field(field, definitions, by_alias)) for name, field in named.items()],
        rename={name: aliases[name] if by_alias else name for name in named},
        gc=False,
    )


def _alias(name: str, field: Node) -> str:
    """The name that a field has in JSON.

    The twin reads a field by its Python name. That is safe if its validation alias is a mere
    respelling (`firstName`), but not if it names another attribute (`id`, read from `slug`).
    """
    read_from = field.get("validation_alias", name)
    if str(read_from).replace("_", "").lower() != name.replace("_", "").lower():
        raise NotPlain
    return str(field.get("serialization_alias", name))


def _field(field: Node, definitions: dict[str, Node], by_alias: bool) -> Any:
    """Every field of a twin is required. A value that relies on a default goes to pydantic."""
    _only({key: value for key, value in field.items() if value is not False}, _OF_A_FIELD)
    schema = field["schema"]
    if schema["type"] == "default":
        _only(schema, {"schema", "default", "default_factory", "default_factory_takes_data"})
        schema = schema["schema"]
    return _twin(schema, definitions, by_alias)


def _limited(base: Any, node: Node, limits: set[str], parts: set[str] | None = None) -> Any:
    """`base` with the node's `limits`. The keys in `parts` are ones that `base` has covered."""
    _only(node, limits | (parts or set()))
    found = {limit: node[limit] for limit in limits & node.keys()}
    return Annotated[base, msgspec.Meta(**found)] if found else base


def _only(node: Node, known: set[str]) -> None:
    """Raise `NotPlain` if the node has a key that we would otherwise ignore."""
    # A developer who edits the JSON Schema may have made it stricter than the type.
    edits = node.get("metadata", {}).keys() & {
        "pydantic_js_extra",
        "pydantic_js_annotation_functions",
    }
    if edits or node.keys() - known - _WITHOUT_EFFECT:
        raise NotPlain
