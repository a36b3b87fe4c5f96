"""JSON Schemas: published in a form that strict clients accept, and checked against."""

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any

import pydantic_core

Schema = dict[str, Any]
Problem = tuple[tuple[str | int, ...], str]
"""Where in a value something is wrong, and what."""
Checker = Callable[[Any], Iterator[Problem]]

MAX_PROBLEMS = 20
SMALL = 4096
"""Up to this many bytes of JSON, all that is wrong with a value is looked for. A validator has no
limit on the errors that it gathers, so in a larger value it is told to stop at the first."""

DECIMAL_MARK = "x-decimal"
"""Tells a decimal from a union of number and string. It is not published."""

_HOLD_A_SCHEMA = ("items", "additionalProperties", "propertyNames", "contains", "not")
_HOLD_A_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLD_A_MAPPING = ("properties", "patternProperties", "$defs")
_UNION = re.compile(b'"(anyOf|oneOf)"')
_REFERENCE = "#/$defs/"
# Some pydantic versions give decimals a pattern that refuses `0E-8`, which PostgreSQL's zeros are.
_DECIMAL_PATTERN = "^(?!^[-+.]*$)"
_NULL = {"type": "null"}

# Naive timestamps and most durations are valid ISO 8601 but fail JSON Schema's stricter formats.
_FORMATS_THAT_ALWAYS_HOLD = ("date", "uuid")


class Settled(dict[str, Any]):
    """A schema that nobody will change, so that its parts may be shared by many tools."""


def kept(schema: Schema) -> Schema:
    """The schema as it is now, whatever its author does with it later."""
    return dict(schema) if isinstance(schema, Settled) else copy.deepcopy(schema)


def for_input(generated: Schema) -> Schema:
    """Publish pydantic's schema of a tool's arguments."""
    schema = _rewrite(_inlined(generated), lambda node: _optional_not_null(_portable(node)))
    if schema.get("additionalProperties") is False:
        del schema["additionalProperties"]
    return {"type": "object", "properties": {}, **schema}


def for_output(generated: Schema) -> Schema:
    """Publish pydantic's schema of a tool's result."""
    return _rewrite(_inlined(generated), lambda node: _without_doubtful_format(_portable(node)))


def wrapped(schema: Schema) -> Schema:
    """Put a schema under `result`, as the 2025 revisions allow only objects as results."""
    root: Schema = {
        key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema
    }
    inner = {key: value for key, value in schema.items() if key not in root}
    return {"type": "object", "properties": {"result": inner}, "required": ["result"], **root}


def verify(schema: Schema) -> None:
    """Raise `ValueError` for a mistake in it. A checker is large, so none is kept until needed."""
    _validator(schema)


def checker(schema: Schema, *, from_a_client: bool = False) -> Checker:
    """Compile a schema into a function that lists what is wrong with a value."""
    import jsonschema_rs

    validator = _validator(schema)
    # For a union, even the first error holds every error of every option, at 8 kB an item.
    is_costly = from_a_client and _UNION.search(pydantic_core.to_json(schema))

    def problems(value: Any) -> Iterator[Problem]:
        if validator.is_valid(value):
            return
        size = len(pydantic_core.to_json(value))
        if is_costly and size > 4 * SMALL:
            yield (), "They do not match the schema. Send fewer items at once to learn where"
            return
        try:
            validator.validate(value)
        except jsonschema_rs.ValidationError as first:
            for error in validator.iter_errors(value) if size <= SMALL else [first]:
                yield tuple(error.instance_path), error.message

    return problems


def _validator(schema: Schema) -> Any:
    import jsonschema_rs  # 11 MB that a server with only plain types never needs

    try:
        return jsonschema_rs.validator_for(
            schema, validate_formats=True, mask="The value", offline=True
        )
    except ValueError as error:
        raise ValueError(f"Not a valid JSON Schema: {str(error).splitlines()[0]}") from None


def _children(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    def each(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    changed = dict(node)
    for keyword, value in node.items():
        if keyword in _HOLD_A_SCHEMA:
            changed[keyword] = each(value)
        elif keyword in _HOLD_A_LIST:
            changed[keyword] = [each(child) for child in value]
        elif keyword in _HOLD_A_MAPPING:
            changed[keyword] = {name: each(child) for name, child in value.items()}
    return changed


def _rewrite(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    return change(_children(node, lambda child: _rewrite(child, change)))


def _inlined(schema: Schema) -> Schema:
    """Replace each `$ref` by its target, except where a model holds itself."""
    definitions = schema.get("$defs", {})
    recursive: dict[str, Schema] = {}

    def inline(node: Schema, inside: tuple[str, ...]) -> Schema:
        name = node.get("$ref", "").removeprefix(_REFERENCE)
        if name not in definitions:
            return _children(node, lambda child: inline(child, inside))
        if name not in inside:
            own = {key: value for key, value in node.items() if key != "$ref"}
            return inline({**definitions[name], **own}, (*inside, name))
        if name not in recursive:
            recursive[name] = {}  # so that the next line does not come here again
            recursive[name] = inline(definitions[name], (name,))
        return node

    root = inline({key: value for key, value in schema.items() if key != "$defs"}, ())
    return {**root, "$defs": recursive} if recursive else root


def _portable(node: Schema) -> Schema:
    """Say the same with the keywords that every common client knows."""
    node.pop("title", None)
    node.pop(DECIMAL_MARK, None)
    if node.pop("discriminator", None):
        node["anyOf"] = node.pop("oneOf")
    if node.get("pattern", "").startswith(_DECIMAL_PATTERN):
        del node["pattern"]
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if node.get("type") == "array":
        node.setdefault("items", {})
    return node


def _optional_not_null(node: Schema) -> Schema:
    """Show `X | None` as a plain `X` that is not required."""
    for name, field in node.get("properties", {}).items():
        if field.get("default", ...) is None:
            del field["default"]
        if _NULL in field.get("anyOf", ()):
            others = [option for option in field.pop("anyOf") if option != _NULL]
            plain = others[0] if len(others) == 1 else {"anyOf": others}
            node["properties"][name] = {**plain, **field}
            node["required"] = [other for other in node.get("required", ()) if other != name]
    if node.get("required") == []:
        del node["required"]
    return node


def _without_doubtful_format(node: Schema) -> Schema:
    if node.get("format") not in _FORMATS_THAT_ALWAYS_HOLD:
        node.pop("format", None)
    return node
