"""What a decorated function says about itself: its parameters, result type and docstring."""

import inspect
import re
import types
import typing
from collections.abc import Callable
from typing import Any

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
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name: str = getattr(function, "__name__", type(function).__name__)
        inner = inspect.unwrap(function)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise self.unusable("it yields. Return a value, and report steps with ctx.progress()")
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inner)
        try:
            signature = inspect.signature(function, eval_str=True)
        except NameError as error:
            raise self.unusable(f"{error}. Import or define that type at module level") from None
        self.returns = signature.return_annotation
        self.context: str | None = None
        self.takes_any_keyword = False
        self.parameters: dict[str, inspect.Parameter] = {}
        for parameter in signature.parameters.values():
            self._add(parameter)
        self.description, self.notes = read_docstring(function)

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
    text = inspect.cleandoc(function.__doc__ or "") + "\n"
    sections = "".join(_PARAMETER_SECTION.findall(text))
    if not sections:
        return text.strip(), {}
    import docstring_parser

    parameters = docstring_parser.parse(f"Summary.\n\n{sections}").params
    notes = {p.arg_name: " ".join(p.description.split()) for p in parameters if p.description}
    if not notes:
        return text.strip(), {}
    return re.sub(r"\n{3,}", "\n\n", _PARAMETER_SECTION.sub("", text)).strip(), notes


def _is_context(annotation: Any) -> bool:
    kind = typing.get_origin(annotation) or annotation  # `Context[MyUser]` is a `Context`
    if kind in (typing.Union, types.UnionType, typing.Annotated):
        return any(map(_is_context, typing.get_args(annotation)))
    return isinstance(kind, type) and issubclass(kind, Injected)
