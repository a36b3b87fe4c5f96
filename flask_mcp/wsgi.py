"""The MCP endpoint in front of any WSGI app."""

from collections.abc import Iterable, Mapping
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask

from flask_mcp.adapters.extension import MCP
from flask_mcp.services.database.watchdog import apps_pages

__all__ = ["MCPMiddleware"]


class MCPMiddleware:
    """Serves `mcp`, and passes every other request to `wsgi_app` untouched.

    `config` has the `MCP_` settings and `SECRET_KEY`.
    """

    def __init__(
        self, wsgi_app: WSGIApplication, mcp: MCP, config: Mapping[str, Any] | None = None
    ) -> None:
        self.wsgi_app = wsgi_app
        self.flask_app = Flask(__name__, static_folder=None)
        """The private app that serves the endpoint. Give it to `flask --app` and `test_client`."""
        self.flask_app.config.update(config or {})
        mcp.init_app(self.flask_app)
        self._paths = {
            rule.rule.encode().decode("latin-1") for rule in self.flask_app.url_map.iter_rules()
        }

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if (environ.get("PATH_INFO") or "/") in self._paths:
            return self.flask_app(environ, start_response)
        apps_pages.note()
        return self.wsgi_app(environ, start_response)
