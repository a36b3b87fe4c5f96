"""The bearer check, and the rest of what an OAuth resource server owes its clients."""

import logging
import traceback
from collections.abc import Iterable
from typing import Protocol

from mcp_types import INTERNAL_ERROR
from werkzeug.wrappers import Request

from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.errors import InsufficientScope
from flask_mcp.definitions.users import ANONYMOUS, Caller
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.services.database.failures import is_outage
from flask_mcp.services.redaction import Redactor
from flask_mcp.transport.auth.jwt import Verifier
from flask_mcp.transport.auth.resource import WELL_KNOWN, Resource
from flask_mcp.transport.parsing import Environ
from flask_mcp.transport.replies import JSON_HEADERS, Refusal, Reply


class Issuer(Protocol):
    """The app's own authorization server."""

    def has_made(self, token: str) -> bool: ...
    def caller(self, value: str, resource: str) -> Caller | None: ...


class Auth:
    issuer: Issuer | None = None

    def __init__(self, runtime: Runtime) -> None:
        self.resource = Resource(runtime)
        self._runtime = runtime
        self._server = runtime.server

    @property
    def has_users(self) -> bool:
        return self._server.token_loader is not None or self.issuer is not None

    def caller(self, request: Request, path: str | None = None) -> Caller:
        """Whose token the request has. `path` is the endpoint's, if the request is for another."""
        token = _bearer_token(request.environ)
        if self._server.public and (not self.has_users or token is None):
            return ANONYMOUS
        if not self.has_users:
            fix = (
                "Nothing is served: add a @mcp.token_loader, or pass oauth= or public=True to MCP."
            )
            self._runtime.say_once(fix, logging.ERROR)
            raise self.unauthorized(request, "This server accepts no tokens.", fix, path)
        if token is None:
            raise self.unauthorized(
                request, "A bearer token is required.", _why_none(request), path
            )
        try:
            if caller := self._load(token, request, path):
                return caller
            cause = ""
        except Exception as error:
            cause = _without(token, "".join(traceback.format_exception(error)))
            if is_outage(error):
                raise _unavailable(cause) from None
        raise self.unauthorized(request, "The token is not valid.", cause, path)

    def unauthorized(
        self, request: Request, message: str, cause: str = "", path: str | None = None
    ) -> Refusal:
        fields = {"error": "invalid_token"} if _bearer_token(request.environ) else {}
        if self.resource.has_issuer and (scopes := self.resource.advertised_scopes()):
            fields["scope"] = " ".join(scopes)
        return Refusal(
            401, message, headers=self._challenge(request, fields, path), for_the_log=cause
        )

    def forbidden(self, request: Request, error: InsufficientScope, held: Iterable[str]) -> Refusal:
        scopes = self.resource.to_ask_for(error.scopes.split(), held)
        fields = {"error": "insufficient_scope", "scope": " ".join(scopes)}
        return Refusal(403, error.message, headers=self._challenge(request, fields, None))

    def metadata(self, request: Request) -> Reply:
        document = self.resource.metadata(request, request.path.removeprefix(WELL_KNOWN))
        return Reply(encode(document), 200, (*JSON_HEADERS, ("Access-Control-Allow-Origin", "*")))

    def _load(self, token: str, request: Request, path: str | None) -> Caller | None:
        if self.issuer is not None and self.issuer.has_made(token):
            return self.issuer.caller(token, self.resource.url(request, path or request.path))
        if (loader := self._server.token_loader) is None:
            return None
        user, scopes = (
            loader.verify(token) if isinstance(loader, Verifier) else (loader(token), None)
        )
        return None if user is None or user is False else Caller(user, token, scopes)

    def _challenge(
        self, request: Request, fields: dict[str, str], path: str | None
    ) -> list[tuple[str, str]]:
        if self.resource.has_issuer:
            # Below the app's own prefix, as nothing else is sure to be routed to the app.
            metadata = WELL_KNOWN + (path or request.path)
            fields["resource_metadata"] = self.resource.url(request, metadata)
        pairs = [f'{name}="{value}"' for name, value in (fields or {"realm": "mcp"}).items()]
        return [("WWW-Authenticate", f"Bearer {', '.join(pairs)}")]


def _bearer_token(environ: Environ) -> str | None:
    scheme, _, token = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    return (token.strip() or None) if scheme.lower() == "bearer" else None


def _why_none(request: Request) -> str:
    if "mod_wsgi.version" in request.environ:
        return "mod_wsgi strips the Authorization header unless WSGIPassAuthorization is On."
    return ""


def _unavailable(cause: str) -> Refusal:
    message = "The token could not be checked just now. Try again."
    return Refusal(
        503, message, code=INTERNAL_ERROR, headers=[("Retry-After", "2")], for_the_log=cause
    )


def _without(token: str, text: str) -> str:
    redactor = Redactor()
    redactor.add(token)
    return redactor.text(text)
