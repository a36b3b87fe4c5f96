"""The views that a server is asked to expose. They become tools once an app is there to ask."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flask import Flask

from flask_mcp.adapters.views import forms
from flask_mcp.adapters.views.frameworks import Documentation, is_a_frameworks_own
from flask_mcp.adapters.views.routes import methods_of
from flask_mcp.adapters.views.tool import compile_view
from flask_mcp.definitions.catalog import Catalog
from flask_mcp.definitions.openapi.tools import (
    Selection,
    checked_method,
    options_for,
    shared_options,
    unique_names,
)
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.tools import ToolOptions

Options = Mapping[str, Any]


class ViewOptions(ToolOptions, total=False):
    """The options of exposed views, beside the `ToolOptions`.

    Args:
        form: Send the arguments as a form, and not as JSON.
        error_categories: The categories of `flash()` that mean that the view has failed.
    """

    form: bool
    error_categories: Collection[str]


class ExposeOptions(ViewOptions, total=False):
    """The options of one exposed view, beside the `ViewOptions`.

    Args:
        method: The HTTP method to use, if the view has several.
    """

    method: str


class ExposedViews:
    def __init__(self, catalog: Catalog, powers: Powers) -> None:
        self.problems: list[str] = []
        """Why each view that is no tool is none."""
        self.are_declared = True
        self._catalog = catalog
        self._powers = powers
        self._views: list[tuple[str, Options]] = []
        self._blueprints: list[tuple[str, Selection, Options]] = []
        self._exposed: set[tuple[str, str]] = set()
        self._lock = threading.Lock()  # never held across a switch, so safe under gevent too

    def add(self, endpoint: str, options: Options) -> None:
        self._views.append((endpoint, options))
        self.are_declared = False

    def add_blueprint(self, name: str, selection: Selection, options: Options) -> None:
        self._blueprints.append(
            (name, selection, shared_options(options, "form", "error_categories"))
        )
        self.are_declared = False

    def declare(self, app: Flask, check: Callable[[Operation], None]) -> list[str]:
        """Compile those that wait, and give the new problems. `check` may refuse a tool."""
        with self._lock:
            known, documentation = len(self.problems), Documentation(app)
            for endpoint, method, options in self._take_waiting(app):
                with self._reporting(f"The view {endpoint!r}"):
                    tool = compile_view(app, documentation, self._powers, endpoint, method, options)
                    check(tool)
                    self._catalog.add(tool)
            self.are_declared = True
            return self.problems[known:]

    def _take_waiting(self, app: Flask) -> Iterator[tuple[str, str, Options]]:
        """Single views come first, so that a blueprint leaves them as they were declared."""
        views, blueprints, self._views, self._blueprints = self._views, self._blueprints, [], []
        for endpoint, given in views:
            options, method = dict(given), None
            with self._reporting(f"The view {endpoint!r}"):
                method = _method(app, endpoint, options.pop("method", None), options)
            if method is None:  # A blueprint would serve it without its scopes= or visible=.
                self._exposed.update((endpoint, each) for each in methods_of(app, endpoint))
                continue
            self._exposed.add((endpoint, method))
            options["name"] = options.get("name") or self._names({endpoint: endpoint}, ())[endpoint]
            yield endpoint, method, options
        endpoints = _by_blueprint(app) if blueprints else {}
        for name, selection, shared in blueprints:
            yield from self._of_blueprint(app, name, endpoints[name], selection, shared)

    def _of_blueprint(
        self,
        app: Flask,
        blueprint: str,
        endpoints: list[str],
        selection: Selection,
        options: Options,
    ) -> Iterator[tuple[str, str, Options]]:
        subject = f"The blueprint {blueprint!r}"
        if blueprint not in app.blueprints:
            self.problems.append(f"{subject} is not registered. See `flask routes`.")
            return
        taken = self._catalog.by_kind["tool"]
        wanted = dict(_tool_names(app, endpoints, taken))
        names, count = self._names(wanted, taken), 0
        for key, name in names.items():
            endpoint, method = key.rsplit(" ", 1)
            if selection.takes(method, endpoint, endpoint.removeprefix(f"{blueprint}."), name):
                count += 1
                if (endpoint, method) not in self._exposed:
                    self._exposed.add((endpoint, method))
                    yield endpoint, method, options_for(method, options) | {"name": name}
        self.problems += [f"{subject}: {each}" for each in selection.mistakes()]
        if not count:
            self.problems.append(f"{subject} has no view to expose. See methods= and include=.")

    def _names(self, wanted: dict[str, str], taken: Collection[str]) -> dict[str, str]:
        return unique_names(wanted, taken, 64 - len(self._powers.prefix))

    @contextmanager
    def _reporting(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The app's own schemas and fields may raise anything.
            is_worded = type(error) in (ValueError, TypeError, LookupError)
            self.problems.append(f"{subject} is not exposed. {error if is_worded else repr(error)}")


def _method(app: Flask, endpoint: str, given: str | None, options: Options) -> str:
    methods = methods_of(app, endpoint)
    if given:
        methods = [each for each in methods if each == checked_method(given)]
    elif len(methods) > 1 and (options.get("form") or forms.is_form_class(options.get("input"))):
        methods = [each for each in methods if each != "GET"]  # which only shows the form
    if not methods:
        which = f"{given.upper()} view" if given else "view"
        raise LookupError(f"The app has no such {which}. See `flask routes`.")
    if len(methods) > 1:
        raise ValueError(f"It takes {' and '.join(methods)}. Choose with method=.")
    return methods[0]


def _by_blueprint(app: Flask) -> dict[str, list[str]]:
    """The endpoints of each, with those of the blueprints that are nested in it."""
    found = defaultdict(list)
    for endpoint in app.view_functions:
        blueprint = endpoint
        while blueprint := blueprint.rpartition(".")[0]:
            found[blueprint].append(endpoint)
    return found


def _tool_names(
    app: Flask, endpoints: list[str], taken: Collection[str]
) -> Iterator[tuple[str, str]]:
    """For all of a blueprint's views, so that a name does not depend on which are chosen."""
    for endpoint in endpoints:
        if not is_a_frameworks_own(app, endpoint):
            methods, is_free = methods_of(app, endpoint), endpoint.replace(".", "_") not in taken
            for method in methods:
                is_plain = is_free and (method == "GET" or len(methods) == 1)
                name = endpoint if is_plain else f"{endpoint}_{method.lower()}"
                yield f"{endpoint} {method}", name
