"""Arguments that can only be text: those of a prompt's form, and the variables of a URI."""

from typing import Any

from flask_mcp.definitions.schemas.shapes import Shape


def from_text_fields(fields: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """The arguments that a person meant. A field that was left blank counts as not sent."""
    required = shape.objects[0].get("required", ())
    arguments = {}
    for name, value in fields.items():
        field = shape.field(name)
        if not isinstance(value, str) or name not in shape.fields:
            arguments[name] = value
        elif value.strip() or (name in required and field.types <= {"string"}):
            arguments[name] = _meant(value, field)
    return arguments


def _meant(text: str, shape: Shape) -> Any:
    if shape.arrays and "string" not in shape.types and not text.lstrip().startswith(("[", "{")):
        items = (item.strip() for item in text.split("\n" if "\n" in text.strip() else ","))
        return [_choice(item, shape.items) for item in items if item]
    return _choice(text, shape)


def _choice(text: str, shape: Shape) -> Any:
    """A form shows no list of the allowed values, so their letter case is a guess."""
    options = [each for each in shape.options if each.get("type") != "null"]
    if not all("enum" in each or "const" in each for each in options):
        return text
    allowed = [value for each in options for value in each.get("enum") or [each.get("const")]]
    alike = [value for value in allowed if str(value).casefold() == text.strip().casefold()]
    return alike[0] if len(alike) == 1 else text
