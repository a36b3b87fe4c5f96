"""The endpoint as an OAuth resource: its outside address, and the scopes that clients ask for."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from werkzeug.wrappers import Request

from flask_mcp.call.runtime import Runtime
from flask_mcp.transport.auth.jwt import Verifier

WELL_KNOWN = "/.well-known/oauth-protected-resource"

_URL_PUNCTUATION = ":/[]@!$&'()*+;=%"


class Resource:
    def __init__(self, runtime: Runtime) -> None:
        self._server = runtime.server
        self._outside_issuers = runtime.settings.authorization_servers

    @property
    def has_issuer(self) -> bool:
        return bool(self._outside_issuers or self._server.oauth)

    def url(self, request: Request, path: str) -> str:
        """The outside address of one of the app's paths."""
        pinned = self._server.oauth and self._server.oauth.base_url
        base = pinned or f"{request.scheme}://{request.host.lower()}{request.root_path}"
        return quote(base.rstrip("/") + path.rstrip("/"), safe=_URL_PUNCTUATION)

    def metadata(self, request: Request, path: str) -> dict[str, Any]:
        """RFC 9728's description of the endpoint at `path`. Its own issuer has the same address."""
        url, scopes = self.url(request, path), self.advertised_scopes()
        return {
            "resource": url,
            "resource_name": self._server.name,
            "authorization_servers": [
                *([url] if self._server.oauth else []),
                *self._outside_issuers,
            ],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": scopes} if scopes else {}),
        }

    def advertised_scopes(self) -> list[str]:
        loader, oauth = self._server.token_loader, self._server.oauth
        if isinstance(loader, Verifier) and loader.advertised_scopes is not None:
            return sorted(loader.advertised_scopes)
        return self._as_asked_for(self._in_the_open().union((oauth and oauth.scopes) or ()))

    def to_ask_for(self, needed: Iterable[str], held: Iterable[str]) -> list[str]:
        kept = self._in_the_open().intersection(held if self.has_issuer else ())
        return self._as_asked_for(kept.union(needed))

    def _in_the_open(self) -> set[str]:
        """Not the scopes of hidden things, whose names would give them away."""
        return {s for each in self._server.catalog if each.visible is None for s in each.scopes}

    def _as_asked_for(self, scopes: Iterable[str]) -> list[str]:
        """The provider's names for the tools' scopes."""
        loader = self._server.token_loader
        prefix = loader.scope_prefix if isinstance(loader, Verifier) else ""
        return sorted(prefix + scope for scope in scopes)
