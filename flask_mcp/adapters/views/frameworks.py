"""The OpenAPI that flask-smorest, APIFlask and flask-restx generate for an app's views."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property
from typing import Any, cast

from flask import Flask, has_request_context, request

from flask_mcp.adapters.views.routes import Routes, template_of
from flask_mcp.definitions.openapi.documents import Document
from flask_mcp.definitions.openapi.operations import Documented

Index = dict[tuple[str, str], Documented]


class Documentation:
    """Each document is made once, and never into a cache from which the app serves its own."""

    def __init__(self, app: Flask) -> None:
        self._app = app
        self._of_restx: dict[Any, Index] = {}

    def find(self, routes: Routes, method: str) -> Documented | None:
        view = self._app.view_functions[routes.fullest.endpoint]
        api = _restx_api(view)
        index = self._of_the_app if api is None else self._restx(api)
        keys = ((template_of(rule), method) for rule in (routes.fullest, *routes.rules))
        found = next((index[key] for key in keys if key in index), None)
        if found is not None:
            found.takes_a_list = _apiflask_takes_a_list(view, method)
        return found

    @cached_property
    def _of_the_app(self) -> Index:
        return {key: each for root in self._roots() for key, each in _index(root, "").items()}

    def _roots(self) -> Iterator[Any]:
        app = self._app
        for each in app.extensions.get("flask-smorest", {}).get("apis", {}).values():
            yield each["ext_obj"].spec.to_dict()
        if isinstance(app, getattr(sys.modules.get("apiflask"), "APIFlask", ())):
            yield cast(Any, app)._generate_spec().to_dict()

    def _restx(self, api: Any) -> Index:
        if api not in self._of_restx:
            with nullcontext() if has_request_context() else self._app.test_request_context():
                root = sys.modules["flask_restx"].Swagger(api).as_dict()
                prefix = root["basePath"].removeprefix(request.script_root).rstrip("/")
            self._of_restx[api] = _index(root, prefix)
        return self._of_restx[api]


def is_a_frameworks_own(app: Flask, endpoint: str) -> bool:
    """Such as static files, or a page of Swagger UI."""
    view = app.view_functions[endpoint]
    module = getattr(getattr(view, "view_class", view), "__module__", None) or ""
    return module.partition(".")[0] in ("flask", "flask_restx", "flask_smorest", "apiflask")


def _index(root: Any, prefix: str) -> Index:
    document = Document(root)
    return {
        (prefix + path, method): Documented(document, operation)
        for path, method, operation in document.operations()
    }


def _apiflask_takes_a_list(view: Any, method: str) -> bool:
    """APIFlask documents a body of `many=True` as one item."""
    notes = getattr(view, "_method_spec", {}).get(method) or getattr(view, "_spec", {})
    return isinstance(notes, dict) and getattr(notes.get("body"), "many", False) is True


def _restx_api(view: Any) -> Any:
    """flask-restx keeps no list of its APIs, but gives each resource a function of its own."""
    mediatypes = getattr(getattr(view, "view_class", None), "mediatypes", None)
    if getattr(mediatypes, "__module__", None) != "flask_restx.api":
        return None
    return inspect.getclosurevars(mediatypes).nonlocals["self"]  # type: ignore[arg-type]
