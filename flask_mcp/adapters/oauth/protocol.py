"""OAuth 2.1 on Authlib, with what it lacks: `resource`, and reuse that ends a grant."""

import hmac
import json
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import urlsplit

from authlib.oauth2 import rfc6749, rfc7009, rfc7636, rfc9207
from authlib.oauth2.rfc6749 import InvalidGrantError, InvalidRequestError, OAuth2Error
from werkzeug.datastructures import MultiDict
from werkzeug.wrappers import Request, Response

from flask_mcp.adapters.oauth.authority import Authority
from flask_mcp.definitions.users import scope_set
from flask_mcp.features.oauth import clients, redirects, tokens
from flask_mcp.features.oauth.grants import Grant, Issue, Token

AUTH_METHODS = ["none", "client_secret_basic", "client_secret_post"]
GRANT_TYPES = ["authorization_code", "refresh_token"]


class Server(rfc6749.AuthorizationServer[Any, Any, Response]):
    """Made for one request. `issuer` is the endpoint's address, and so the resource as well."""

    def __init__(self, authority: Authority, issuer: str) -> None:
        super().__init__()
        self.authority = authority
        self.issuer = issuer
        self.register_grant(_CodeGrant, [_S256()])
        self.register_grant(_RefreshGrant)
        self.register_endpoint(cast(Any, _Revocation))
        self.register_extension(_Issuer(issuer))
        self.register_token_generator("default", self._new_tokens)

    def query_client(self, client_id: str) -> "_Client | None":
        client = self.authority.clients.find(client_id)
        return _Client(client) if client else None

    def find(self, value: str, *kinds: tokens.Kind) -> "_Token | None":
        token = self.authority.grants.find(value, *kinds)
        return _Token(token) if token and token.grant.resource == self.issuer else None

    def check_resource(self, request: rfc6749.OAuth2Request[Any, Any]) -> None:
        for asked in request.payload.datalist.get("resource", ()):
            if _canonical(asked) != _canonical(self.issuer):
                raise OAuth2Error("The resource is not this server.", error="invalid_target")

    def user_of(self, token: Token) -> Any:
        if (user := self.authority.people.load(token.grant.owner, token.scopes)) is None:
            raise InvalidGrantError("The user no longer has access.")
        return _Present(user)

    def save_token(self, token: dict[str, Any], request: rfc6749.OAuth2Request[Any, Any]) -> None:
        spent, seconds = _spent_by(request), self.authority.options.refresh_token_lifetime
        access = Issue(token["access_token"], token["expires_in"], scope_set(token.get("scope")))
        refresh = Issue(token["refresh_token"], seconds, spent.scopes)
        if not self.authority.grants.exchange(spent, access, refresh):
            self.authority.runtime.logger.warning("Reuse ended the grant %s.", spent.grant.id)
            raise InvalidGrantError("This was used before, so the grant has ended.")
        self.authority.clients.keep(request.client.stored, seconds)

    def _new_tokens(self, request: rfc6749.OAuth2Request[Any, Any], **_: Any) -> dict[str, Any]:
        granted, refresh_token = _spent_by(request).scopes, tokens.new("refresh")
        if request.refresh_token and (key := self.authority.app.secret_key):
            refresh_token = tokens.successor(request.form["refresh_token"], key)
        scope = " ".join(sorted(scope_set(request.form.get("scope")) & granted or granted))
        return _Unprintable(
            {"scope": scope} if scope or self.authority.resource.advertised_scopes() else {},
            access_token=tokens.new("access"),
            token_type="Bearer",
            expires_in=self.authority.options.access_token_lifetime,
            refresh_token=refresh_token,
        )

    def create_oauth2_request(self, request: Any) -> Any:
        return request

    def handle_response(self, status: int | None, body: Any, headers: Any) -> Response:
        return Response(json.dumps(body) if isinstance(body, dict) else body, status, headers)

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        pass  # Authlib's signals are for the app's own authorization server, if it has one.


class Message(rfc6749.OAuth2Request[Any, Any]):
    """A request with the parameters of either its query or its form, and never both."""

    consent: Grant
    """What the user allowed, once they have."""

    def __init__(self, request: Request, issuer: str, fields: "MultiDict[str, str]") -> None:
        super().__init__(request.method, issuer, headers=request.headers)
        given = MultiDict((name, value) for name, value in fields.items(multi=True) if value)
        for name, values in given.lists():
            if (len(values) > 1 and name != "resource") or not "".join(values).isprintable():
                raise InvalidRequestError("A parameter is repeated, or has a control character.")
        self.payload = _Payload(given)

    @property
    def form(self) -> Any:
        return self.payload.data


