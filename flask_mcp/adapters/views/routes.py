"""The URL rules of one view: which arguments they take, and the address that those lead to."""

import re
from dataclasses import dataclass
from typing import Any

from flask import Flask
from werkzeug import routing

from flask_mcp.adapters import compat
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.openapi.documents import METHODS
from flask_mcp.definitions.openapi.inputs import Field
from flask_mcp.definitions.openapi.requests import as_text
from flask_mcp.definitions.schemas.arguments import invalid
from flask_mcp.definitions.schemas.json_schemas import Schema

_VARIABLE = re.compile(r"<(?:\w+(?:\(.*?\))?:)?(\w+)>")
_NUMBERS = (routing.IntegerConverter, routing.FloatConverter)
_KEEP_THE_TEXT = (routing.UnicodeConverter, routing.PathConverter, routing.AnyConverter)


def methods_of(app: Flask, endpoint: str) -> list[str]:
    rules = _rules_of(app, endpoint)
    return [each for each in METHODS if any(each in (rule.methods or METHODS) for rule in rules)]


def template_of(rule: routing.Rule) -> str:
    """The rule as OpenAPI writes it."""
    return _VARIABLE.sub(r"{\1}", rule.rule)


@dataclass(slots=True)
class Address:
    rule: routing.Rule
    texts: dict[str, str]
    path: str
    host: str | None
    """Set if it is not the caller's."""

    def check(self, request: Any) -> None:
        """See that the app's own routing leads back to this view, with these values."""
        if request.endpoint != self.rule.endpoint:
            raise _not_valid(self.texts)
        converters = compat.converters_of(self.rule)
        for name, text in self.texts.items():
            if type(converters[name]) in _KEEP_THE_TEXT and request.view_args.get(name) != text:
                raise _not_valid(self.texts)


class Routes:
    def __init__(self, app: Flask, endpoint: str, method: str) -> None:
        rules = [each for each in _rules_of(app, endpoint) if method in (each.methods or METHODS)]
        self.rules = sorted(rules, key=lambda rule: len(compat.converters_of(rule)))
        self.fullest = max(rules, key=lambda rule: len(compat.converters_of(rule)))

    def fields(self) -> list[Field]:
        """A variable is optional if one of the rules does without it."""
        each_rules = [compat.converters_of(rule) for rule in (self.fullest, *self.rules)]
        converters = {name: each for some in each_rules for name, each in some.items()}
        return [
            Field(name, "path", _schema_of(each), all(name in some for some in each_rules))
            for name, each in converters.items()
        ]

    def address(self, values: dict[str, Any], caller: routing.MapAdapter) -> Address:
        rule = next((each for each in self.rules if _fits(each, values)), None)
        if rule is None:
            known = " or ".join(each.rule for each in self.rules)
            raise invalid("arguments", [((), f"Give the variables of {known}")])
        converters = compat.converters_of(rule)
        texts = {name: _text(each, values[name]) for name, each in converters.items()}
        path = _filled(rule.rule, texts)
        if not {".", ".."}.isdisjoint(path.split("/")):
            raise _not_valid(texts)
        return Address(rule, texts, path, self._host(rule, texts, caller))

    def _host(
        self, rule: routing.Rule, texts: dict[str, str], caller: routing.MapAdapter
    ) -> str | None:
        by_host = rule.map.host_matching
        pattern = (rule.host if by_host else rule.subdomain) or ""
        own = caller.server_name if by_host else caller.subdomain or ""
        if (wanted := _filled(pattern, texts)) == own:
            return None
        # A token that was checked for one tenant's host says nothing of another's.
        names = _VARIABLE.findall(pattern)
        if names and (own or not re.fullmatch(r"[a-z0-9.-]+", wanted)):
            raise _not_valid(names)
        return wanted if by_host else f"{wanted}.{caller.server_name}".lstrip(".")


def _rules_of(app: Flask, endpoint: str) -> list[routing.Rule]:
    if endpoint not in app.view_functions:
        return []
    try:
        rules = list(app.url_map.iter_rules(endpoint))
    except KeyError:
        return []
    return [each for each in rules if not (each.alias or each.redirect_to or each.build_only)]


def _fits(rule: routing.Rule, values: dict[str, Any]) -> bool:
    variables, defaults = compat.converters_of(rule).keys(), rule.defaults or {}
    return variables <= values.keys() and all(
        name in variables or defaults.get(name) == value for name, value in values.items()
    )


def _filled(pattern: str, texts: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda found: texts[found[1]], pattern) if texts else pattern


def _text(converter: Any, value: Any) -> str:
    """An app's own converter makes URLs of its own objects, so it is only asked to read one."""
    is_number = isinstance(converter, _NUMBERS) and isinstance(value, int | float)
    return str(converter.to_url(value)) if is_number else as_text(value)


def _schema_of(converter: Any) -> Schema:
    if isinstance(converter, routing.AnyConverter):
        return {"type": "string", "enum": sorted(converter.items)}
    if isinstance(converter, routing.UUIDConverter):
        return {"type": "string", "format": "uuid"}
    if not isinstance(converter, _NUMBERS):
        return {"type": "string"}
    lowest = 0 if converter.min is None and not converter.signed else converter.min
    kind = "integer" if isinstance(converter, routing.IntegerConverter) else "number"
    schema = {"type": kind, "minimum": lowest, "maximum": converter.max}
    return {key: value for key, value in schema.items() if value is not None}


def _not_valid(names: Any) -> LibraryError:
    paths = [(name,) for name in names] or [()]
    return invalid("arguments", [(path, "Not valid in this view's path") for path in paths])
