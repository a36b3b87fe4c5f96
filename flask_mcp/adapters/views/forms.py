"""A WTForms form: its fields as a schema, and its errors as the agent's."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from flask_mcp.definitions.openapi.schemas import FILE
from flask_mcp.definitions.schemas.json_schemas import Problem, Schema

_TYPES: dict[str, Schema] = {
    "BooleanField": {"type": "boolean"},
    "IntegerField": {"type": "integer"},
    "FloatField": {"type": "number"},
    "DecimalField": {"type": "number"},
    "MultipleFileField": {"type": "array", "items": FILE},
    "FileField": FILE,
}
_LIMITS = {
    ("Length", "string"): ("minLength", "maxLength"),
    ("NumberRange", "integer"): ("minimum", "maximum"),
    ("NumberRange", "number"): ("minimum", "maximum"),
}


def is_form_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, _base())


def schema_of(form: Any) -> Schema:
    """No form is made, as its `__init__` may want arguments, a request or the database."""
    fields, required = {}, []
    for name, unbound in _fields(form):
        if name in only_button(form):
            continue
        fields[name] = _field(name, unbound)
        if _is_required(unbound) and "default" not in fields[name]:
            required.append(name)
    return {"type": "object", "properties": fields, "required": required}


def only_button(form: Any) -> dict[str, str]:
    """A browser sends the button that was pressed. Of several, the agent chooses."""
    buttons = [name for name, each in _fields(form) if "SubmitField" in _kinds(each.field_class)]
    return {buttons[0]: "y"} if len(buttons) == 1 else {}


def failed_among(values: Iterable[Any]) -> list[Any]:
    base = _base()
    # By type, as isinstance would wake each lazy proxy.
    return [each for each in values if issubclass(type(each), base) and each.errors]


def problems_in(errors: Any, path: tuple[str | int, ...] = ()) -> Iterator[Problem]:
    if isinstance(errors, dict):
        for name, each in errors.items():
            yield from problems_in(each, (*path, name) if name else path)
    elif isinstance(errors, list | tuple):
        for index, each in enumerate(errors):
            is_an_entry = isinstance(each, dict | list | tuple)
            yield from problems_in(each, (*path, index) if is_an_entry else path)
    else:
        yield path, str(errors)


def _base() -> Any:
    return getattr(sys.modules.get("wtforms.form"), "BaseForm", ())


def _fields(form: Any) -> list[tuple[str, Any]]:
    found = {name: getattr(form, name) for name in dir(form) if not name.startswith("_")}
    fields = [(k, v) for k, v in found.items() if hasattr(v, "creation_counter")]
    fields.sort(key=lambda pair: pair[1].creation_counter)
    return [(each.name or name, each) for name, each in fields]


def _kinds(kind: type) -> list[str]:
    return [each.__name__ for each in kind.__mro__]


def _field(name: str, unbound: Any) -> Schema:
    field, kinds = _bound(name, unbound), _kinds(unbound.field_class)
    if "FormField" in kinds:
        schema = schema_of(field.form_class)
    elif "FieldList" in kinds:
        schema = {"type": "array", "items": _field(name, field.unbound_field)}
        schema |= {"maxItems": field.max_entries} if field.max_entries else {}
    elif "SelectFieldBase" in kinds:
        schema = _choices(field)
        if any("Multiple" in each for each in kinds):
            schema = {"type": "array", "items": schema}
    else:
        schema = dict(next((_TYPES[each] for each in kinds if each in _TYPES), {"type": "string"}))
    for validator in field.validators:
        keywords = _LIMITS.get((type(validator).__name__, schema["type"]), ())
        for keyword, bound in zip(keywords, ("min", "max"), strict=False):
            limit = getattr(validator, bound)
            if type(limit) in (int, float) and (limit > 0 or "Length" not in keyword):
                schema[keyword] = limit
    if isinstance(field.default, str | int | float) and field.default not in ("", False):
        schema["default"] = field.default
    return schema | {"description": _description(field, kinds)}


def _bound(name: str, unbound: Any) -> Any:
    """A function that gives the choices is not called: they may be one user's."""
    options = {k: v for k, v in unbound.kwargs.items() if not (k == "choices" and callable(v))}
    meta = sys.modules["wtforms.meta"].DefaultMeta()
    return unbound.field_class(
        *unbound.args, **options | {"name": name, "_form": None, "_meta": meta}
    )


def _choices(field: Any) -> Schema:
    are_numbers, choices = getattr(field, "coerce", str) is int, getattr(field, "choices", None)
    schema: Schema = {"type": "integer" if are_numbers else "string"}
    # A single choice is a placeholder, to which the view adds the real ones.
    if not (isinstance(choices, list | tuple) and len(choices) > 1 and field.validate_choice):
        return schema
    values = [each[0] if isinstance(each, list | tuple) else each for each in choices]
    texts = [str(getattr(each, "value", each)) for each in values]  # WTForms 3.3 has a class
    if are_numbers:
        return schema | {"enum": [int(each) for each in texts if each.lstrip("-").isdecimal()]}
    return schema | {"enum": texts}


def _is_required(unbound: Any) -> bool:
    """Only the plain validators count. A subclass of one is often `RequiredIf`."""
    names = {type(each).__name__ for each in _bound("field", unbound).validators}
    return "Optional" not in names and bool(
        names & {"DataRequired", "InputRequired", "FileRequired"}
    )


def _description(field: Any, kinds: list[str]) -> str:
    try:
        sentences = [str(field.label.text), str(field.description)]
    except Exception:  # A lazy translation may want a request, or its user.
        sentences = [field.name]
    if "DateTimeField" in kinds:
        layout = field.format if isinstance(field.format, str) else field.format[0]
        sentences.append(f"Written as {layout}")
    return ". ".join(each.strip().rstrip(".:") for each in sentences if each.strip())
