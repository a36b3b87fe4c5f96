"""What a decorated function says about itself: its parameters, result type and docstring."""

import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from flask_mcp.definitions.schemas import annotations

# The parameter section in Google, NumPy and Sphinx style. Its text goes into the schema instead.
_PARAMETER_SECTION = re.compile(
    r"^(?:Args|Arguments|Parameters):\n(?:[ \t]+.*\n|\n(?=[ \t]))+"
    r"|^Parameters\n-+\n(?:(?!.+\n-+\n)(?:.+\n|\n(?=[ \t]|\w+ :)))+"
    r"|^:(?:param|type) .*\n(?:[ \t]+.*\n)*",
    re.MULTILINE,
)


class Injected:
    """Base of `Context`: a parameter of this type is filled by the library, not by the agent."""

    __slots__ = ()


class Signature:
    """The parameters that an agent fills. Those that `functools.partial` has bound are left out."""

    def __init__(self, function: Callable[..., Any]) -> None:
        layers = list(_layers(function))
        names = (each.__name__ for each in layers if hasattr(each, "__name__"))
        self.name: str = next(names, type(layers[-1]).__name__)
        self._code = layers[-1] if inspect.isroutine(layers[-1]) else type(layers[-1]).__call__
        if inspect.isgeneratorfunction(self._code) or inspect.isasyncgenfunction(self._code):
            raise self.unusable("it yields. Return a value, and report steps with ctx.progress()")
        self.is_async = any(map(inspect.iscoroutinefunction, (*layers, self._code)))
        self._names = getattr(layers[-1], "__globals__", None) or _module_of(layers[-1])
        signature, self.bound = _unbound(layers)
        self.returns = self.resolve(signature.return_annotation)
        self.context: str | None = None
        self.takes_any_keyword = False
        self.parameters: dict[str, inspect.Parameter] = {}
        for parameter in signature.parameters.values():
            if parameter.name not in self.bound:
                self._add(parameter.replace(annotation=self.resolve(parameter.annotation)))
        self.description, self.notes = read_docstring(function)

    def resolve(self, annotation: Any) -> Any:
        """An annotation as pydantic takes it, with quoted names read in the function's module."""
        if annotation is None or isinstance(annotation, dict):
            return annotation
        try:
            parameters = getattr(self._code, "__type_params__", ())
            return annotations.resolved(annotation, self._names, parameters)
        except NameError as error:
            raise self.unusable(f"{error}. Import or define that type at module level") from None

    def unusable(self, reason: str) -> TypeError:
        return TypeError(f"{self.name}() cannot be served: {reason}.")

    def _add(self, parameter: inspect.Parameter) -> None:
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise self.unusable(f"{parameter.name!r} is positional. Make it a named parameter")
        if parameter.kind is parameter.VAR_KEYWORD:
            self.takes_any_keyword = True
        elif _is_context(parameter.annotation):
            self.context = parameter.name
        else:
            self.parameters[parameter.name] = parameter


def read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """Split a docstring into a description and a note for each parameter."""
    docstrings = (each.__doc__ for each in _layers(function))
    own = (each for each in docstrings if each and each != functools.partial.__doc__)
    text = inspect.cleandoc(next(own, "")) + "\n"
    sections = "".join(_PARAMETER_SECTION.findall(text))
    if not sections:
        return text.strip(), {}
    import docstring_parser

    parameters = docstring_parser.parse(f"Summary.\n\n{sections}").params
    notes = {p.arg_name: " ".join(p.description.split()) for p in parameters if p.description}
    if not notes:
        return text.strip(), {}
    return re.sub(r"\n{3,}", "\n\n", _PARAMETER_SECTION.sub("", text)).strip(), notes


def _layers(function: Any) -> Iterator[Any]:
    """The function, and each one that it wraps as a decorator or as a `partial`."""
    while function is not None:
        yield function
        is_partial = isinstance(function, functools.partial)
        function = function.func if is_partial else getattr(function, "__wrapped__", None)


def _unbound(layers: list[Any]) -> tuple[inspect.Signature, frozenset[str]]:
    """The signature under any `partial`, and the names that are bound.

    `inspect` would show a bound keyword as a default, and that may be an API key.
    """
    partials = [each for each in layers if isinstance(each, functools.partial)]
    signature = inspect.signature(partials[-1].func if partials else layers[0])
    by_position = list(signature.parameters)[: sum(len(each.args) for each in partials)]
    return signature, frozenset(by_position).union(*(each.keywords for each in partials))


def _module_of(function: Any) -> dict[str, Any]:
    module = inspect.getmodule(function)
    return vars(module) if module else {}


def _is_context(annotation: Any) -> bool:
    kind = typing.get_origin(annotation) or annotation  # `Context[MyUser]` is a `Context`
    if kind in (typing.Union, types.UnionType, typing.Annotated):
        return any(map(_is_context, typing.get_args(annotation)))
    return isinstance(kind, type) and issubclass(kind, Injected)
