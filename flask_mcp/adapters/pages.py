"""The pages of MCP Apps: serves the app's templates as resources, and checks each tool's link."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from flask import Flask, render_template
from jinja2 import Environment, TemplateNotFound, TemplateSyntaxError, nodes

from flask_mcp import sdk
from flask_mcp.definitions import resources, ui
from flask_mcp.definitions.catalog import Catalog
from flask_mcp.definitions.operations import Operation, Visible


class Pages:
    """Watches a catalog for tools that have `ui=`."""

    def __init__(self, catalog: Catalog, sdk_server: sdk.Server) -> None:
        self._catalog = catalog
        self._sdk_server = sdk_server
        self._served: dict[str, tuple[ui.Link, Operation]] = {}

    def notice(self, operation: Operation) -> None:
        if operation.ui is not None:
            self._sdk_server.extensions.setdefault(ui.EXTENSION, {})
            if operation.ui.template is not None:
                self._serve(operation, operation.ui, operation.ui.template)

    def _serve(self, tool: Operation, link: ui.Link, template: str) -> None:
        if link.uri not in self._served:
            page = _compile(tool, link, template)
            self._catalog.add(page)
            self._served[link.uri] = link, page
            return
        first, page = self._served[link.uri]
        if link != first:
            raise tool.signature.unusable(
                f"another tool shows {template} with {first.settings}. Give both that meta['ui']"
            )
        page.visible = _either(page.visible, tool.visible)


def problems(app: Flask, catalog: Catalog) -> Iterator[str]:
    """Why a client could not show a tool's page. It would not say so itself."""
    for tool in catalog.by_kind["tool"].values():
        if tool.ui is None:
            continue
        if tool.ui.template is not None:
            problem = _problem_with_template(app.jinja_env, tool.ui.template)
        else:
            problem = _problem_with_resource(catalog, tool.ui.uri)
        if problem is not None:
            yield f"The page of {tool.name} cannot be shown. {problem}"


def _compile(tool: Operation, link: ui.Link, template: str) -> Operation:
    def page() -> str:
        # Jinja keeps a file's byte order mark, which would stand before the doctype.
        return render_template(template).lstrip("\ufeff")

    options: resources.ResourceOptions = {
        "name": PurePosixPath(template).stem,
        "description": "A page that shows a tool's results to the user.",
        "visible": tool.visible,
        "meta": {"ui": link.settings} if link.settings else None,
    }
    return resources.compile_resource(link.uri, page, tool.powers, options)


def _either(first: Visible | None, second: Visible | None) -> Visible | None:
    if first is None or second is None:
        return None
    return first if first is second else lambda user: first(user) or second(user)


def _problem_with_resource(catalog: Catalog, uri: str) -> str | None:
    fitting = (
        each
        for each in catalog.by_kind["template"].values()
        if each.template and resources.match(each.template, uri) is not None
    )
    page = catalog.by_kind["resource"].get(uri) or next(fitting, None)
    if page is None:
        return f"Nothing serves {uri}. Add a @mcp.resource({uri!r})."
    if page.listing["mimeType"] != ui.MIME_TYPE:
        return f"Clients show only {ui.MIME_TYPE}. Drop mime_type= from {page.name}."
    return None


def _problem_with_template(jinja: Environment, template: str) -> str | None:
    names = [template]
    for name in names:
        try:
            jinja.get_template(name)
            names += {each for each in _needed_by(jinja, name) if each not in names}
        except TemplateNotFound:
            return f"The app has no template {name!r}."
        except TemplateSyntaxError as error:
            return f"{name}, line {error.lineno}: {error.message}"
        except UnicodeDecodeError:
            return f"{name} is not saved as UTF-8."
    return None


def _needed_by(jinja: Environment, name: str) -> Iterator[str]:
    """The templates that one names outright, and cannot do without."""
    assert jinja.loader is not None
    tree = jinja.parse(jinja.loader.get_source(jinja, name)[0])
    for node in tree.find_all((nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport)):
        target = getattr(node, "template", None)
        if isinstance(target, nodes.Const) and not getattr(node, "ignore_missing", False):
            yield jinja.join_path(str(target.value), name)
