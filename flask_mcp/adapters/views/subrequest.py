"""Call a view from a tool: as the caller, through the app's own hooks and decorators."""

from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

from flask import Flask, Response, current_app, g, request
from pydantic import BaseModel
from werkzeug.exceptions import HTTPException
from werkzeug.routing import BuildError

from flask_mcp.adapters import host
from flask_mcp.call.context import Context
from flask_mcp.call.failures import http_error
from flask_mcp.definitions.schemas.arguments import invalid
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.definitions.values.results import ToolResult

EXPOSED_CALLER = "flask_mcp.exposed_caller"

_MAX_ERROR_TEXT = 2000
# The headers of the MCP request that are about that request, and not about its caller.
_NOT_PASSED_ON = (
    "HTTP_MCP_",
    "HTTP_IF_",
    "HTTP_ACCEPT",
    "HTTP_CONTENT_",
    "HTTP_COOKIE",
    "HTTP_RANGE",
)
_NOR_THESE = ("HTTP_TRANSFER_", "HTTP_ORIGIN", "werkzeug.", "flask_mcp.", "RAW_URI", "REQUEST_URI")


@dataclass(frozen=True)
class ViewCall:
    endpoint: str
    method: str
    variables: frozenset[str]
    as_form: bool

    def __call__(self, ctx: Context, arguments: BaseModel) -> Any:
        app: Flask = current_app._get_current_object()  # type: ignore[attr-defined]
        values = {name: getattr(arguments, name) for name in self.variables}
        rest = self._rest(arguments)
        environ = self._environ(self._path(app, values), rest)
        scope, base_url = ctx._call.requester, request.url_root
        environ[EXPOSED_CALLER] = scope.caller
        with app.app_context(), app.request_context(environ) as context:
            host.ignore_cookies(app, context)
            host.show_caller(app, g, scope)
            host.pass_csrf(app, g, environ, base_url)
            with closing(app.full_dispatch_request()) as response:
                return _outcome(app, response)

    def _rest(self, arguments: BaseModel) -> dict[str, Any]:
        # A PATCH changes only what it names. The others get the defaults that the schema promises.
        unset = type(arguments).model_fields.keys() - arguments.model_fields_set
        left_out = {n for n in unset if self.method == "PATCH" or getattr(arguments, n) is None}
        return arguments.model_dump(
            mode="json", by_alias=True, exclude={*self.variables, *left_out}
        )

    def _path(self, app: Flask, values: dict[str, Any]) -> str:
        """Build the view's path, and see that it leads back to that view with those values."""
        adapter: Any = app.create_url_adapter(request._get_current_object())  # type: ignore[attr-defined]
        try:
            url = adapter.build(self.endpoint, values, self.method, append_unknown=False)
            path = unquote(urlsplit(url).path).removeprefix(request.root_path)
            endpoint, matched = adapter.match(path, self.method)
            rebuilt = adapter.build(endpoint, matched, self.method, append_unknown=False)
        except (BuildError, HTTPException, ValueError):
            endpoint = None
        is_same = (
            endpoint == self.endpoint and rebuilt == url and not {".", ".."} & {*path.split("/")}
        )
        if not is_same or any(
            isinstance(matched.get(k), str) and matched[k] != str(v) for k, v in values.items()
        ):
            raise invalid(
                "arguments", [((name,), "Not valid in this view's path") for name in values]
            )
        return path

    def _environ(self, path: str, rest: dict[str, Any]) -> dict[str, Any]:
        in_query, body, kind = self.method in ("GET", "DELETE"), b"", ""
        if not in_query and self.as_form:
            body, kind = _urlencoded(rest).encode(), "application/x-www-form-urlencoded"
        elif not in_query:
            body, kind = encode(rest), "application/json"
        environ = {
            k: v
            for k, v in request.environ.items()
            if not k.startswith(_NOT_PASSED_ON + _NOR_THESE)
        }
        return environ | {
            "REQUEST_METHOD": self.method,
            "PATH_INFO": path.encode().decode("latin-1"),
            "QUERY_STRING": _urlencoded(rest) if in_query else "",
            "CONTENT_TYPE": kind,
            "CONTENT_LENGTH": str(len(body)),
            "HTTP_ACCEPT": "application/json, */*;q=0.1",
            "wsgi.input": BytesIO(body),
        }


def _urlencoded(fields: dict[str, Any]) -> str:
    pairs = [
        (name, item if isinstance(item, str) else encode(item).decode())
        for name, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return urlencode(pairs)


def _outcome(app: Flask, response: Response) -> Any:
    status = response.status_code
    response.direct_passthrough = False
    if status >= 500:
        raise RuntimeError(f"The view answered HTTP {status}.")
    if status >= 400:
        if response.is_json:
            raise http_error(status, None, response.get_json(silent=True))
        is_plain = response.mimetype == "text/plain"
        raise http_error(
            status, response.get_data(as_text=True)[:_MAX_ERROR_TEXT] if is_plain else None
        )
    if status >= 300:
        return _redirect(app, response.location or "")
    if response.is_json and response.get_data():
        return decode(response.get_data())
    return _as_content(response)


def _redirect(app: Flask, location: str) -> Any:
    """After a form, a redirect means success. To the login page, it means a refusal."""
    if _is_login_page(app, location):
        raise http_error(401, "This view wants a login that the caller does not have.")
    return {"redirected_to": location}


def _is_login_page(app: Flask, location: str) -> bool:
    path, manager = urlsplit(location).path, getattr(app, "login_manager", None)
    views = {manager.login_view, *manager.blueprint_login_views.values()} if manager else set()
    try:
        adapter: Any = app.create_url_adapter(request._get_current_object())  # type: ignore[attr-defined]
        endpoint = adapter.match(path.removeprefix(request.root_path), "GET")[0]
    except HTTPException:
        endpoint = ""
    names = {endpoint.rpartition(".")[2], *path.lower().split("/")}
    words = {name.replace("-", "").replace("_", "") for name in names}
    return bool({endpoint, path, location.partition("?")[0]} & views or words & {"login", "signin"})


def _as_content(response: Response) -> Any:
    data, kind = response.get_data(), response.mimetype or "application/octet-stream"
    if not data:
        return "Done."
    if kind.startswith("text/") or kind.endswith("xml"):
        return data.decode(response.mimetype_params.get("charset", "utf-8"))
    if kind.startswith(("image/", "audio/")):
        return ToolResult(
            content=[{"type": kind.partition("/")[0], "data": data, "mimeType": kind}]
        )
    resource = {"uri": request.url, "mimeType": kind, "blob": data}
    return ToolResult(content=[{"type": "resource", "resource": resource}])
