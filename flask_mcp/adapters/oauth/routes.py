"""The authorization server's addresses. All but the well-known ones are below the endpoint's."""

from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from flask import request
from flask.blueprints import BlueprintSetupState
from werkzeug.wrappers import Request, Response

from flask_mcp.adapters.oauth import agents, consent, endpoints, pages
from flask_mcp.adapters.oauth.authority import Authority
from flask_mcp.transport.auth.resource import WELL_KNOWN

Entry = Callable[[Any], Any]
"""Runs before the app's hooks, with the request's context. What it returns is the response."""

_OAUTH = "/.well-known/oauth-authorization-server"
_OPENID = "/.well-known/openid-configuration"


class Routes:
    def __init__(
        self,
        authority: Authority,
        state: BlueprintSetupState,
        entries: dict[str, Entry],
        visit: Entry,
    ) -> None:
        self._authority = authority
        self._state = state
        self._entries = entries
        self._visit = visit

    def add_all(self, path: str) -> None:
        path, options = path.rstrip("/"), self._authority.options
        for name, view in (("authorize", consent.authorize), ("agents", agents.agents)):
            self._add(f"{path}/oauth/{name}", name, self._enter, self._page(view), "GET", "POST")
        self._add(f"{path}/oauth/style.css", "style", _style, _never, "GET")
        posts = [endpoints.token, endpoints.revoke]
        for handler in (*posts, *([endpoints.register] if options.dynamic_registration else [])):
            self._for_programs(f"{path}/oauth/{handler.__name__}", handler, _above_oauth, "POST")
        self._for_programs(f"{path}/oauth/keys", endpoints.keys, _above_oauth)
        self._for_programs(_OAUTH + path, endpoints.metadata, lambda at: at.removeprefix(_OAUTH))
        if path:
            below = endpoints.openid_metadata
            self._for_programs(path + _OPENID, below, lambda at: at.removesuffix(_OPENID))
        if "<" not in path:
            self._add_aliases(path)

    def _add_aliases(self, path: str) -> None:
        """Where else clients look. The app's own routes, and an earlier server's, come first."""
        prefix = urlsplit(self._authority.options.base_url or "").path.rstrip("/")
        for rule, handler in (
            (_OAUTH, endpoints.metadata),
            (_OAUTH + prefix + path, endpoints.metadata),
            (WELL_KNOWN, partial(_resource_metadata, path)),
        ):
            if not any(each.rule == rule for each in self._authority.app.url_map.iter_rules()):
                entry = partial(self._unless_taken, partial(self._answer, handler, lambda _: path))
                self._add(rule, f"alias_{len(self._entries)}", entry, _never, "GET", "OPTIONS")

    def _for_programs(
        self, rule: str, handler: Any, path_of: Callable[[str], str], method: str = "GET"
    ) -> None:
        entry = partial(self._answer, handler, path_of)
        self._add(rule, f"oauth_{handler.__name__}", entry, _never, method, "OPTIONS")

    def _add(self, rule: str, name: str, entry: Entry, view: Any, *methods: str) -> None:
        state = self._state
        endpoint = f"{state.name_prefix}.{state.name}.{name}".lstrip(".")
        self._entries[endpoint] = entry
        state.app.add_url_rule(rule, endpoint, view, methods=methods, subdomain=state.subdomain)

    def _enter(self, context: Any) -> None:
        self._visit(context)  # The user is loaded through the app's ORM.

    def _answer(
        self, handler: endpoints.Handler, path_of: Callable[[str], str], context: Any
    ) -> Response:
        self._enter(context)
        issuer = self._authority.resource.url(request, path_of(request.path))
        return endpoints.answer(handler, self._authority, request, issuer)

    def _page(self, view: Callable[[pages.Page], Any]) -> Callable[..., Response]:
        def page(**url_values: Any) -> Response:  # Extensions expect a view to have a name.
            issuer = self._authority.resource.url(request, _above_oauth(request.path))
            return pages.show(view, self._authority, issuer)

        return page

    def _unless_taken(self, entry: Entry, context: Any) -> Any:
        """The app may have added the same route after we did."""
        for rule in self._authority.app.url_map.iter_rules():
            if rule.rule == request.path and rule.endpoint not in self._entries:
                request.url_rule = rule
                return None
        return entry(context)


def _above_oauth(path: str) -> str:
    return path.rpartition("/oauth/")[0]


def _resource_metadata(path: str, authority: Authority, request: Request, issuer: str) -> Response:
    return endpoints.as_json(authority.resource.metadata(request, path))


def _style(context: Any) -> Response:
    return Response(_css(), mimetype="text/css", headers={"Cache-Control": "max-age=3600"})


@cache
def _css() -> bytes:
    return files("flask_mcp.adapters.oauth").joinpath("templates/flask_mcp/style.css").read_bytes()


def _never(**url_values: Any) -> Response:
    raise RuntimeError("This route is answered before the app's hooks.")
