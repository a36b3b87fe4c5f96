"""An existing view as a tool."""

import threading
import uuid
from collections.abc import Callable
from typing import Annotated, Any, Literal

from flask import Flask
from pydantic import BaseModel, Field, create_model
from werkzeug import routing

from flask_mcp.adapters.views.subrequest import ViewCall
from flask_mcp.call.context import Context
from flask_mcp.definitions.schemas.signatures import read_docstring
from flask_mcp.definitions.tools import ToolOptions

_HINTS = {
    "GET": {},
    "POST": {"readOnlyHint": False},
    "PATCH": {"readOnlyHint": False, "destructiveHint": True},
    "PUT": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True},
    "DELETE": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True},
}
_CONVERTERS: dict[type, Any] = {
    routing.IntegerConverter: int,
    routing.FloatConverter: float,
    routing.UUIDConverter: uuid.UUID,
}


class ExposeOptions(ToolOptions, total=False):
    method: str
    form: bool


class ExposedView:
    """Becomes a tool once an app is there to say what the view is."""

    def __init__(self, endpoint: str, options: ExposeOptions, tool: Callable[..., Any]) -> None:
        self._endpoint = endpoint
        self._options: dict[str, Any] = dict(options)
        self._method = self._options.pop("method", "").upper()
        self._as_form = self._options.pop("form", False)
        self._tool = tool
        self._lock = threading.Lock()  # never held across a switch, so safe under gevent too
        self.is_declared = False

    def declare(self, app: Flask) -> None:
        with self._lock:
            if not self.is_declared:
                self._declare(app)
                self.is_declared = True

    def _declare(self, app: Flask) -> None:
        rule, method = self._route(app)
        description, notes = read_docstring(_documented(app.view_functions[self._endpoint], method))
        rest: type[BaseModel] = self._options.get("input") or BaseModel
        if not (isinstance(rest, type) and issubclass(rest, BaseModel)):
            raise TypeError(f"input= of {self._endpoint!r} must be a pydantic model.")
        fields: dict[str, Any] = {
            name: (_type_of(converter), Field(description=notes.get(name)))
            for name, converter in rule._converters.items()
            if name not in rest.model_fields
        }
        model = create_model("Arguments", __base__=rest, **fields)
        view = ViewCall(self._endpoint, method, frozenset(rule._converters), self._as_form)

        def call_view(ctx: Context, arguments: BaseModel) -> Any:
            return view(ctx, arguments)

        call_view.__name__, call_view.__doc__ = self._endpoint.replace(".", "_"), description
        call_view.__annotations__["arguments"] = model
        self._tool(
            call_view, **self._options | {"input": model, "annotations": self._hints(method)}
        )

    def _route(self, app: Flask) -> tuple[routing.Rule, str]:
        routes = [
            (rule, method)
            for rule in app.url_map.iter_rules()
            for method in (rule.methods or set()) & _HINTS.keys()
            if rule.endpoint == self._endpoint and self._method in ("", method)
        ]
        methods = sorted({method for _, method in routes})
        if not routes:
            raise LookupError(
                f"The app has no {self._method} view {self._endpoint!r}. See `flask routes`."
            )
        if len(methods) > 1:
            raise ValueError(
                f"{self._endpoint!r} takes {' and '.join(methods)}. Choose with method=."
            )
        return max(routes, key=lambda route: len(route[0]._converters))

    def _hints(self, method: str) -> dict[str, Any]:
        given = self._options.get("annotations") or {}
        if isinstance(given, BaseModel):
            given = given.model_dump(by_alias=True, exclude_none=True)
        return {**(_HINTS[method] if self._options.get("mutating") is not False else {}), **given}


def _documented(view: Any, method: str) -> Any:
    """A class-based view has a docstring for each method."""
    handler = getattr(getattr(view, "view_class", None), method.lower(), None)
    return handler if handler is not None and handler.__doc__ else view


def _type_of(converter: Any) -> Any:
    if isinstance(converter, routing.AnyConverter):
        return Literal[tuple(sorted(converter.items))]
    kind = next((kind for base, kind in _CONVERTERS.items() if isinstance(converter, base)), str)
    if kind in (int, float):
        lowest = 0 if converter.min is None and not converter.signed else converter.min
        return Annotated[kind, Field(ge=lowest, le=converter.max)]
    return kind
