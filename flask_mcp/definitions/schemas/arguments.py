"""A tool's input: its published schema, and the way from a client's JSON to keyword arguments."""

import copy
import inspect
from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any, NotRequired

import pydantic_core
from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.schemas import json_schemas
from flask_mcp.definitions.schemas.json_schemas import Problem, Schema
from flask_mcp.definitions.schemas.repairs import MAX_PROBLEMS, Repair
from flask_mcp.definitions.schemas.signatures import Signature

Keywords = dict[str, Any]


class Arguments:
    """Validates arguments against the signature, or against `input=`."""

    schema: Schema

    def __init__(self, signature: Signature, declared: Any = None) -> None:
        self._handwritten = isinstance(declared, dict)
        self._from_signature = declared is None
        if self._handwritten:
            self._compile_schema(declared)
        else:
            self._compile_type(signature, declared)
        for name, field in self.schema.get("properties", {}).items():
            if name in signature.notes and isinstance(field, dict):
                field.setdefault("description", signature.notes[name])
        self._whole = None if declared is None else self._match(signature, declared)

    def parse(self, arguments: Keywords) -> Keywords:
        """The function's keyword arguments, or an `INVALID_PARAMS` that names each bad field."""
        value = self._by_schema(arguments) if self._handwritten else self._by_type(arguments)
        if self._whole is not None:
            return {self._whole: value}
        return value if isinstance(value, dict) else _fields(value)

    def mended(self, arguments: Keywords) -> Keywords:
        """The arguments as JSON, without the quirks of the client that sent them."""
        return Repair(self._exact, handwritten=self._handwritten).arguments(arguments)

    def _by_type(self, arguments: Keywords) -> Any:
        # Most calls need no repair, and strict validation proves that without a walk in Python.
        try:
            return self._validate(pydantic_core.to_json(arguments), strict=True, extra="forbid")
        except ValidationError as error:
            paths = [each["loc"] for each in error.errors(include_url=False, include_input=False)]
        sound = arguments.keys() - {path[0] for path in paths} if all(paths) else set()
        repair = Repair(self._exact, handwritten=False, sound=sound)
        mended = pydantic_core.to_json(repair.arguments(arguments))
        try:
            value = self._validate(mended)
        except ValidationError as error:
            repair.problems += problems_in(error)
        if repair.problems:
            raise invalid("arguments", repair.problems)
        return value

    def _by_schema(self, arguments: Keywords) -> Keywords:
        repair = Repair(self._exact, handwritten=True)
        mended = repair.arguments(arguments)
        if problems := [*repair.problems, *islice(self._check(mended), MAX_PROBLEMS)]:
            raise invalid("arguments", problems)
        return copy.deepcopy(self._defaults) | mended

    def _compile_schema(self, schema: Schema) -> None:
        if schema.get("type") != "object":
            raise ValueError('input= must describe an object: give the schema "type": "object".')
        self._check = json_schemas.checker(schema)
        self.schema, self._exact = copy.deepcopy(schema), copy.deepcopy(schema)
        self._defaults = {
            name: field["default"]
            for name, field in self._exact.get("properties", {}).items()
            if isinstance(field, dict) and "default" in field
        }

    def _compile_type(self, signature: Signature, declared: Any) -> None:
        try:
            adapter = TypeAdapter(declared or _typed_dict(signature))
            self._exact = adapter.json_schema()
        except PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise signature.unusable(f"{cause}. Use a type that has a JSON form") from None
        # The adapter's own validator would keep thousands of the callers' strings in a cache.
        validator = pydantic_core.SchemaValidator(adapter.core_schema, {"cache_strings": "keys"})
        self._validate = validator.validate_json
        self.schema = json_schemas.for_input(self._exact)
        if self.schema["type"] != "object":
            raise signature.unusable("input= must be a model or the JSON Schema of an object")

    def _match(self, signature: Signature, declared: Any) -> str | None:
        """Check the function against `input=`. Names the parameter that takes all of it, if any."""
        fields = set(getattr(declared, "model_fields", None) or self.schema.get("properties", ()))
        parameters = signature.parameters
        if len(parameters) == 1:
            ((name, only),) = parameters.items()
            if only.annotation is declared or name not in fields:
                return name
        given = {*self.schema.get("required", ()), *self._defaults} if self._handwritten else fields
        for name, parameter in parameters.items():
            if name not in given and parameter.default is parameter.empty:
                raise signature.unusable(f"input= does not always give {name!r}. Add a default")
        if (spare := fields - parameters.keys()) and not signature.takes_any_keyword:
            raise signature.unusable(f"input= has {min(spare)!r}. Add a parameter of that name")
        return None


def problems_in(error: ValidationError) -> list[Problem]:
    found = error.errors(include_url=False, include_context=False, include_input=False)
    return [(each["loc"], each["msg"]) for each in found[:MAX_PROBLEMS]]


def invalid(what: str, problems: Iterable[Problem], code: str = "INVALID_PARAMS") -> LibraryError:
    fields = [
        {"field": ".".join(str(part)[:64] for part in path) or what, "problem": problem}
        for path, problem in islice(problems, MAX_PROBLEMS)
    ]
    summary = "; ".join(f"{each['field']}: {each['problem']}" for each in fields)
    return LibraryError(f"Invalid {what}. {summary}", code=code, details={"fields": fields})


def _typed_dict(signature: Signature) -> Any:
    """The parameters as one type. Unlike a model, it reserves no names such as `json`."""
    if signature.takes_any_keyword:
        raise signature.unusable("** hides its arguments. Name each one, or pass input=")
    fields = {name: _field(signature, each) for name, each in signature.parameters.items()}
    return with_config(allow_inf_nan=False)(TypedDict("Arguments", fields))  # type: ignore[operator]


def _field(signature: Signature, parameter: inspect.Parameter) -> Any:
    annotation, default = parameter.annotation, parameter.default
    if annotation is parameter.empty:
        example = "Context" if parameter.name in ("ctx", "context") else "str"
        raise signature.unusable(
            f"{parameter.name!r} has no type. Write, say, `{parameter.name}: {example}`"
        )
    if default is parameter.empty:
        return annotation
    field = default if isinstance(default, FieldInfo) else Field(default)
    annotated = Annotated[annotation, field]  # type: ignore[valid-type]
    return annotated if field.is_required() else NotRequired[annotated]


def _fields(value: Any) -> Keywords:
    return dict(value) if isinstance(value, Iterable) else dict(vars(value))
