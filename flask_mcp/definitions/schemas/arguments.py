"""A tool's input: its published schema, and the way from a client's JSON to keyword arguments."""

import copy
import inspect
import sys
from collections.abc import Container, Iterable
from functools import cached_property
from itertools import islice
from operator import length_hint
from typing import Annotated, Any, NotRequired

import pydantic_core
from pydantic import Field, PydanticUserError, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.schemas import json_schemas
from flask_mcp.definitions.schemas.core_schemas import InputType
from flask_mcp.definitions.schemas.forms import from_text_fields
from flask_mcp.definitions.schemas.json_schemas import MAX_PROBLEMS, SMALL, Problem, Schema
from flask_mcp.definitions.schemas.numerals import spelled_out
from flask_mcp.definitions.schemas.repairs import Path, Repair
from flask_mcp.definitions.schemas.shapes import Shape
from flask_mcp.definitions.schemas.signatures import Signature

_FIRST_STRETCH = 100
_TOO_MANY_TO_READ = 1000
_LARGE = 64 * 1024  # bytes of JSON, which can hold some thousands of keys

Keywords = dict[str, Any]


class _Crowded(Exception):
    """pydantic would name every unknown key of an object, at 1 kB of memory for each."""


class Arguments:
    """Validates arguments against the signature, or against `input=`."""

    schema: Schema
    takes_decimals = False
    """If so, the arguments should come from `decode_exactly`, or a long number is rounded."""

    def __init__(self, signature: Signature, declared: Any = None) -> None:
        declared = signature.resolve(declared)
        self._handwritten = isinstance(declared, dict)
        self._bound = signature.bound
        if self._handwritten:
            self._compile_schema(declared)
        else:
            self._compile_type(signature, declared)
        for name, field in self.schema.get("properties", {}).items():
            if name in signature.notes and isinstance(field, dict):
                field.setdefault("description", signature.notes[name])
        if (
            declared is not None
            and self._bound
            and (shown := self._bound & self._shape.fields.keys())
        ):
            raise signature.unusable(f"input= has {min(shown)!r}, which partial() has bound")
        self._whole = None if declared is None else self._match(signature, declared)

    def parse(self, arguments: Keywords) -> Keywords:
        """The function's keyword arguments, or an `INVALID_PARAMS` that names each bad field."""
        value = self._by_schema(arguments) if self._handwritten else self._by_type(arguments)
        if self._whole is not None:
            return {self._whole: value}
        keywords = value if isinstance(value, dict) else _fields(value)
        if self._bound and (taken := self._bound & keywords.keys()):  # through an open schema
            raise invalid("arguments", [((name,), "Unknown argument") for name in sorted(taken)])
        return keywords

    def mended(self, arguments: Keywords, *, fills_nulls: bool = True) -> Keywords:
        """The arguments as JSON, without the quirks of the client that sent them."""
        return self._repair(fills_nulls=fills_nulls).arguments(arguments)

    def _by_type(self, arguments: Keywords) -> Any:
        # Most calls need no repair, and strict validation proves that without a walk in Python.
        try:
            return self._validate(arguments, strict=True)
        except ValidationError as error:
            paths = _paths_in(error)
        except _Crowded:
            paths = [()]
        value, problems = self._by_type_once_mended(arguments, paths)
        if problems:
            raise invalid("arguments", problems)
        return value

    def _by_type_once_mended(
        self, arguments: Keywords, faults: list[Path]
    ) -> tuple[Any, list[Problem]]:
        """Mending is slow, so a long list is mended in growing stretches, while there is hope."""
        sound = arguments.keys() - {path[0] for path in faults} if all(faults) else set()
        reach = _last_index(faults) + _FIRST_STRETCH
        while True:
            repair = self._repair(sound, reach)
            value, problems = self._mend_and_validate(repair, arguments)
            if not repair.has_skipped_items:
                return value, problems
            # What is wrong in the mended stretch stays wrong. The rest may yet be put right.
            positions = [_last_index([path]) for path, _ in problems]
            if repair.problems or (problems and all(0 <= each < reach for each in positions)):
                return None, repair.problems or problems
            reach = max(reach * 32, max(positions) + _FIRST_STRETCH) if problems else sys.maxsize

    def _mend_and_validate(self, repair: Repair, arguments: Keywords) -> tuple[Any, list[Problem]]:
        mended = repair.arguments(arguments)
        if repair.has_given_up:
            return None, repair.problems
        try:
            return self._validate(mended), repair.problems
        except ValidationError as error:
            return None, repair.problems + problems_in(error)

    def _validate(self, arguments: Keywords, *, strict: bool = False) -> Any:
        if self.takes_decimals:
            arguments = spelled_out(arguments, self._shape)
        document = pydantic_core.to_json(arguments)
        validator = self._type.thorough if len(document) <= SMALL else self._type.hasty
        if strict:
            if len(document) > _LARGE and _is_crowded(arguments, self._shape):
                raise _Crowded
            return validator.validate_json(document, strict=True, extra="forbid")
        return validator.validate_json(document)

    def _repair(
        self, sound: Container[str] = (), reach: int = sys.maxsize, *, fills_nulls: bool = True
    ) -> Repair:
        return Repair(
            self._shape,
            handwritten=self._handwritten,
            fills_nulls=fills_nulls and not self._handwritten,
            exact=self.takes_decimals,
            sound=sound,
            reach=reach,
        )

    def _by_schema(self, arguments: Keywords) -> Keywords:
        repair = self._repair()
        mended = repair.arguments(arguments)
        if problems := [*repair.problems, *islice(self._check(mended), MAX_PROBLEMS)]:
            raise invalid("arguments", problems)
        return copy.deepcopy(self._defaults) | mended

    @cached_property
    def _check(self) -> json_schemas.Checker:
        return json_schemas.checker(self.schema, from_a_client=True)

    def _compile_schema(self, schema: Schema) -> None:
        if schema.get("type") != "object":
            raise ValueError('input= must describe an object: give the schema "type": "object".')
        self.schema = json_schemas.kept(schema)
        json_schemas.verify(self.schema)
        self._shape = Shape.of(self.schema)
        self._defaults = {
            name: field["default"]
            for name, field in self.schema.get("properties", {}).items()
            if isinstance(field, dict) and "default" in field
        }

    def _compile_type(self, signature: Signature, declared: Any) -> None:
        try:
            self._type = InputType(declared or _typed_dict(signature))
        except PydanticUserError as error:
            cause = error.message.split(". ")[0].rstrip(".")
            raise signature.unusable(f"{cause}. Use a type that has a JSON form") from None
        self.takes_decimals = self._type.has_decimals
        self._shape = Shape.of(self._type.json_schema)
        self.schema = json_schemas.for_input(self._type.json_schema)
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