class _Payload(rfc6749.OAuth2Payload):
    def __init__(self, fields: "MultiDict[str, str]") -> None:
        self._fields = fields

    @property
    def data(self) -> Any:
        return self._fields

    @property
    def datalist(self) -> Any:
        return dict(self._fields.lists())

    @property
    def scope(self) -> None:
        """Authlib would refuse a scope that it does not know. We narrow the list instead."""


class _Unprintable(dict[str, Any]):
    def __repr__(self) -> str:
        return "(tokens)"  # Authlib logs them at the debug level.


@dataclass
class _Present:
    """Authlib tests a user for truth, and an app's user may well be empty or have a length."""

    user: Any


@dataclass(repr=False)
class _Client(rfc6749.ClientMixin):
    stored: clients.Client

    def get_client_id(self) -> str:
        return self.stored.id

    def get_default_redirect_uri(self) -> str | None:
        only, *others = self.stored.redirect_uris
        return None if others else only

    def get_allowed_scope(self, scope: str | None) -> str:
        return ""

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return redirects.is_among(redirect_uri, self.stored.redirect_uris)

    def check_client_secret(self, client_secret: str) -> bool:
        return hmac.compare_digest(tokens.hashed(client_secret), self.stored.secret_hash or "")

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return (method == "none") == (self.stored.secret_hash is None)

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in GRANT_TYPES


@dataclass
class _Token(rfc6749.TokenMixin, rfc6749.AuthorizationCodeMixin):
    stored: Token
    code_challenge_method = "S256"

    @property
    def code_challenge(self) -> str | None:
        return self.stored.code_challenge

    def check_client(self, client: _Client) -> bool:
        return self.stored.grant.client_id == client.stored.id

    def get_redirect_uri(self) -> str | None:
        return self.stored.redirect_uri

    def get_scope(self) -> str:
        return " ".join(self.stored.scopes)


class _CodeGrant(rfc6749.AuthorizationCodeGrant[Any, Any, Any]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    server: Server

    def validate_requested_scope(self) -> None:
        self.server.check_resource(self.request)

    def generate_authorization_code(self) -> str:
        return tokens.new("code")

    def save_authorization_code(self, code: str, request: Any) -> None:
        uri, challenge = request.payload.redirect_uri, request.form["code_challenge"]
        self.server.authority.grants.begin(request.consent, code, uri, challenge)

    def query_authorization_code(self, code: str, client: _Client) -> _Token | None:
        self.server.check_resource(self.request)
        token = self.server.find(code, "code")
        return token if token and token.check_client(client) else None

    def authenticate_user(self, authorization_code: _Token) -> Any:
        return self.server.user_of(authorization_code.stored)

    def delete_authorization_code(self, authorization_code: _Token) -> None:
        pass  # `save_token` has spent it, in the transaction that stored the tokens.


class _RefreshGrant(rfc6749.RefreshTokenGrant[Any, Any, Any]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    server: Server

    def authenticate_refresh_token(self, refresh_token: str) -> _Token | None:
        self.server.check_resource(self.request)
        return self.server.find(refresh_token, "refresh")

    def authenticate_user(self, refresh_token: _Token) -> Any:
        return self.server.user_of(refresh_token.stored)

    def revoke_old_credential(self, refresh_token: _Token) -> None:
        pass  # As with a code.


class _S256(rfc7636.CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]

    def is_code_challenge_required(self, request: Any) -> bool:
        return True


class _Issuer(rfc9207.IssuerParameter):
    def __init__(self, issuer: str) -> None:
        self._issuer = issuer

    def get_issuer(self) -> str:
        return self._issuer


class _Revocation(rfc7009.RevocationEndpoint[Any, Any, Any]):
    server: Server

    def query_token(self, token_string: str, token_type_hint: str) -> _Token | None:
        is_access = token_type_hint == "access_token"
        return self.server.find(token_string, "access" if is_access else "refresh")

    def revoke_token(self, token: _Token, request: Any) -> None:
        self.server.authority.grants.revoke(token.stored.grant.id)


def _spent_by(request: rfc6749.OAuth2Request[Any, Any]) -> Token:
    token: _Token = request.authorization_code or request.refresh_token
    return token.stored


def _canonical(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    host = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    return parts._replace(netloc=host, path=parts.path.rstrip("/")).geturl()
