"""Type annotations as people write them, in the form that pydantic takes."""

import sys
import types
import typing
from typing import Annotated, Any, Generic, Literal, Union

import typing_extensions

_backports: dict[type, Any] = {}


def resolved(annotation: Any, names: dict[str, Any], parameters: tuple[Any, ...] = ()) -> Any:
    """Look up each quoted name, as in `list["Folder"]`. Raises `NameError` for an unknown one."""
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    local_names = {each.__name__: each for each in parameters}
    annotation = typing.get_type_hints(holder, names, local_names, include_extras=True)["it"]
    return annotation if sys.version_info >= (3, 12) else _with_backports(annotation)


def _with_backports(annotation: Any) -> Any:
    """Before Python 3.12, pydantic takes only the `TypedDict` of `typing_extensions`."""
    if typing.is_typeddict(annotation):
        return _backports.get(annotation) or _backport(annotation)
    origin, given = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (None, Literal):
        return annotation
    kinds, notes = (given[:1], given[1:]) if origin is Annotated else (given, ())
    before = (origin, *kinds)
    after = [_with_backports(each) for each in before]
    if all(old is new for old, new in zip(before, after, strict=True)):
        return annotation
    generic, *arguments = *after, *notes
    generic = Union if generic is types.UnionType else generic
    return generic[arguments[0] if len(arguments) == 1 else tuple(arguments)]


def _backport(original: Any) -> Any:
    bases: tuple[Any, ...] = (typing_extensions.TypedDict,)
    if parameters := getattr(original, "__parameters__", ()):
        bases += (Generic[parameters],)  # type: ignore[index]
    own_name = {original.__name__: original}
    hints = typing.get_type_hints(original, None, own_name, include_extras=True)
    # It is registered before it has fields, as one of them may refer to it.
    copy = _backports[original] = types.new_class(original.__name__, bases)
    copy.__annotations__ = {name: _with_backports(hint) for name, hint in hints.items()}
    for name in ("__doc__", "__required_keys__", "__optional_keys__", "__pydantic_config__"):
        if hasattr(original, name):
            setattr(copy, name, getattr(original, name))
    return copy
