"""Compile one view into a tool."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flask import Flask

from flask_mcp.adapters.views import models
from flask_mcp.adapters.views.arguments import ViewArguments
from flask_mcp.adapters.views.frameworks import Documentation
from flask_mcp.adapters.views.outcomes import ERROR_CATEGORIES
from flask_mcp.adapters.views.routes import Routes
from flask_mcp.adapters.views.subrequest import ViewCall
from flask_mcp.call.context import Context
from flask_mcp.definitions.openapi.answers import Outline
from flask_mcp.definitions.openapi.inputs import Field
from flask_mcp.definitions.openapi.operations import Documented
from flask_mcp.definitions.openapi.tools import compile_http_tool, listed
from flask_mcp.definitions.operations import Function, Operation
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.schemas.signatures import read_docstring


def compile_view(
    app: Flask,
    documentation: Documentation,
    powers: Powers,
    endpoint: str,
    method: str,
    given: Mapping[str, Any],
) -> Operation:
    options, routes = dict(given), Routes(app, endpoint, method)
    route, documented = f"{method} {routes.fullest.rule}", documentation.find(routes, method)
    docstring, notes = read_docstring(_with_the_docstring(app.view_functions[endpoint], method))
    variables = _described(routes.fields(), notes, documented)
    key = options.get("idempotency_key")
    arguments = ViewArguments(method, options.pop("form", None), variables, key)
    arguments.read(options.get("input"), documented)
    categories = [
        each.lower() for each in listed(options.pop("error_categories", ERROR_CATEGORIES))
    ]
    view, outline = ViewCall(endpoint, method, arguments.inputs, categories), None
    if documented and "output" not in options and (answer := documented.answer()):
        outline = Outline(answer)
        options["output"] = outline.schema
    if options.get("atomic") is None and not (key or options.get("task")):
        options["atomic"] = False
    options["input"] = arguments.checked
    options["description"] = (
        options.get("description")
        or (documented and documented.description)
        or docstring
        or f"{endpoint.rpartition('.')[2].replace('_', ' ').capitalize()}: {route}"
    )
    function = _function(view, arguments, outline, has_output=options.get("output") is not None)
    function.__name__ = endpoint
    operation = compile_http_tool(function, powers, options, route, arguments.published)
    operation.joins_at_once = False
    return operation


def _function(
    view: ViewCall, arguments: ViewArguments, outline: Outline | None, *, has_output: bool
) -> Function:
    def call_view(ctx: Context, sent: Any) -> Any:
        call = ctx._call
        if arguments.published is None:  # A model has read them.
            fills = view.method != "PATCH"  # which changes only what it names
            raw = call.operation.arguments.mended(call.invocation.arguments, fills_nulls=fills)
            sent = models.as_sent(raw, sent, with_defaults=fills)
        result = view(call, sent).result(as_it_is=not has_output)
        return result if outline is None else outline.fit(result)

    return call_view


def _with_the_docstring(view: Any, method: str) -> Any:
    """A class-based view has one for each method."""
    handler = getattr(getattr(view, "view_class", None), method.lower(), None)
    return handler if handler is not None and handler.__doc__ else view


def _described(
    variables: list[Field], notes: dict[str, str], documented: Documented | None
) -> list[Field]:
    for each in documented.parameters("path") if documented else ():
        if "description" in each.schema:
            notes = {**notes, each.name: each.schema["description"]}
    return [
        replace(each, schema=each.schema | {"description": notes[each.name]})
        if each.name in notes
        else each
        for each in variables
    ]
