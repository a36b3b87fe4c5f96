"""What a client's program talks to. These answer before the app's hooks, and read no cookies."""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import parse_qsl

from authlib.oauth2.rfc6749 import InvalidRequestError, OAuth2Error
from authlib.oauth2.rfc7591 import InvalidClientMetadataError, InvalidRedirectURIError
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Request, Response

from flask_mcp.adapters.oauth.authority import Authority
from flask_mcp.adapters.oauth.protocol import AUTH_METHODS, GRANT_TYPES, Message, Server
from flask_mcp.features.oauth import clients, tokens
from flask_mcp.services.database import failures

MAX_BODY_SIZE = 32 * 1024

Handler = Callable[[Authority, Request, str], Response]
"""Its last argument is the issuer."""


def answer(handler: Handler, authority: Authority, request: Request, issuer: str) -> Response:
    """Every outcome as JSON that a page of any origin may read, since no cookie counts here."""
    try:
        is_preflight = request.method == "OPTIONS"
        response = _preflight() if is_preflight else handler(authority, request, issuer)
    except OAuth2Error as error:
        response = as_json(dict(error.get_body()), error.status_code)
    except HTTPException as error:  # A body that was cut off, or is past the app's own limit.
        response = as_json({"error": "invalid_request"}, error.code or 400)
    except Exception as error:
        authority.runtime.logger.exception("OAuth failed. %s", failures.hint(error) or "")
        # Never a 400, on which a client would throw its refresh token away.
        is_passing = failures.is_outage(error) or failures.explain(error)
        code, status = ("temporarily_unavailable", 503) if is_passing else ("server_error", 500)
        response = as_json({"error": code}, status)
    response.headers["Access-Control-Allow-Origin"] = "*"
    response.headers["Cache-Control"] = "no-store"
    return response


def metadata(authority: Authority, request: Request, issuer: str) -> Response:
    return as_json(_metadata(authority, issuer))


def openid_metadata(authority: Authority, request: Request, issuer: str) -> Response:
    """Under a path prefix, only this address reaches the app. Clients insist on these fields."""
    no_id_tokens = {
        "jwks_uri": f"{issuer}/oauth/keys",
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": [],
    }
    return as_json(_metadata(authority, issuer) | no_id_tokens)


def keys(authority: Authority, request: Request, issuer: str) -> Response:
    return as_json({"keys": []})


def token(authority: Authority, request: Request, issuer: str) -> Response:
    return Server(authority, issuer).create_token_response(_form(request, issuer))


def revoke(authority: Authority, request: Request, issuer: str) -> Response:
    return Server(authority, issuer).create_endpoint_response("revocation", _form(request, issuer))


def register(authority: Authority, request: Request, issuer: str) -> Response:
    """RFC 7591. Authlib's endpoint refuses the grants and schemes that real clients list."""
    try:
        fields = json.loads(_body(request))
        name, uris = clients.read_metadata(fields)
    except clients.BadRedirect as error:
        raise InvalidRedirectURIError(str(error)) from None
    except clients.BadClient as error:
        raise InvalidClientMetadataError(str(error)) from None
    except (ValueError, RecursionError):
        raise InvalidClientMetadataError("The body is not JSON.") from None
    method = fields.get("token_endpoint_auth_method") or "client_secret_basic"
    method = method if method in AUTH_METHODS else "none"
    secret = None if method == "none" else tokens.new("secret")
    client_id = secrets.token_hex(16)
    client = clients.Client(client_id, "registration", name, uris, secret and tokens.hashed(secret))
    try:
        authority.clients.welcome(client, _network_of(request.remote_addr or ""))
    except clients.TooManyNewcomers:
        error_fields = {"error": "too_many_requests", "error_description": "Wait for a minute."}
        return as_json(error_fields, 429, {"Retry-After": "60"})
    registered = {
        "client_id": client_id,
        "client_id_issued_at": int(time.time()),
        "client_name": name,
        "redirect_uris": uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
        **({"client_secret": secret, "client_secret_expires_at": 0} if secret else {}),
    }
    return as_json(registered, 201)


def _metadata(authority: Authority, issuer: str) -> dict[str, Any]:
    optional = {
        "scopes_supported": authority.resource.advertised_scopes(),
        "registration_endpoint": authority.options.dynamic_registration
        and f"{issuer}/oauth/register",
    }
    return {
        "issuer": issuer,
        "authorization_endpoint": f"{issuer}/oauth/authorize",
        "token_endpoint": f"{issuer}/oauth/token",
        "revocation_endpoint": f"{issuer}/oauth/revoke",
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
        **{name: value for name, value in optional.items() if value},
    }


def _form(request: Request, issuer: str) -> Message:
    if request.mimetype != "application/x-www-form-urlencoded":
        raise InvalidRequestError("Send the parameters as application/x-www-form-urlencoded.")
    return Message(request, issuer, MultiDict(parse_qsl(_body(request).decode(errors="replace"))))


def _body(request: Request) -> bytes:
    body = b""
    while len(body) <= MAX_BODY_SIZE:
        if not (chunk := request.stream.read(MAX_BODY_SIZE + 1 - len(body))):
            return body
        body += chunk
    raise InvalidRequestError(f"The body has more than {MAX_BODY_SIZE} bytes.", status_code=413)


def _network_of(address: str) -> str:
    """One household has a whole /64 of IPv6."""
    with suppress(ValueError):
        parsed = ip_address(address)
        parsed = getattr(parsed, "ipv4_mapped", None) or parsed
        return str(parsed if parsed.version == 4 else ip_network(f"{parsed}/64", strict=False))
    return "unknown"


def _preflight() -> Response:
    headers = {
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": "Authorization, *",
        "Access-Control-Max-Age": "3600",
    }
    return Response(status=204, headers=headers)


def as_json(fields: dict[str, Any], status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(fields), status, headers, mimetype="application/json")