class TextArguments(Arguments):
    """Those of a prompt or a resource template, for which a client can send only text."""

    def parse(self, arguments: Keywords) -> Keywords:
        return super().parse(from_text_fields(arguments, self._shape))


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


def _paths_in(error: ValidationError) -> list[Path]:
    """Where the faults are. The empty path stands for anywhere."""
    if error.error_count() > _TOO_MANY_TO_READ:
        return [()]
    return [each["loc"] for each in error.errors(include_url=False, include_input=False)]


def _is_crowded(value: Any, shape: Shape) -> bool:
    """Whether some object in it has far more keys than its type has fields."""
    if type(value) is dict and shape.objects:
        has_fields = any("properties" in each for each in shape.objects)
        if has_fields and len(value) > len(shape.fields) + _TOO_MANY_TO_READ:
            return True
        names = value if shape.other_fields.has_parts else shape.fields_with_parts
        return any(_is_crowded(value.get(name), shape.field(name)) for name in names)
    if type(value) is not list or not shape.items.has_parts:
        return False
    if shape.items.is_flat and max(map(length_hint, value), default=0) <= _TOO_MANY_TO_READ:
        return False
    return any(_is_crowded(item, shape.items) for item in value)


def _last_index(paths: list[Path]) -> int:
    """The highest position in any list that the paths lead through, or -1."""
    return max((part for path in paths for part in path if isinstance(part, int)), default=-1)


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
